"""Attention between all pairs of a run of queries and a run of keys."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from jgraph.kernels import choice
from jgraph.kernels.attention import Partials, Scoring
from jgraph.kernels.hashing import mix
from jgraph.kernels.operands import sum_type
from jgraph.tile import Blocks
from jgraph.varying import vary, varying_axes

CHUNK = 256
"""Flash attention takes at most this many queries and keys at a time."""
STRIP_SCORES = 2**25
"""On a GPU it takes all keys, and as many queries as give about this many scores."""


class Side(NamedTuple):
    """The queries of each run, or its keys and values, and whose they are."""

    rows: tuple[Float[Array, "runs length heads width"], ...]
    node_ids: Int[Array, "runs length"]
    graph_ids: Int[Array, "runs length"]
    """A query attends to the keys of its own graph. Padding has -1."""


class Dropping(NamedTuple):
    rate: float
    head_seeds: UInt32[Array, "heads"]

    def keep(self, receivers: Array, senders: Array) -> Float[Array, "runs heads queries keys"]:
        seeds = self.head_seeds[:, None]
        by_query = mix(receivers.astype(jnp.uint32)[:, None] ^ seeds)
        by_key = mix(senders.astype(jnp.uint32)[:, None] ^ mix(seeds))
        kept = mix(by_query[..., None] + by_key[:, :, None]) >= jnp.uint32(int(self.rate * 2**32))
        return kept / jnp.float32(1 - self.rate)


def full(queries: Side, keys: Side, bias: Array | None, dropping: Dropping | None) -> Array:
    """The scores are computed again for the gradient, so only one layer's are held at a time."""

    @jax.checkpoint
    def run(queries: Side, keys: Side, bias: Array | None) -> Array:
        return _means(*_within_graphs(queries, keys, bias, dropping)[1:])

    return run(queries, keys, bias)


def blockwise(queries: Side, keys: Side, dropping: Dropping | None) -> Array:
    """An online softmax over chunks, whose memory is linear in the length, gradient included."""
    runs, length, heads, width = keys.rows[1].shape
    chunks = -(-length // CHUNK)
    size, chunked = -(-length // chunks), partial(_chunked, chunks)

    def add(queries: Side, so_far: tuple[Array, ...], keys: Side) -> tuple[tuple[Array, ...], None]:
        peaks, sums, totals = _within_graphs(queries, keys, None, dropping, so_far[0])
        shrink = jnp.exp(jax.lax.stop_gradient(so_far[0]) - peaks)
        return (peaks, sums + so_far[1] * shrink[..., None], totals + so_far[2] * shrink), None

    @jax.checkpoint
    def over_keys(keys: Side, queries: Side) -> Array:
        zeros = jnp.zeros((runs, heads, size, width), sum_type(*keys.rows))
        start = zeros[..., 0] + jnp.finfo(zeros.dtype).min, zeros, zeros[..., 0]
        step = jax.checkpoint(partial(add, queries), prevent_cse=False)
        return _means(*jax.lax.scan(step, vary(start, varying_axes(keys)), keys)[0][1:])

    means = jax.lax.map(
        partial(over_keys, jax.tree.map(chunked, keys)), jax.tree.map(chunked, queries)
    )
    return means.swapaxes(0, 1).reshape(runs, -1, heads, width)[:, :length]


def in_strips(queries: Side, keys: Side, dropping: Dropping | None) -> Array:
    """The same in one loop, over strips of queries. A GPU needs few and large products."""
    runs, length, heads, width = keys.rows[1].shape
    strips = -(-length // max(STRIP_SCORES // (runs * heads * length), 1))

    @jax.checkpoint
    def strip(keys: Side, queries: Side) -> Array:
        return _means(*_within_graphs(queries, keys, None, dropping)[1:])

    means = jax.lax.map(partial(strip, keys), jax.tree.map(partial(_chunked, strips), queries))
    return means.swapaxes(0, 1).reshape(runs, -1, heads, width)[:, :length]


def suits_cudnn(key_width: int, value_width: int) -> bool:
    """Whether the device is an Ampere or later NVIDIA GPU, and cuDNN takes heads of this width."""
    return (
        (choice.gpu_capability() or 0) >= 80
        and choice.current().vendor
        and key_width == value_width <= 128
        and key_width % 8 == 0
    )


def cudnn(queries: Side, keys: Side) -> Array:
    """In bfloat16. Each run is one graph, with its padding last."""
    real = keys.graph_ids >= 0
    lengths = jnp.maximum(real.sum(1, dtype=jnp.int32), 1)
    to_even = (0, 0), (0, real.shape[1] % 2), (0, 0), (0, 0)  # JAX refuses an odd one's gradient.
    means = jax.nn.dot_product_attention(
        *(jnp.pad(x.astype(jnp.bfloat16), to_even) for x in (*queries.rows, *keys.rows)),
        query_seq_lengths=lengths,
        key_value_seq_lengths=lengths,
        implementation="cudnn",
    )
    return jnp.where(real[..., None, None], means[:, : real.shape[1]], 0)


def block_attention(blocks: Blocks, scoring: Scoring, q: Array, k: Array, v: Array) -> Partials:
    """What `attention` gives for the pairs of `blocks`, from batched products."""
    senders, receivers = blocks.senders[:, 0], blocks.receivers[:, 0]
    pairs = receivers[:, None, :, None], senders[:, None, None, :]
    linked = (pairs[0] >= 0) & (pairs[1] >= 0) & (pairs[0] != pairs[1])

    def at_receivers(reduce: Callable[..., Array], x: Array) -> Array:
        return reduce(jax.lax.collapse(x.swapaxes(1, 2), 0, 2), receivers.ravel(), len(q))

    scores = jnp.where(linked, scoring.of(_dots(q[receivers], k[senders])), -inf)
    peaks = at_receivers(jax.ops.segment_max, jax.lax.stop_gradient(scores).max(3))
    peaks = jnp.maximum(peaks, jnp.finfo(peaks.dtype).min)
    weights = jnp.exp(scores - peaks[receivers].swapaxes(1, 2)[..., None])
    sums = at_receivers(jax.ops.segment_sum, _weighted(weights, v[senders]))
    totals = at_receivers(jax.ops.segment_sum, weights.sum(3))
    return peaks, (sums / jnp.where(totals == 0, 1, totals)[..., None], totals)


def _chunked(chunks: int, x: Array) -> Array:
    """[runs, length, ...] as [chunks, runs, size, ...]. Ids are padded with -1."""
    padding = [(0, 0), (0, -x.shape[1] % chunks), *[(0, 0)] * (x.ndim - 2)]
    x = jnp.pad(x, padding, constant_values=-1 if x.ndim == 2 else 0)
    return x.reshape(len(x), chunks, x.shape[1] // chunks, *x.shape[2:]).swapaxes(0, 1)


def _within_graphs(
    queries: Side,
    keys: Side,
    bias: Array | None,
    dropping: Dropping | None,
    floor: Array | None = None,
) -> tuple[Array, Array, Array]:
    """Peaks, which are at least `floor`, sums and totals, as [runs, heads, queries, ...]."""
    (q,), (k, v) = queries.rows, keys.rows
    ids = queries.graph_ids[:, None, :, None], keys.graph_ids[:, None, None, :]
    linked: Bool[Array, "runs 1 queries keys"] = (ids[0] == ids[1]) & (ids[1] >= 0)
    scores = _dots(q * q.shape[3] ** -0.5, k) + (0 if bias is None else bias)
    scores = jnp.where(linked, scores, -inf)
    lowest = jnp.finfo(scores.dtype).min if floor is None else floor
    peaks = jax.lax.stop_gradient(jnp.maximum(scores.max(3), lowest))
    weights = jnp.exp(scores - peaks[..., None])
    keep = 1 if dropping is None else dropping.keep(queries.node_ids, keys.node_ids)
    return peaks, _weighted(weights * keep, v), weights.sum(3)


def _dots(q: Array, k: Array) -> Array:
    return jnp.einsum("rqhw,rkhw->rhqk", q, k, preferred_element_type=sum_type(q, k))


def _weighted(weights: Array, v: Array) -> Array:
    return jnp.einsum("rhqk,rkhw->rhqw", weights, v)


def _means(sums: Array, totals: Array) -> Array:
    return (sums / jnp.where(totals == 0, 1, totals)[..., None]).swapaxes(1, 2)
