"""Moving rows between the caller's order and a layout's, and the meshes under which that works."""

from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import DTypeLike
from jaxtyping import Array, PyTree

from jgraph.data.in_edges import in_runs
from jgraph.data.lazy_rows import LazyRows
from jgraph.errors import InputError
from jgraph.sparse_rows import SparseRows, host_block, is_sparse_rows

_CACHED_VALUES = 2**17
"""So many are scaled at a time, while they are in the cache."""


def is_per_device(sharding: NamedSharding | None) -> bool:
    """Whether this is traced inside a caller's `shard_map` over the layout's axes."""
    manual = set(jax.sharding.get_abstract_mesh().manual_axes)
    return sharding is not None and bool(manual & set(jax.tree.leaves(tuple(sharding.spec))))


def check_mesh_context(sharding: NamedSharding | None) -> None:
    if sharding is not None and jax.sharding.get_abstract_mesh().explicit_axes:
        raise InputError(
            "jgraph's layouts cannot run under jax.set_mesh with Explicit axes. Leave set_mesh "
            "out, or make the mesh with axis_types=(jax.sharding.AxisType.Auto, ...)."
        )


def put_rows(
    values: PyTree, ids: Array, count: int, sharding: NamedSharding | None, item: str
) -> PyTree:
    check_mesh_context(sharding)

    def one(leaf: Any) -> Array | SparseRows:
        if np.shape(leaf)[:1] != (count,):
            raise ValueError(
                f"expected a row for each of the {count} {item}, but got shape {np.shape(leaf)}"
            )
        if scipy.sparse.issparse(leaf):
            return _put_sparse(scipy.sparse.csr_array(leaf), ids, sharding)
        is_spread = sharding is not None and not sharding.is_fully_addressable
        is_local = isinstance(leaf, jax.Array) and not is_traced(leaf) and leaf.is_fully_addressable
        if not is_traced(ids) and (isinstance(leaf, np.ndarray) or (is_spread and is_local)):
            return put_from_host(np.asarray(leaf), ids, sharding)
        if not count:
            return jnp.zeros(ids.shape + leaf.shape[1:], leaf.dtype, device=sharding)
        if sharding is None:
            return _take(leaf, ids)
        leaf = jax.device_put(leaf, NamedSharding(sharding.mesh, PartitionSpec()))
        return jax.lax.with_sharding_constraint(_take(leaf, ids), sharding)

    return jax.tree.map(one, values)


def is_traced(array: Any) -> bool:
    return isinstance(array, jax.core.Tracer)


def rows_for(ids: np.ndarray, values: Any) -> np.ndarray:
    """On the host: the row of `values` for each id, and zeros for -1."""
    if isinstance(values, LazyRows):
        rows = aligned_empty(ids.shape + values.shape[1:], values.dtype)
        for run in in_runs(len(ids), max(_CACHED_VALUES // values.shape[1], 1)):
            rows[run] = values[ids[run]]
    elif not len(values):
        rows = np.zeros(ids.shape + values.shape[1:], values.dtype)
    elif isinstance(values, np.ndarray) and values.flags.c_contiguous:
        rows = aligned_empty(ids.shape + values.shape[1:], values.dtype)
        values.take(ids, 0, rows, "clip")
    else:
        rows = values[ids]
    rows[ids < 0] = 0
    return rows


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """XLA's CPU backend takes an array without a copy if it starts at a multiple of 64 bytes."""
    size = prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + 64, np.uint8)
    return buffer[-buffer.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def put_from_host(
    values: Any, ids: Array, sharding: NamedSharding | None, dtype: DTypeLike | None = None
) -> Array:
    """Reordering here, device by device, spares each a copy of the whole array.

    float32 becomes `dtype`, if that is narrower.
    """

    def rows(ids: Array) -> np.ndarray:
        taken = rows_for(np.asarray(ids), values)
        is_narrower = dtype is not None and jnp.dtype(dtype).itemsize < 4
        return taken.astype(dtype) if is_narrower and taken.dtype == np.float32 else taken

    if sharding is None:
        return jax.device_put(rows(ids))
    blocks = [
        jax.device_put(rows(own.data), own.device)
        for own in jax.device_put(ids, sharding).addressable_shards
    ]
    return jax.make_array_from_single_device_arrays(ids.shape + values.shape[1:], sharding, blocks)


def _put_sparse(
    matrix: scipy.sparse.csr_array, ids: Array, sharding: NamedSharding | None
) -> SparseRows:
    if is_traced(ids):
        raise InputError("a sparse matrix is laid out on the host: call put outside jit")
    if sharding is None:
        return put_sparse_rows(matrix, ids, None, matrix.nnz)
    blocks = len(ids) // sharding.shard_shape(ids.shape)[0]
    entries = put_from_host(np.diff(matrix.indptr).astype(np.int32), ids, sharding)
    return put_sparse_rows(matrix, ids, sharding, int(entries.reshape(blocks, -1).sum(1).max()))


def put_sparse_rows(
    matrix: scipy.sparse.csr_array, ids: Array, sharding: NamedSharding | None, entries: int
) -> SparseRows:
    """No device's rows have more `entries`."""
    slots = entries + 1
    if sharding is None:
        tiles, values, node_ids = jax.device_put(host_block(matrix, np.asarray(ids), slots))
        return SparseRows(tiles, values, node_ids, None)
    owned = [
        jax.device_put(host_block(matrix, np.asarray(own.data), slots), own.device)
        for own in jax.device_put(ids, sharding).addressable_shards
    ]

    def joined(*arrays: Array) -> Array:
        shape = len(ids) // sharding.shard_shape(ids.shape)[0], *arrays[0].shape[1:]
        return jax.make_array_from_single_device_arrays(shape, sharding, list(arrays))

    tiles, values, node_ids = jax.tree.map(joined, *owned)
    return SparseRows(tiles, values, node_ids, sharding)


def _take(leaf: Array, ids: Array) -> Array:
    zero = np.zeros((), leaf.dtype).item()
    return jnp.asarray(leaf).at[ids].get(mode="fill", fill_value=zero, wrap_negative_indices=False)


def get_rows(values: PyTree, ids: Array, count: int) -> PyTree:
    positions = jnp.arange(len(ids), dtype=jnp.int32)
    rows = jnp.full(count, -1).at[ids].set(positions, mode="drop", wrap_negative_indices=False)
    return jax.tree.map(lambda leaf: _take(leaf, rows), values, is_leaf=is_sparse_rows)
