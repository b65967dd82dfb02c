"""Dense layers on many rows: several inputs or outputs at once, and no work for dropped values.

After a ReLU and a dropout of one half, three values in four are zero. Given the dropout's mask, all
three products of a layer skip those, and the masked input is never written. Rows may be bfloat16.
"""

from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt16

from jgraph.kernels import choice, library, masks, native
from jgraph.kernels.opaque import natively, opaque
from jgraph.varying import vary_together

MOST_PARTS = 4
_PRODUCTS_A_RUN = 2**25
"""A thread takes about this many at a time."""
_MOST_RUNS = 64
MOST_WEIGHTS = 2**19
"""Each run has a copy of the weights, which should not be far beyond its core's cache."""


class Inputs(NamedTuple):
    parts: tuple[Float[Array, "rows _"], ...]
    """They stand side by side as x."""
    weights: Float[Array, "in out"]
    bias: Float[Array, "out"] | None


class Outputs(NamedTuple):
    """How the columns of y are cut into parts, and their type."""

    widths: tuple[int, ...]
    dtype: Any


def is_worthwhile(rows: int, weights: int, dtype: Any) -> bool:
    """For so many `weights` in all, and a computation in `dtype`."""
    is_tall = rows * weights > _PRODUCTS_A_RUN and weights <= MOST_WEIGHTS
    return is_tall and dtype in (jnp.float32, jnp.bfloat16) and choice.current().native == "cpu"


def has_bfloat16_instructions() -> bool:
    """AVX512-BF16, which every CPU with AMX has too. XLA has products for both."""
    loaded = library.load("cpu")
    return not isinstance(loaded, str) and loaded.jgraph_has_bfloat16_instructions()


def project(
    outputs: Outputs, bits: UInt16[Array, "rows words"] | None, inputs: Inputs
) -> tuple[Array, ...]:
    """The parts of x · weights + bias, from float32 sums. `bits` mask x, as `masks.draw` made."""
    return _fused(outputs, choice.current(), *vary_together((bits, inputs)))


def _composed(outputs: Outputs, bits: Array | None, inputs: Inputs) -> tuple[Array, ...]:
    x = native.floats(jnp.concatenate(inputs.parts, 1))
    y = (x if bits is None else jnp.where(masks.unpacked(bits, x.shape[1]), x, 0)) @ inputs.weights
    return _finished(outputs, y, inputs.bias)


def _finished(outputs: Outputs, y: Array, bias: Array | None) -> tuple[Array, ...]:
    y = y if bias is None else y + bias
    return tuple(jnp.split(y.astype(outputs.dtype), list(accumulate(outputs.widths))[:-1], 1))


def _composed_tangent(outputs: Outputs, bits: Array | None, inputs: Inputs, along: Inputs) -> Any:
    return jax.jvp(partial(_composed, outputs, bits), [inputs], [along])[1]


def _composed_backward(outputs: Outputs, bits: Array | None, inputs: Inputs, by_y: Any) -> Inputs:
    return jax.vjp(partial(_composed, outputs, bits), inputs)[1](by_y)[0]


def _native(outputs: Outputs, bits: Array | None, inputs: Inputs) -> tuple[Array, ...]:
    if bits is None and outputs.dtype == jnp.bfloat16 and has_bfloat16_instructions():
        # XLA keeps the factors in bfloat16 only for a float32 result, and never for xᵀ·g.
        x, weights = jnp.concatenate(inputs.parts, 1), inputs.weights.astype(jnp.bfloat16)
        y = jnp.dot(x, weights, preferred_element_type=jnp.float32)
        return _finished(outputs, y, inputs.bias)
    shapes = [(len(inputs.parts[0]), width) for width in outputs.widths]
    return _call("y", shapes, outputs.dtype, bits, inputs, ())


def _native_backward(_: Outputs, bits: Array | None, inputs: Inputs, by_y: Any) -> Inputs:
    """Two calls, so that XLA drops the second where the input needs no gradient."""
    parts, weights, bias = inputs
    shape = count_runs(len(parts[0]), weights), len(weights) + 1, weights.shape[1]
    by_weights = sum_of_runs(_call("weights", [shape], jnp.float32, bits, inputs, by_y)[0])
    of_x = Outputs(tuple(part.shape[1] for part in parts), parts[0].dtype)
    if bits is None:
        by_x = _native(of_x, None, Inputs(by_y, weights.T, None))
    else:
        shapes = [part.shape for part in parts]
        by_x = _call("x", shapes, of_x.dtype, bits, inputs._replace(parts=()), by_y)
    return Inputs(by_x, by_weights[:-1], None if bias is None else by_weights[-1])


def _call(
    onto: str, shapes: Any, dtype: Any, bits: Array | None, inputs: Inputs, by_y: Any
) -> tuple[Array, ...]:
    parts = *inputs.parts, *by_y
    results = native.call(
        "jgraph_project",
        shapes,
        jnp.zeros(0, jnp.uint16) if bits is None else bits,
        inputs.weights,
        native.floats(inputs.bias),
        *parts,
        dtype=dtype,
        onto=onto,
        x_parts=np.int64(len(inputs.parts)),
        runs=np.int64(count_runs(len(parts[0]), inputs.weights)),
    )
    return tuple(results)


def sum_of_runs(by_run: Array) -> Array:
    """XLA sums over a leading axis many times more slowly than it multiplies."""
    return jnp.tensordot(np.ones(len(by_run), np.float32), by_run, 1, precision="highest")


def count_runs(rows: int, weights: Array) -> int:
    return int(np.clip(rows * weights.size // _PRODUCTS_A_RUN, 2, _MOST_RUNS))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _fused(outputs: Outputs, kernels: choice.Choice, bits: Array | None, inputs: Inputs) -> Any:
    return natively(_native, _composed, outputs, kernels, bits, inputs)


@_fused.defjvp
def _(outputs: Outputs, kernels: choice.Choice, primals: Any, tangents: Any) -> Any:
    tangent = partial(_composed_tangent, outputs)
    backward = partial(natively, _native_backward, _composed_backward, outputs, kernels)
    operands = vary_together((*primals, tangents[1]))
    change = opaque(tangent, tangent, *operands, transpose=backward)
    return _fused(outputs, kernels, *primals), change
