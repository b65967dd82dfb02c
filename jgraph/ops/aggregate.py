"""Sums, means and maxima over each node's in-edges."""

from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from jgraph.errors import InputError, check_option
from jgraph.graph import Graph, check_loops, check_rows
from jgraph.kernels import propagation
from jgraph.kernels.opaque import with_slope_of
from jgraph.kernels.operands import Factors, Gate, sum_type
from jgraph.kernels.products import peaks, product
from jgraph.kernels.propagation import Scales
from jgraph.ops.sampled import estimated, has_edges, receiver_rows
from jgraph.sharding.layouts.single import SingleTiling
from jgraph.sharding.reductions import Add, Rescale
from jgraph.sharding.shard import AnyGraph, as_graph
from jgraph.tile import Tile

Reduce = Literal["sum", "mean", "max"]

# For a maximum, only the partials that reach the joint peak keep their sums.
TIES = Rescale(lambda own, joint: (own == joint).astype(own.dtype))


def aggregate(
    graph: AnyGraph,
    x: Float[Array, "nodes ..."],
    weights: Float[Array, "edges"] | Float[Array, "edges heads"] | None = None,
    reduce: Reduce = "sum",
    *,
    self_loops: bool = False,
) -> Float[Array, "nodes ..."]:
    """Reduce the messages `weights[e] * x[sender]` at each edge's receiver.

    On the edges 0 → 2 and 1 → 2, x = [1, 10, 100] sums to [0, 0, 11]. A node with no in-edge gets
    zeros. A mean divides by the number of edges, not by their weight. Messages that tie for a
    maximum share its gradient equally. Sums are taken in float32, and come back in x's type.

    Args:
        graph: a `Graph`, or a bare GraphsTuple on one device.
        x: a row for each node, laid out by `graph.put`. In a bipartite graph those are the
            senders, and the result has a row for each receiver.
        weights: a number for each edge, laid out by `graph.put_edges`. For a sum or a mean of
            [nodes, heads, width], it may be one for each edge and head.
        reduce: `sum`, `mean` or `max`.
        self_loops: give each node exactly one loop of weight 1, in place of any that it has.
    """
    check_option("reduce", reduce, get_args(Reduce))
    graph = as_graph(graph, x)
    check_rows(graph.source_rows, x, "nodes", "x")
    check_loops(graph, self_loops)
    if weights is not None:
        check_rows(graph, weights, "edges", "weights")
        by_head = jnp.ndim(x) == 3 and jnp.shape(weights)[1:] == jnp.shape(x)[1:2]
        if jnp.ndim(weights) != 1 and not (by_head and reduce != "max"):
            raise ValueError(
                f"weights must be [edges], not {jnp.shape(weights)}, or [edges, heads] for a sum "
                "or a mean of [nodes, heads, width]. For a row on each edge, call "
                "jgraph.scatter(graph, weights * jgraph.gather(graph, x))"
            )
    return _aggregate(structure(graph), floating(x), weights, reduce, self_loops)


def structure(graph: Graph) -> Graph:
    """The graph without its features, which a jitted operation need not be specialised to."""
    source = graph.source and structure(graph.source)
    sampled = graph.sampled and replace(graph.sampled, blocks=())
    return graph.replace(nodes=None, edges=None, globals=None, source=source, sampled=sampled)


def floating(x: Any) -> Array:
    x = jnp.asarray(x)
    if jnp.issubdtype(x.dtype, jnp.complexfloating):
        raise TypeError(
            f"expected real values, not {x.dtype}; call jnp.stack([x.real, x.imag], -1)"
        )
    return x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(jnp.float32)


def is_one_pass(graph: Graph, x: Array, self_loops: bool) -> bool:
    """Whether a sum without weights, its scales and its loops are one kernel, with no merge."""
    if self_loops and graph.sampled is not None:  # A loop does not take the sample's gain.
        return False
    return isinstance(graph.tiling, SingleTiling) and propagation.is_available(x)


def in_one_pass(graph: Graph, x: Array, scales: Scales, self_loops: bool) -> Array:
    assert isinstance(graph.tiling, SingleTiling)
    tile = graph.tiling.tile.without_loops() if self_loops else graph.tiling.tile
    if graph.sampled is not None:
        shares = 1 if scales.receiver is None else scales.receiver
        scales = scales._replace(receiver=graph.sampled.gain * shares)
    return propagation.propagate(tile, scales, x.reshape(len(x), -1)).reshape(-1, *x.shape[1:])


@partial(jax.jit, static_argnames=("reduce", "self_loops"))
def _aggregate(
    graph: Graph, x: Array, weights: Array | None, reduce: Reduce, self_loops: bool
) -> Array:
    count = (graph.in_degree + (1 - graph.loop_count if self_loops else 0))[:, None]
    if weights is None and reduce != "max" and is_one_pass(graph, x, self_loops):
        shares = 1 / jnp.maximum(count[:, 0], 1).astype(jnp.float32) if reduce == "mean" else None
        return in_one_pass(graph, x, Scales(None, shares), self_loops)
    if weights is not None and weights.ndim == 2:
        total = _sum_by_head(graph, x, weights, self_loops)
        total = total / jnp.maximum(count, 1)[..., None] if reduce == "mean" else total
        return total.astype(x.dtype)
    rows = x.reshape(len(x), prod(x.shape[1:]))
    own = receiver_rows(graph, rows).astype(sum_type(rows))
    weights = None if weights is None else weights.astype(own.dtype)[:, None]

    def kernel(tile: Tile, senders: Array, _: None, weights: Array | None) -> tuple[PyTree, None]:
        tile = tile.without_loops() if self_loops else tile
        if reduce != "max":
            return product(tile, Factors(weights, senders), "receivers"), None
        gate = Gate(weights, senders, peaks(tile, weights, senders))
        tied = product(tile, Factors(weights, senders), "receivers", gate=gate)
        ties = product(tile, Factors(None, jnp.ones_like(senders)), "receivers", gate=gate)
        return (gate.peaks, (tied, ties)), None

    if reduce == "max":
        if graph.tiling.unscaled()[1] is not None:
            raise InputError("boundary sampling estimates sums and attention, but not a max")
        partials, _ = graph.tiling.over_tiles(kernel, TIES, rows, None, weights)
        if self_loops:
            partials = TIES.pair(partials, (own, (own, jnp.ones_like(own))))
        result = maximum(partials, has_edges(graph)[:, None] | self_loops)
    else:
        result = estimated(graph, graph.tiling.over_tiles(kernel, Add(), rows, None, weights)[0])
        if self_loops:
            result += own
        if reduce == "mean":
            result *= 1 / jnp.maximum(count, 1).astype(own.dtype)
    return result.astype(x.dtype).reshape(len(result), *x.shape[1:])


@jax.jit
def aggregate_to_heads(
    graph: Graph, x: Float[Array, "nodes width"], weights: Float[Array, "edges heads"]
) -> Float[Array, "nodes heads width"]:
    """A weighted sum of the same rows for each head. They travel between devices only once."""
    return _sum_by_head(graph, x[:, None], weights, False).astype(x.dtype)


def _sum_by_head(graph: Graph, x: Array, weights: Array, self_loops: bool) -> Array:
    def kernel(tile: Tile, senders: Array, _: None, weights: Array) -> tuple[Array, None]:
        tile, heads = tile.without_loops() if self_loops else tile, weights.shape[1]
        senders = jnp.broadcast_to(senders, (len(senders), heads, senders.shape[2]))
        sums = product(
            tile, Factors(weights, jax.lax.collapse(senders, 1)), "receivers", heads=heads
        )
        return sums.reshape(len(sums), *senders.shape[1:]), None

    total, _ = graph.tiling.over_tiles(kernel, Add(), x, None, weights.astype(sum_type(x)))
    total = estimated(graph, total)
    return total + receiver_rows(graph, x) if self_loops else total


def maximum(partials: PyTree, has_edges: Array) -> Array:
    """Finish (peak, (sum of the tied messages, their number)): exactly the peak, with a slope."""
    peak, (tied, ties) = partials
    return jnp.where(has_edges, with_slope_of(tied / jnp.maximum(ties, 1), peak), 0)
