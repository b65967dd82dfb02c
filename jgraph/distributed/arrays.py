"""Arrays between hosts and devices, when other processes may hold some of those devices."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, Sharding
from jaxtyping import PyTree


def to_devices(tree: PyTree, sharding: Sharding | None) -> PyTree:
    """`jax.device_put` of arrays that all processes have. Each reads only its own devices' rows.

    Unlike that, it does not compare the processes' arrays, which would take a collective.
    """
    if sharding is None or sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)

    def one(leaf: Any) -> jax.Array:
        if isinstance(leaf, jax.Array) and not leaf.is_fully_addressable:
            return jax.device_put(leaf, sharding)
        if _is_key(leaf):
            return _as_key(one(jax.random.key_data(leaf)), leaf)
        rows = np.asarray(leaf, jnp.result_type(leaf))
        return jax.make_array_from_callback(rows.shape, sharding, lambda index: rows[index])

    return jax.tree.map(one, tree)


def to_local(tree: PyTree) -> PyTree:
    """Whole arrays on one device of this process. All processes must call it together."""

    def one(leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array) or leaf.is_fully_addressable:
            return jax.device_put(leaf, jax.local_devices()[0])
        if _is_key(leaf):
            return _as_key(one(jax.random.key_data(leaf)), leaf)
        return _copied(leaf).addressable_data(0)

    return jax.tree.map(one, tree)


def to_host(tree: PyTree) -> PyTree:
    """The same as NumPy arrays. A random key gives its data."""

    def one(leaf: Any) -> np.ndarray:
        leaf = jax.random.key_data(leaf) if _is_key(leaf) else leaf
        is_spread = isinstance(leaf, jax.Array) and not leaf.is_fully_addressable
        return np.asarray(_copied(leaf) if is_spread else leaf)

    return jax.tree.map(one, tree)


def placed_like(values: Any, leaf: Any) -> Any:
    """What `to_host` gave, as an array of the kind and on the devices of `leaf`."""
    if isinstance(leaf, np.ndarray):
        return values
    return to_devices(_as_key(values, leaf) if _is_key(leaf) else values, leaf.sharding)


def _as_key(data: Any, key: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(key))


def _copied(leaf: Any) -> jax.Array:
    return jax.device_put(leaf, NamedSharding(leaf.sharding.mesh, PartitionSpec()))


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
