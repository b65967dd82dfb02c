"""Attention over a tile's edges, with what is needed to merge it with other tiles'.

With s the score of an edge u → v and m its receiver's largest, the results for v are the peak m,
the total Σ exp(s − m), and the mean Σ exp(s − m) · keep · values[u] / total, or 0 with no edges.
The peak has no gradient. A tile without the data's loops has one of its own for each node it owns.
"""

from functools import partial
from math import inf
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jgraph.kernels import choice, native
from jgraph.kernels.opaque import natively, opaque
from jgraph.kernels.operands import Factors, sum_type
from jgraph.kernels.products import product
from jgraph.tile import Tile
from jgraph.varying import vary_together

Partials = tuple[Array, tuple[Array, Array]]
"""(peaks, (means, totals))"""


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


class Keep(NamedTuple):
    """Dropout's constant factor on each weight, or None for both."""

    edges: Float[Array, "slots heads"] | None
    loops: Float[Array, "receivers heads"] | None


def attention(tile: Tile, scoring: Scoring, inputs: Inputs, keep: Keep) -> Partials:
    dtype, kernels = sum_type(*inputs), choice.current("attention")
    is_fused = kernels.native is not None and dtype == jnp.float32
    if is_fused:  # They read bfloat16 rows as they are.
        inputs = jax.tree.map(native.floats_or_bfloat16, inputs)
        is_short = all(one.dtype == jnp.bfloat16 for one in inputs[:3]) and not scoring.additive
        if kernels.native == "cpu" and not is_short:
            queries, keys = native.floats(inputs.queries), native.floats(inputs.keys)
            inputs = inputs._replace(queries=queries, keys=keys)
    else:
        inputs = jax.tree.map(lambda x: x.astype(dtype), inputs)
    if kernels.native == "cuda" and inputs.bias is not None:  # Its heads' slopes meet in no warp.
        shape = len(inputs.bias), inputs.values.shape[1]
        inputs = inputs._replace(bias=jnp.broadcast_to(inputs.bias, shape))
    operands = vary_together((tile, inputs, jax.lax.stop_gradient(keep)))
    if is_fused:
        return _fused(scoring, kernels, *operands)
    return _composed(scoring, *operands)


def _composed(
    scoring: Scoring, tile: Tile, inputs: Inputs, keep: Keep, peaks: Array | None = None
) -> Partials:
    """From the sparse products, holding a few numbers for each edge and head."""
    queries, keys, values, bias = jax.tree.map(lambda x: x.astype(sum_type(*inputs)), inputs)
    senders, receivers, counts = tile.ends()
    rows, heads = queries.shape[:2]
    if scoring.additive:
        raw = queries[receivers, :, 0] + keys[senders, :, 0]
    else:
        raw = product(tile, Factors(None, _flat(keys), _flat(queries)), "edges", heads=heads)
    scores = jnp.where(counts[:, None], scoring.of(raw) + (0 if bias is None else bias), -inf)
    loop_scores = jnp.full((rows, heads), -inf)
    if has_loops := not tile.loops and len(keys) >= rows:
        raw = (queries + keys[:rows] if scoring.additive else queries * keys[:rows]).sum(2)
        loop_scores = jnp.where(jnp.arange(rows)[:, None] < tile.owned, scoring.of(raw), -inf)
    if peaks is None:
        peaks = jax.ops.segment_max(jax.lax.stop_gradient(scores), receivers, rows)
        peaks = jnp.maximum(peaks, jnp.maximum(loop_scores, jnp.finfo(peaks.dtype).min))
    peaks = jax.lax.stop_gradient(peaks)
    weights = jnp.exp(scores - peaks[receivers])
    sums = product(
        tile, Factors(_times(weights, keep.edges), _flat(values)), "receivers", heads=heads
    )
    sums, totals = (
        sums.reshape(rows, *values.shape[1:]),
        jax.ops.segment_sum(weights, receivers, rows),
    )
    if has_loops:
        weights = jnp.exp(loop_scores - peaks)
        sums += _times(weights, keep.loops)[..., None] * values[:rows]
        totals += weights
    return peaks, (sums / jnp.where(totals == 0, 1, totals)[..., None], totals)


def _times(weights: Array, keep: Array | None) -> Array:
    return weights if keep is None else weights * keep


def _flat(x: Array) -> Array:
    return jax.lax.collapse(x, 1)


def _composed_tangent(
    scoring: Scoring, tile: Tile, inputs: Inputs, keep: Keep, partials: Partials, along: Inputs
) -> Any:
    return jax.jvp(lambda x: _composed(scoring, tile, x, keep, partials[0])[1], [inputs], [along])[
        1
    ]


def _composed_backward(
    scoring: Scoring, tile: Tile, inputs: Inputs, keep: Keep, partials: Partials, cotangents: Any
) -> Inputs:
    _, backward = jax.vjp(lambda x: _composed(scoring, tile, x, keep, partials[0])[1], inputs)
    return backward(cotangents)[0]


def _native(scoring: Scoring, tile: Tile, inputs: Inputs, keep: Keep) -> Partials:
    by_head = inputs.queries.shape[:2]
    shapes = [by_head, by_head + inputs.values.shape[2:], by_head]
    peaks, means, totals = _call("forward", shapes, scoring, tile, *inputs, *keep, *[None] * 6)
    return peaks, (means, totals)


def _native_backward(
    scoring: Scoring, tile: Tile, inputs: Inputs, keep: Keep, partials: Partials, cotangents: Any
) -> Inputs:
    arrays = *inputs, *keep, partials[0], *partials[1], *cotangents
    queries, keys, values, bias = (native.floats(one).shape for one in inputs)
    shapes = [queries, bias, (queries[0], 3, queries[1])]
    by_query, by_bias, notes = _call("by_receiver", shapes, scoring, tile, *arrays, None)
    shapes = [keys, values, (0,)]
    by_key, by_value, _ = _call("by_sender", shapes, scoring, tile.transposed(), *arrays, notes)
    gradients = Inputs(by_query, by_key, by_value, None if inputs.bias is None else by_bias)
    return jax.tree.map(lambda gradient, like: gradient.astype(like.dtype), gradients, inputs)


def _call(
    direction: str, shapes: list[Any], scoring: Scoring, tile: Tile, *arrays: Array | None
) -> Any:
    return native.call(
        "jgraph_attention",
        shapes,
        *native.indices(tile.by_receiver),
        tile.owned,
        *map(native.floats_or_bfloat16, arrays[:3]),
        *map(native.floats, arrays[3:]),
        direction=direction,
        loops=tile.loops,
        additive=scoring.additive,
        scale=np.float32(scoring.scale),
        clip=np.float32(scoring.clip),
    )


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _fused(
    scoring: Scoring, kernels: choice.Choice, tile: Tile, inputs: Inputs, keep: Keep
) -> Partials:
    return natively(_native, _composed, scoring, kernels, tile, inputs, keep)


@_fused.defjvp
def _(scoring: Scoring, kernels: choice.Choice, primals: Any, tangents: Any) -> Any:
    """Reverse mode transposes the tangent, which gives the fused backward pass."""
    partials, tangent = _fused(scoring, kernels, *primals), partial(_composed_tangent, scoring)
    backward = partial(natively, _native_backward, _composed_backward, scoring, kernels)
    change = opaque(tangent, tangent, *primals, partials, tangents[1], transpose=backward)
    return partials, (jnp.zeros_like(partials[0]), change)
