"""Messages and attention that read a row of features on each edge.

Both treat each column or head by itself, so unlike `gather` and `scatter` they run on Sequence too.
Both hold an array of edges × width.
"""

from functools import partial

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from jgraph.errors import InputError
from jgraph.graph import Graph, check_rows
from jgraph.kernels.attention import Inputs, Keep, Partials, Scoring, attention
from jgraph.kernels.operands import sum_type
from jgraph.ops.aggregate import structure
from jgraph.ops.sampled import estimated
from jgraph.sharding.reductions import Add, Softmax
from jgraph.tile import Tile


def sum_rectified(
    graph: Graph,
    x: Float[Array, "nodes width"],
    edges: Float[Array, "edges width"],
    weights: Float[Array, "edges"] | None = None,
) -> Float[Array, "nodes width"]:
    """Sum `weights[e] * relu(x[sender] + edges[e])` at each edge's receiver."""
    _check(graph, x, edges)
    check_rows(graph, weights, "edges", "weights")
    return _sum_rectified(structure(graph), x, edges, weights)


def attend_gated(
    graph: Graph,
    q: Float[Array, "nodes heads width"],
    k: Float[Array, "nodes heads width"],
    v: Float[Array, "nodes heads width"],
    gates: Float[Array, "edges heads width"],
    bias: Float[Array, "edges #heads"] | None,
    clip: float,
) -> Float[Array, "nodes heads width"]:
    """`attend` with self-loops, in which an edge's score is Σ q · gates · k / √width.

    A node's loop has gates of 1.
    """
    _check(graph, q, gates)
    return _attend_gated(structure(graph), q, k, v, gates, bias, clip)


def _check(graph: Graph, nodes: Array, edges: Array) -> None:
    check_rows(graph.source_rows, nodes, "nodes", "x")
    check_rows(graph, edges, "edges", "edges")
    chex.assert_shape(edges, (None, *nodes.shape[1:]))
    if graph.tiling.unscaled()[1] is not None:
        raise InputError("boundary sampling cannot go with edge features")


@jax.jit
def _sum_rectified(graph: Graph, x: Array, edges: Array, weights: Array | None) -> Array:
    dtype = sum_type(x, edges)

    def kernel(tile: Tile, rows: Array, _: None, by_edge: PyTree) -> tuple[Array, None]:
        (senders, receivers, counts), (edges, weights) = tile.ends(), by_edge
        messages = jax.nn.relu(rows.astype(dtype)[senders] + edges)
        messages = messages if weights is None else weights.astype(dtype) * messages
        messages = jnp.where(counts[:, None], messages, 0)
        return jax.ops.segment_sum(messages, receivers, tile.by_receiver.count), None

    by_edge = edges, None if weights is None else weights[:, None]
    total, _ = graph.tiling.over_tiles(kernel, Add(), x, None, by_edge)
    return estimated(graph, total).astype(x.dtype)


@partial(jax.jit, static_argnames="clip")
def _attend_gated(
    graph: Graph, q: Array, k: Array, v: Array, gates: Array, bias: Array | None, clip: float
) -> Array:
    scoring, dtype = Scoring(False, q.shape[2] ** -0.5, clip), sum_type(q, k, v)

    def kernel(tile: Tile, rows: PyTree, queries: Array, by_edge: PyTree) -> tuple[Partials, None]:
        (keys, values), (gates, bias) = rows, by_edge
        senders, receivers, _ = tile.ends()
        products = queries.astype(dtype)[receivers] * keys.astype(dtype)[senders]
        # The fused kernel adds this to the plain score, which leaves the gated one.
        change = scoring.of((products * gates).sum(2)) - scoring.of(products.sum(2))
        inputs = Inputs(queries, keys, values, change if bias is None else change + bias)
        return attention(tile.without_loops(), scoring, inputs, Keep(None, None)), None

    (_, (means, _)), _ = graph.tiling.over_tiles(kernel, Softmax(), (k, v), q, (gates, bias))
    return means.astype(v.dtype)
