"""Dropout after an optional ReLU, whose gradient keeps one bit for each value.

XLA would keep the ReLU's input, and draw the mask again in every operation that reads the result.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Bool, Float, UInt16, UInt32

from jgraph.kernels import choice, native
from jgraph.kernels.hashing import mix
from jgraph.varying import vary_together

_NATIVE_VALUES = 2**18
"""Below this, everything stays in the cache."""
_SHIFTS = np.arange(16, dtype=np.uint16)
_masked = Primitive("masked")


def is_worthwhile(x: Array) -> bool:
    return native.can_store(x) and x.size >= _NATIVE_VALUES and choice.current().native == "cpu"


def draw(
    rate: float,
    relu: bool,
    column_seeds: UInt32[Array, "width"],
    row_seeds: UInt32[Array, "rows"],
    x: Float[Array, "rows width"],
) -> UInt16[Array, "rows words"]:
    """Keeps a value if mix(its row's seed + its column's) is at least rate · 2³²."""
    threshold, signs = np.uint32(int(rate * 2**32)), jax.lax.stop_gradient(x) if relu else None
    ways = partial(_native_draw, threshold), partial(_draw, threshold)
    return choice.current().run(*ways, *vary_together((row_seeds, column_seeds, signs)))


def masked(
    gain: float, in_place: bool, bits: UInt16[Array, "rows words"], x: Float[Array, "rows width"]
) -> Float[Array, "rows width"]:
    """`in_place` suits an `x` that is a temporary. In any other's place XLA first makes a copy."""
    return _masked.bind(*vary_together((bits, x)), gain=gain, in_place=in_place)


def unpacked(bits: UInt16[Array, "rows words"], width: int) -> Bool[Array, "rows width"]:
    return jax.lax.collapse(bits[..., None] >> _SHIFTS & 1, -2)[..., :width] == 1


def _draw(threshold: Any, rows: Array, columns: Array, x: Array | None) -> UInt16[Array, "rows _"]:
    kept = mix(rows[:, None] + columns) >= threshold
    kept = jnp.pad(kept if x is None else kept & ~(x <= 0), ((0, 0), (0, -len(columns) % 16)))
    return (kept.reshape(len(rows), -1, 16) << _SHIFTS).sum(2, dtype=jnp.uint16)


def _native_draw(threshold: Any, rows: Array, columns: Array, x: Array | None) -> Array:
    shape = len(rows), -(-len(columns) // 16)
    arrays = rows, columns, native.floats_or_bfloat16(x)
    return native.call("jgraph_draw", [shape], *arrays, dtype=jnp.uint16, threshold=threshold)[0]


def _apply(bits: Array, x: Array, *, gain: float, in_place: bool) -> Array:
    return jnp.where(unpacked(bits, x.shape[-1]), x * gain, 0)


def _native_apply(bits: Array, x: Array, *, gain: float, in_place: bool) -> Array:
    options: Any = {"dtype": x.dtype, "aliases": {1: 0} if in_place else None}
    return native.call("jgraph_mask", [x.shape], bits, x, gain=np.float32(gain), **options)[0]


def _transpose(cotangent: Any, bits: Array, _: Any, *, gain: float, **__: Any) -> Any:
    operands = vary_together((bits, ad.instantiate_zeros(cotangent)))
    return None, _masked.bind(*operands, gain=gain, in_place=True)


def _batch(operands: Any, axes: Any, **params: Any) -> tuple[Array, int]:
    return jax.vmap(partial(_apply, **params), axes)(*operands), 0


_masked.def_impl(jax.jit(_apply, static_argnames=("gain", "in_place")))
_masked.def_abstract_eval(lambda _, x, **__: x.update(weak_type=False))
mlir.register_lowering(_masked, mlir.lower_fun(_apply, multiple_results=False))
mlir.register_lowering(_masked, mlir.lower_fun(_native_apply, multiple_results=False), "cpu")
ad.defjvp(_masked, None, lambda along, bits, _, **params: _masked.bind(bits, along, **params))
ad.primitive_transposes[_masked] = _transpose
batching.primitive_batchers[_masked] = _batch
