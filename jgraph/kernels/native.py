"""Calls into the C++ kernels in cpu/ and cuda/, which take the same arguments."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array

from jgraph.kernels.operands import Factors, Gate, Role
from jgraph.tile import Rows, Tile
from jgraph.varying import vary_together


def product(tile: Tile, factors: Factors, gate: Gate | None, *, onto: Role, heads: int) -> Array:
    if onto == "edges":
        return _run("dots", tile, None, factors.senders, factors.receivers, gate, heads=heads)
    if onto == "receivers":
        return _run("sums", tile, factors.edges, factors.senders, None, gate, heads=heads)
    flipped = tile.transposed()
    return _run("sums", flipped, factors.edges, factors.receivers, None, gate, heads, True)


def peaks(tile: Tile, weights: Array | None, senders: Array) -> Array:
    return _run("peaks", tile, weights, senders, None, None)


def call(
    name: str,
    shapes: list[tuple[int, ...]],
    *arrays: Array,
    dtype: DTypeLike = jnp.float32,
    aliases: dict[int, int] | None = None,
    **attributes: Any,
) -> Any:
    """Call a handler, whose results vary over the mesh as its inputs do."""
    arrays = vary_together(arrays)
    like = jax.typeof(arrays[0].reshape(-1)[:0])
    results = [like.update(shape=shape, dtype=jnp.dtype(dtype)) for shape in shapes]
    handler = jax.ffi.ffi_call(
        name, results, vmap_method="sequential", input_output_aliases=aliases
    )
    return handler(*arrays, **attributes)


def can_store(*arrays: Any) -> bool:
    """Whether they have the types that the kernels read and write."""
    return all(one.dtype in (jnp.float32, jnp.bfloat16) for one in arrays)


def floats(array: Array | None) -> Array:
    """`array` as float32. The handlers take an empty array for an absent one."""
    return jnp.zeros(0, jnp.float32) if array is None else array.astype(jnp.float32)


def floats_or_bfloat16(array: Array | None) -> Array:
    return array if array is not None and array.dtype == jnp.bfloat16 else floats(array)


def indices(rows: Rows) -> tuple[Array, Array, Array]:
    return rows.bounds, rows.columns, jnp.zeros(0, jnp.int32) if rows.slots is None else rows.slots


def _run(
    kind: str,
    tile: Tile,
    weights: Array | None,
    by_column: Any,
    by_row: Array | None,
    gate: Gate | None,
    heads: int = 1,
    transposed: bool = False,
) -> Array:
    reads_bfloat16 = kind == "sums" and gate is None and by_column.dtype == jnp.bfloat16
    by_node = tile.by_receiver.count, by_column.shape[1]
    (result,) = call(
        "jgraph_product",
        [(tile.slot_count, heads) if kind == "dots" else by_node],
        *indices(tile.by_receiver),
        floats(weights),
        by_column if reads_bfloat16 else floats(by_column),
        floats(by_row),
        *map(floats, gate or (None, None, None)),
        kind=kind,
        loops=tile.loops,
        transposed=transposed,
        heads=np.int64(heads),
    )
    return result
