"""Rounding rows to a few bits without bias, and packing them into bytes.

A row with minimum m and step Δ = (max − m) / (2^bits − 1) has the levels ⌊(x − m)/Δ + U[0, 1)⌋.
It is packed as ⌈width · bits / 8⌉ bytes of levels, low bits first, then m and Δ as float32.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8, UInt32

from jgraph.kernels import choice, native
from jgraph.kernels.hashing import column_draws, mix

_RANGE_BYTES = 8


def packed_width(width: int, bits: int) -> int:
    return -(-width * bits // 8) + _RANGE_BYTES


@jax.named_scope("quantise")
def quantise(
    rows: Float[Array, "rows width"], bits: int, seed: UInt32[Array, ""]
) -> UInt8[Array, "rows packed_width"]:
    """The noise depends on `seed`, on a row's position and on a checksum of its values.

    So the layers of one step can share a seed, and need no counter to tell them apart.
    """
    ways = partial(_native_quantise, bits), partial(_quantise, bits)
    return choice.current("quantiser").run(*ways, rows.astype(jnp.float32), seed)


@jax.named_scope("dequantise")
def dequantise(
    packed: UInt8[Array, "rows packed_width"], bits: int, width: int
) -> Float[Array, "rows width"]:
    ways = partial(_native_dequantise, bits, width), partial(_dequantise, bits, width)
    return choice.current("quantiser").run(*ways, packed)


def _native_quantise(bits: int, rows: Array, seed: Array) -> Array:
    shape = len(rows), packed_width(rows.shape[1], bits)
    options = {"dtype": jnp.uint8, "bits": np.int64(bits)}
    return native.call("jgraph_quantise", [shape], rows, seed, **options)[0]


def _native_dequantise(bits: int, width: int, packed: Array) -> Array:
    return native.call("jgraph_dequantise", [(len(packed), width)], packed, bits=np.int64(bits))[0]


def _quantise(bits: int, rows: Array, seed: Array) -> Array:
    (count, width), top, per_byte = rows.shape, 2**bits - 1, 8 // bits
    minimum = rows.min(1, keepdims=True)
    step = (rows.max(1, keepdims=True) - minimum) * (1 / top)
    checksum = jax.lax.bitcast_convert_type(rows, jnp.uint32).sum(1, dtype=jnp.uint32)
    row_seeds = mix(mix(jnp.arange(count, dtype=jnp.uint32) ^ seed) + checksum)
    noise = (column_draws(row_seeds, width, seed) >> 8).astype(jnp.float32) * 2**-24
    levels = jnp.clip((rows - minimum) / jnp.where(step > 0, step, jnp.inf) + noise, 0, top)
    levels = jnp.pad(levels.astype(jnp.uint8), ((0, 0), (0, -width % per_byte)))
    packed = (levels.reshape(count, -1, per_byte) << _shifts(bits)).sum(2, dtype=jnp.uint8)
    ranges = jax.lax.bitcast_convert_type(jnp.concatenate([minimum, step], 1), jnp.uint8)
    return jnp.concatenate([packed, ranges.reshape(count, _RANGE_BYTES)], 1)


def _dequantise(bits: int, width: int, packed: Array) -> Array:
    levels = (packed[:, :-_RANGE_BYTES, None] >> _shifts(bits)) & jnp.uint8(2**bits - 1)
    ranges = jax.lax.bitcast_convert_type(packed[:, -_RANGE_BYTES:].reshape(-1, 2, 4), jnp.float32)
    return ranges[:, :1] + levels.reshape(len(packed), -1)[:, :width] * ranges[:, 1:]


def _shifts(bits: int) -> np.ndarray:
    return np.arange(0, 8, bits, dtype=np.uint8)
