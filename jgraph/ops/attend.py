"""Softmax attention over each node's in-edges."""

from collections.abc import Sequence
from functools import partial, reduce
from math import inf
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from jgraph.errors import InputError, check_positive
from jgraph.graph import Graph, by_end, check_loops, check_rows
from jgraph.kernels.attention import Inputs, Keep, Partials, Scoring, attention
from jgraph.kernels.dense import block_attention
from jgraph.kernels.operands import sum_type
from jgraph.ops.aggregate import floating, structure
from jgraph.ops.dropout import check_rate, keep_mask
from jgraph.ops.sampled import receiver_rows
from jgraph.sharding.reductions import Softmax
from jgraph.sharding.shard import AnyGraph, as_graph
from jgraph.tile import Blocks, Tile


def attend(
    graph: AnyGraph,
    q: Float[Array, "nodes heads key_width"],
    k: Float[Array, "nodes heads key_width"],
    v: Float[Array, "nodes heads width"],
    bias: Float[Array, "edges"] | Float[Array, "edges heads"] | None = None,
    *,
    mask: Bool[Array, "edges"] | None = None,
    clip: float | None = None,
    dropout: float = 0.0,
    key: PRNGKeyArray | None = None,
    self_loops: bool = False,
) -> Float[Array, "nodes heads width"]:
    """Average the senders' `v` under the softmax of q[receiver] · k[sender] / √key_width.

    A node with no in-edge, or none left by the mask, gets zeros.

    Args:
        graph: a `Graph`, or a bare GraphsTuple on one device.
        q: the queries, laid out by `graph.put`, as are the keys `k` and the values `v`. In a
            bipartite graph the queries are the receivers', and the others the senders'.
        bias: added to each edge's score, after clipping. Laid out by `graph.put_edges`.
        mask: False for the edges to leave out.
        clip: scores are clipped to ±`clip`.
        dropout: the share of the weights that is dropped after the softmax. It needs a `key`.
        self_loops: give each node exactly one loop in place of any that it has. That loop has no
            bias and is never masked.
    """
    graph, q, k, v = as_graph(graph, v), floating(q), floating(k), floating(v)
    check_heads_of(q, k, v, graph.source is not None)
    check_positive(key_width=q.shape[2])
    scoring = Scoring(False, q.shape[2] ** -0.5, _clip(clip))
    _check(graph, q, v, bias, mask, dropout, key, self_loops)
    options = bias, mask, key, scoring, float(dropout), self_loops
    return _means(_attend(structure(graph), q, k, v, *options), v)


def attend_jointly(q: Array, relations: Sequence[tuple[Graph, Array, Array]]) -> Array:
    """`attend` under one softmax, over several graphs with the same receivers.

    Each comes with its own keys and values.
    """
    scoring = Scoring(False, q.shape[2] ** -0.5)
    each = (
        _attend(structure(graph), q, k, v, None, None, None, scoring, 0.0, False)
        for graph, k, v in relations
    )
    return _means(reduce(Softmax().pair, each), q)


def attend_additive(
    graph: AnyGraph,
    z: Float[Array, "nodes heads width"] | tuple[Array, Array],
    sender_vector: Float[Array, "heads width"],
    receiver_vector: Float[Array, "heads width"],
    bias: Float[Array, "edges"] | Float[Array, "edges heads"] | None = None,
    *,
    slope: float = 0.2,
    edge_scores: Float[Array, "edges heads"] | None = None,
    mask: Bool[Array, "edges"] | None = None,
    clip: float | None = None,
    dropout: float = 0.0,
    key: PRNGKeyArray | None = None,
    self_loops: bool = False,
) -> Float[Array, "nodes heads width"]:
    """GAT's attention: average the senders' `z` under the softmax of an additive score.

    The score is LeakyReLU(sender_vector · z[sender] + receiver_vector · z[receiver]), with `slope`
    below zero. `edge_scores` are added inside the LeakyReLU, and the loop of `self_loops` has none.
    In a bipartite graph `z` is `(z_src, z_dst)`. Only the senders' `z` travels between devices. The
    other arguments are those of `attend`.
    """
    graph = as_graph(graph, z)
    sent, own = map(floating, by_end(graph, z))
    own = receiver_rows(graph, own)
    check_heads_of(own, sent, sent, graph.source is not None)
    chex.assert_shape([sender_vector, receiver_vector], sent.shape[1:])
    scoring = Scoring(True, slope, _clip(clip))
    _check(graph, own, sent, bias, mask, dropout, key, self_loops)
    if edge_scores is not None:
        check_rows(graph, edge_scores, "edges", "edge_scores")
        chex.assert_shape(edge_scores, (None, sent.shape[1]))
    is_apart = type(z) is tuple or graph.source is not None
    inputs = (receiver_vector, own if is_apart else None), sender_vector, sent
    options = bias, mask, key, scoring, float(dropout), self_loops
    return _means(_attend(structure(graph), *inputs, *options, edge_scores=edge_scores), sent)


def attend_with_blocks(
    graph: Graph, q: Array, k: Array, v: Array, blocks: Blocks, clip: float
) -> Array:
    """`attend` with self-loops, in which the pairs of `blocks` share the edges' softmax."""
    graph.tiling.whole_graphs(len(graph.graph_mask), "block attention")
    scoring = Scoring(False, q.shape[2] ** -0.5, clip)
    partials = _attend(structure(graph), q, k, v, None, None, None, scoring, 0.0, True, blocks)
    return _means(partials, v)


def _means(partials: Partials, like: Array) -> Array:
    return partials[1][0].astype(like.dtype)


def check_heads_of(q: Array, k: Array, v: Array, is_bipartite: bool = False) -> None:
    alike = q.shape[is_bipartite:] == k.shape[is_bipartite:] and k.shape[:2] == v.shape[:2]
    if not (q.ndim == v.ndim == 3 and alike):
        raise ValueError(
            "attention takes [nodes, heads, width] arrays, in which only the values' width may "
            f"differ, not {q.shape}, {k.shape} and {v.shape}. Call x.reshape(len(x), heads, -1)"
        )


def _clip(clip: float | None) -> float:
    if clip is not None and not clip > 0:
        raise InputError(f"clip must be above 0, not {clip}")
    return inf if clip is None else clip


def _check(
    graph: Graph,
    q: Array,
    v: Array,
    bias: Array | None,
    mask: Array | None,
    rate: float,
    key: Array | None,
    self_loops: bool,
) -> None:
    check_rows(graph.source_rows, v, "nodes", "the array of values")
    check_rows(graph, q, "nodes", "the array of queries")
    check_loops(graph, self_loops)
    check_rows(graph, bias, "edges", "bias")
    check_rows(graph, mask, "edges", "mask")
    if bias is not None and bias.ndim != 1:
        chex.assert_shape(bias, (None, {1, v.shape[1]}))
    if mask is not None:
        chex.assert_rank(mask, 1)
        if jnp.issubdtype(mask.dtype, jnp.floating):
            raise TypeError(f"mask must be boolean, not {mask.dtype}; pass additive terms as bias=")
    check_rate(rate)
    if rate and key is None:
        raise InputError("attention dropout needs a key")


@partial(jax.jit, static_argnames=("scoring", "rate", "self_loops"))
def _attend(
    graph: Graph,
    q: Any,
    k: Array,
    v: Array,
    bias: Array | None,
    mask: Array | None,
    key: Any,
    scoring: Scoring,
    rate: float,
    self_loops: bool,
    blocks: Blocks | None = None,
    edge_scores: Array | None = None,
) -> Partials:
    """If the score is additive, `k` is the vector that makes keys of `v`. `q` is then the vector
    that makes queries, and the rows that it makes them of, or None for `v`.
    """
    dtype = sum_type(*jax.tree.leaves(q), k, v)
    tiling, arrived = graph.tiling.unscaled()
    bias = bias if bias is None or bias.ndim == 2 else bias[:, None]
    for included in mask, arrived:
        if included is not None:
            bias = jnp.where(included[:, None], 0 if bias is None else bias, -inf)

    def keep(ids: Array, stream: int) -> Array | None:
        if not rate:
            return None
        kept = keep_mask(jax.random.fold_in(key, stream), ids, v.shape[1:2], rate)
        return kept.astype(dtype) / (1 - rate)

    def kernel(
        vectors: Array | None, tile: Tile, senders: PyTree, receivers: PyTree, edges: PyTree
    ) -> tuple[Partials, None]:
        keys, values = (
            senders if vectors is None else (_project(senders.astype(dtype), vectors[0]), senders)
        )
        (queries, loop_keep), (bias, edge_keep, blocks, inside) = receivers, edges
        if inside is not None:
            sender, receiver, _ = tile.ends()
            raw = queries[receiver, :, 0] + keys[sender, :, 0]
            # The fused kernel adds this to the plain score, which leaves the one with the term.
            change = scoring.of(raw + inside) - scoring.of(raw)
            bias = change if bias is None else change + bias
        tile = tile.without_loops() if self_loops else tile
        inputs = Inputs(queries, keys, values, bias)
        partials = attention(tile, scoring, inputs, Keep(edge_keep, loop_keep))
        if blocks is not None:
            partials = Softmax().pair(
                partials, block_attention(blocks, scoring, queries, keys, values)
            )
        return partials, None

    senders: PyTree = k, v
    queries = q
    if scoring.additive:
        queries, senders = _project((v if q[1] is None else q[1]).astype(dtype), q[0]), v
    receivers = queries, keep(graph.node_ids, 1)
    edges = bias, keep(graph.edge_ids, 0), blocks, edge_scores
    bound = jax.tree_util.Partial(kernel, k[None] if scoring.additive else None)
    return tiling.over_tiles(bound, Softmax(), senders, receivers, edges)[0]


def _project(x: Array, vectors: Float[Array, "heads width"]) -> Float[Array, "rows heads 1"]:
    """Each head's dot product with its vector. XLA's CPU matmul is far quicker than its reduce."""
    blocks = vectors[..., None] * jnp.eye(len(vectors), dtype=vectors.dtype)[:, None]
    flat = jax.lax.collapse(x, 1), jax.lax.collapse(blocks, 0, 2)
    return jnp.matmul(*flat, precision="highest")[..., None]
