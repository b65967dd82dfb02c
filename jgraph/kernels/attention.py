"""Attention over a tile's edges, left unnormalised so that tiles can be merged.

With s the score of an edge u → v and m its receiver's largest, the results for v are the peak m,
the sums Σ exp(s − m) · keep · values[u], and the totals Σ exp(s − m). The peak has no gradient.
"""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jgraph.kernels import choice, native
from jgraph.kernels.opaque import opaque
from jgraph.kernels.operands import Factors, sum_type
from jgraph.kernels.products import product
from jgraph.tile import Tile
from jgraph.varying import vary_together

Partials = tuple[Array, tuple[Array, Array]]
"""(peaks, (sums, totals))"""


class Scoring(NamedTuple):
    """A score is clip(scale · q·k) + bias, or if additive clip(LeakyReLU_scale(q + k)) + bias."""

    additive: bool
    scale: float
    clip: float = inf

    def of(self, raw: Array) -> Array:
        """The score before its bias, given q·k or q + k."""
        scaled = jax.nn.leaky_relu(raw, self.scale) if self.additive else raw * self.scale
        if self.clip == inf:
            return scaled
        return jnp.where(jnp.abs(scaled) > self.clip, jnp.sign(scaled) * self.clip, scaled)


class Inputs(NamedTuple):
    """Additive queries and keys have a width of 1."""

    queries: Float[Array, "receivers heads key_width"]
    keys: Float[Array, "senders heads key_width"]
    values: Float[Array, "senders heads value_width"]
    bias: Float[Array, "slots #heads"] | None
    """-inf leaves an edge out."""


def attention(
    tile: Tile, scoring: Scoring, inputs: Inputs, keep: Float[Array, "slots heads"] | None
) -> Partials:
    """`keep` is dropout's factor on each weight, a constant."""
    dtype, kernels = sum_type(*inputs), choice.current()
    inputs = jax.tree.map(lambda x: x.astype(dtype), inputs)
    operands = vary_together((tile, inputs, jax.lax.stop_gradient(keep)))
    if kernels.native and dtype == jnp.float32:
        return _fused(scoring, kernels, *operands)
    return _composed(scoring, *operands)


def _composed(
    scoring: Scoring, tile: Tile, inputs: Inputs, keep: Array | None, peaks: Array | None = None
) -> Partials:
    """From the sparse products, holding a few numbers for each edge and head."""
    queries, keys, values, bias = inputs
    senders, receivers, counts = tile.ends()
    rows, heads = queries.shape[:2]
    if scoring.additive:
        raw = queries[receivers, :, 0] + keys[senders, :, 0]
    else:
        raw = product(tile, Factors(None, _flat(keys), _flat(queries)), "edges", heads=heads)
    scores = jnp.where(counts[:, None], scoring.of(raw) + (0 if bias is None else bias), -inf)
    if peaks is None:
        peaks = jax.ops.segment_max(jax.lax.stop_gradient(scores), receivers, rows)
        peaks = jnp.maximum(peaks, jnp.finfo(peaks.dtype).min)
    weights = jnp.exp(scores - jax.lax.stop_gradient(peaks)[receivers])
    kept = weights if keep is None else weights * keep
    sums = product(tile, Factors(kept, _flat(values)), "receivers", heads=heads)
    totals = jax.ops.segment_sum(weights, receivers, rows)
    return peaks, (sums.reshape(rows, *values.shape[1:]), totals)


def _composed_backward(
    scoring: Scoring, tile: Tile, inputs: Inputs, keep: Array | None, peaks: Array, cotangents: Any
) -> Inputs:
    return jax.vjp(lambda x: _composed(scoring, tile, x, keep, peaks)[1], inputs)[1](cotangents)[0]


def _flat(x: Array) -> Array:
    return jax.lax.collapse(x, 1)


def _native(scoring: Scoring, tile: Tile, inputs: Inputs, keep: Array | None) -> Partials:
    by_head = inputs.queries.shape[:2]
    shapes = [by_head, by_head + inputs.values.shape[2:], by_head]
    peaks, sums, totals = _call("forward", shapes, scoring, tile, *inputs, keep, None, None, None)
    return peaks, (sums, totals)


def _native_backward(
    scoring: Scoring, tile: Tile, inputs: Inputs, keep: Array | None, peaks: Array, cotangents: Any
) -> Inputs:
    arrays = *inputs, keep, peaks, *cotangents
    queries, keys, values, bias = (native.floats(one).shape for one in inputs)
    by_query, by_bias, _ = _call("by_receiver", [queries, bias, (0,)], scoring, tile, *arrays)
    by_key, by_value, _ = _call(
        "by_sender", [keys, values, (0,)], scoring, tile.transposed(), *arrays
    )
    return Inputs(by_query, by_key, by_value, None if inputs.bias is None else by_bias)


def _call(
    direction: str, shapes: list[Any], scoring: Scoring, tile: Tile, *arrays: Array | None
) -> Any:
    return native.call(
        "jgraph_attention",
        shapes,
        *native.indices(tile.by_receiver),
        *map(native.floats, arrays),
        direction=direction,
        loops=tile.loops,
        additive=scoring.additive,
        scale=np.float32(scoring.scale),
        clip=np.float32(scoring.clip),
    )


def _natively(
    fast: Callable[..., Any],
    slow: Callable[..., Any],
    scoring: Scoring,
    kernels: choice.Choice,
    *operands: Any,
) -> Any:
    reference = partial(slow, scoring)
    return opaque(partial(kernels.run, partial(fast, scoring), reference), reference, *operands)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _fused(
    scoring: Scoring, kernels: choice.Choice, tile: Tile, inputs: Inputs, keep: Array | None
) -> Partials:
    return _natively(_native, _composed, scoring, kernels, tile, inputs, keep)


@_fused.defjvp
def _(scoring: Scoring, kernels: choice.Choice, primals: Any, tangents: Any) -> Any:
    """Reverse mode transposes the tangent, which gives the fused backward pass."""

    def tangent(tile: Tile, inputs: Inputs, keep: Array | None, peaks: Array, along: Inputs) -> Any:
        return jax.jvp(lambda x: _composed(scoring, tile, x, keep, peaks)[1], (inputs,), (along,))[
            1
        ]

    partials = _fused(scoring, kernels, *primals)
    backward = partial(_natively, _native_backward, _composed_backward, scoring, kernels)
    change = opaque(tangent, tangent, *primals, partials[0], tangents[1], transpose=backward)
    return partials, (jnp.zeros_like(partials[0]), change)
