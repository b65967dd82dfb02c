"""BatchNorm in training, over the real rows, with a ReLU after it if that is wanted."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jgraph.kernels import choice, native
from jgraph.kernels.opaque import natively, opaque, with_slope_of
from jgraph.varying import vary_together

_NATIVE_VALUES = 2**20
"""The native kernel has one thread. Beyond this, XLA's many may do better."""


class Inputs(NamedTuple):
    x: Float[Array, "rows width"]
    scale: Float[Array, "width"]
    shift: Float[Array, "width"]


class How(NamedTuple):
    epsilon: float
    relu: bool


def normalise(
    how: How, inputs: Inputs, real: Bool[Array, "rows"], on_one_device: bool
) -> tuple[Float[Array, "rows width"], Float[Array, "3 width"]]:
    """The result, with zeros for other rows; and as constants the mean, variance and gain."""
    kernels, is_float32 = choice.current(), all(one.dtype == jnp.float32 for one in inputs)
    is_small = 0 < inputs.x.size <= _NATIVE_VALUES
    if on_one_device and kernels.native == "cpu" and is_float32 and is_small:
        return _jitted(how, kernels, *vary_together((inputs, real)))
    return _composed(how, inputs, real)


def finished(how: How, y: Array, real: Array) -> Array:
    return jnp.where(real[:, None], jax.nn.relu(y) if how.relu else y, 0)


def _composed(how: How, inputs: Inputs, real: Array) -> tuple[Array, Array]:
    count, kept = jnp.maximum(real.sum(), 1), real[:, None]
    mean = jax.lax.stop_gradient(jnp.where(kept, inputs.x, 0).sum(0) / count)
    centred = jnp.where(kept, inputs.x - mean, 0)
    # The mean's derivatives enter through this vector of zeros. The gradient then takes two sums
    # and one pass over the rows, where the plain formula takes twice as many.
    drift = with_slope_of(centred.sum(0) / count, 0 * mean)
    var = jnp.square(centred).sum(0) / count - jnp.square(drift)
    gain = inputs.scale * jax.lax.rsqrt(var + how.epsilon)
    y = finished(how, centred * gain + (inputs.shift - drift * gain), real)
    return y, jax.lax.stop_gradient(jnp.stack([mean, var, gain]))


def _composed_tangent(how: How, inputs: Inputs, real: Array, _: Array, along: Inputs) -> Array:
    return jax.jvp(lambda own: _composed(how, own, real)[0], [inputs], [along])[1]


def _composed_backward(how: How, inputs: Inputs, real: Array, _: Array, by_y: Array) -> Inputs:
    return jax.vjp(lambda own: _composed(how, own, real)[0], inputs)[1](by_y)[0]


def _native(how: How, inputs: Inputs, real: Array, *backward: Array) -> Any:
    shapes = [inputs.x.shape, (3, len(inputs.scale))]
    arrays = *inputs, real, *(backward or [native.floats(None)] * 2)
    epsilon = np.float32(how.epsilon)
    rows, columns = native.call("jgraph_norm", shapes, *arrays, epsilon=epsilon, relu=how.relu)
    return Inputs(rows, columns[0], columns[1]) if backward else (rows, columns)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _fused(how: How, kernels: choice.Choice, inputs: Inputs, real: Array) -> Any:
    return natively(_native, _composed, how, kernels, inputs, real)


@_fused.defjvp
def _fused_jvp(how: How, kernels: choice.Choice, primals: Any, tangents: Any) -> Any:
    y, moments = natively(_native, _composed, how, kernels, *primals)
    tangent = partial(_composed_tangent, how)
    backward = partial(natively, _native, _composed_backward, how, kernels)
    operands = vary_together((*primals, moments, tangents[0]))
    by_y = opaque(tangent, tangent, *operands, transpose=backward)
    return (y, moments), (by_y, jnp.zeros_like(moments))


_jitted = jax.jit(_fused, static_argnums=(0, 1))
