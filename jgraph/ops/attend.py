"""Softmax attention over each node's in-edges."""

from functools import partial
from math import inf
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from jgraph.errors import InputError, check_positive
from jgraph.graph import Graph, check_rows
from jgraph.kernels.attention import Inputs, Keep, Partials, Scoring, attention
from jgraph.kernels.dense import block_attention
from jgraph.kernels.operands import sum_type
from jgraph.ops.aggregate import floating, structure
from jgraph.ops.dropout import check_rate, keep_mask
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
        q: the queries, laid out by `graph.put`, as are the keys `k` and the values `v`.
        bias: added to each edge's score, after clipping. Laid out by `graph.put_edges`.
        mask: False for the edges to leave out.
        clip: scores are clipped to ±`clip`.
        dropout: the share of the weights that is dropped after the softmax. It needs a `key`.
        self_loops: give each node exactly one loop in place of any that it has. That loop has no
            bias and is never masked.
    """
    graph, q, k, v = as_graph(graph, v), floating(q), floating(k), floating(v)
    check_heads_of(q, k, v)
    check_positive(key_width=q.shape[2])
    scoring = Scoring(False, q.shape[2] ** -0.5, _clip(clip))
    _check(graph, v, bias, mask, dropout, key)
    return _attend(structure(graph), q, k, v, bias, mask, key, scoring, float(dropout), self_loops)


def attend_additive(
    graph: AnyGraph,
    z: Float[Array, "nodes heads width"],
    sender_vector: Float[Array, "heads width"],
    receiver_vector: Float[Array, "heads width"],
    bias: Float[Array, "edges"] | Float[Array, "edges heads"] | None = None,
    *,
    slope: float = 0.2,
    mask: Bool[Array, "edges"] | None = None,
    clip: float | None = None,
    dropout: float = 0.0,
    key: PRNGKeyArray | None = None,
    self_loops: bool = False,
) -> Float[Array, "nodes heads width"]:
    """GAT's attention: average the senders' `z` under the softmax of an additive score.

    The score is LeakyReLU(sender_vector · z[sender] + receiver_vector · z[receiver]), with `slope`
    below zero. Only `z` is sent between devices. The other arguments are those of `attend`.
    """
    graph, z = as_graph(graph, z), floating(z)
    check_heads_of(z, z, z)
    chex.assert_shape([sender_vector, receiver_vector], z.shape[1:])
    scoring = Scoring(True, slope, _clip(clip))
    _check(graph, z, bias, mask, dropout, key)
    vectors = receiver_vector, sender_vector
    return _attend(
        structure(graph), *vectors, z, bias, mask, key, scoring, float(dropout), self_loops
    )


def attend_with_blocks(
    graph: Graph, q: Array, k: Array, v: Array, blocks: Blocks, clip: float
) -> Array:
    """`attend` with self-loops, in which the pairs of `blocks` share the edges' softmax."""
    graph.tiling.whole_graphs(len(graph.graph_mask), "block attention")
    scoring = Scoring(False, q.shape[2] ** -0.5, clip)
    return _attend(structure(graph), q, k, v, None, None, None, scoring, 0.0, True, blocks)


def check_heads_of(q: Array, k: Array, v: Array) -> None:
    if not (q.ndim == v.ndim == 3 and q.shape == k.shape and q.shape[:2] == v.shape[:2]):
        raise ValueError(
            "attention takes [nodes, heads, width] arrays, in which only the values' width may "
            f"differ, not {q.shape}, {k.shape} and {v.shape}. Call x.reshape(len(x), heads, -1)"
        )


def _clip(clip: float | None) -> float:
    if clip is not None and not clip > 0:
        raise InputError(f"clip must be above 0, not {clip}")
    return inf if clip is None else clip


def _check(
    graph: Graph, v: Array, bias: Array | None, mask: Array | None, rate: float, key: Array | None
) -> None:
    check_rows(graph, v, "nodes", "the array of values")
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
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None,
    mask: Array | None,
    key: Any,
    scoring: Scoring,
    rate: float,
    self_loops: bool,
    blocks: Blocks | None = None,
) -> Array:
    """If the score is additive, `q` and `k` are the vectors that make queries and keys of `v`."""
    dtype = sum_type(q, k, v)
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
        (queries, loop_keep), (bias, edge_keep, blocks) = receivers, edges
        tile = tile.without_loops() if self_loops else tile
        inputs = Inputs(queries, keys, values, bias)
        partials = attention(tile, scoring, inputs, Keep(edge_keep, loop_keep))
        if blocks is not None:
            partials = Softmax().pair(
                partials, block_attention(blocks, scoring, queries, keys, values)
            )
        return partials, None

    queries, senders = (_project(v.astype(dtype), q), v) if scoring.additive else (q, (k, v))
    receivers, edges = (queries, keep(graph.node_ids, 1)), (bias, keep(graph.edge_ids, 0), blocks)
    bound = jax.tree_util.Partial(kernel, k[None] if scoring.additive else None)
    (_, (means, _)), _ = tiling.over_tiles(bound, Softmax(), senders, receivers, edges)
    return means.astype(v.dtype)


def _project(x: Array, vectors: Float[Array, "heads width"]) -> Float[Array, "rows heads 1"]:
    """Each head's dot product with its vector. XLA's CPU matmul is far quicker than its reduce."""
    blocks = vectors[..., None] * jnp.eye(len(vectors), dtype=vectors.dtype)[:, None]
    flat = jax.lax.collapse(x, 1), jax.lax.collapse(blocks, 0, 2)
    return jnp.matmul(*flat, precision="highest")[..., None]
