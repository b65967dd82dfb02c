"""Random bits from an integer hash, which XLA fuses into the code that uses them."""

import jax.numpy as jnp
from jaxtyping import Array, UInt32


def mix(x: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """Two rounds of shift and multiply, with the constants of MurmurHash3's finaliser."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def column_seeds(width: int, seed: UInt32[Array, ""]) -> UInt32[Array, "width"]:
    return mix(jnp.arange(width, dtype=jnp.uint32) ^ seed)


def column_draws(
    row_seeds: UInt32[Array, "rows"], width: int, seed: UInt32[Array, ""]
) -> UInt32[Array, "rows width"]:
    return mix(row_seeds[:, None] + column_seeds(width, seed))
