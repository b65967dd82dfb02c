"""Node rows onto edges and back, for edge functions of the user's own."""

from functools import partial
from typing import Literal, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree, Shaped

from jgraph.errors import InputError, check_option
from jgraph.graph import Graph, by_row, check_rows
from jgraph.kernels.operands import sum_type
from jgraph.ops.aggregate import TIES, Reduce, floating, maximum, structure
from jgraph.ops.sampled import estimated, has_edges
from jgraph.sharding.reductions import Add
from jgraph.sharding.shard import AnyGraph, as_graph
from jgraph.tile import Tile

End = Literal["senders", "receivers"]


def gather(
    graph: AnyGraph, x: Shaped[Array, "nodes ..."], end: End = "senders"
) -> Shaped[Array, "edges ..."]:
    """For each edge, the row of `x` at its sender or receiver. Padding gets zeros.

    On the edges 0 → 2 and 1 → 2, x = [1, 10, 100] gives [1, 10] at the senders.
    """
    check_option("end", end, get_args(End))
    graph = as_graph(graph, x)
    graph.tiling.check_whole_rows("gather")
    check_rows(graph.source_rows if end == "senders" else graph, x, "nodes", "x")
    return _gather(structure(graph), x, end)


def scatter(
    graph: AnyGraph,
    values: Float[Array, "edges ..."],
    end: End = "receivers",
    reduce: Reduce = "sum",
) -> Float[Array, "nodes ..."]:
    """Reduce the edges' values at their receivers or senders. A node with none gets zeros.

    On the edges 0 → 2 and 1 → 2, values [1, 10] sum to [0, 0, 11] at the receivers.
    `max` is available at the receivers only.
    """
    check_option("end", end, get_args(End))
    check_option("reduce", reduce, get_args(Reduce))
    if (end, reduce) == ("senders", "max"):
        raise InputError("scatter takes a max at the receivers only; reverse the edges for senders")
    graph = as_graph(graph)
    graph.tiling.check_whole_rows("scatter")
    check_rows(graph, values, "edges", "values")
    return _scatter(structure(graph), floating(values), end, reduce)


@partial(jax.jit, static_argnames="end")
def _gather(graph: Graph, x: Array, end: End) -> Array:
    def kernel(tile: Tile, by_sender: Array, by_receiver: Array, _: None) -> tuple[None, Array]:
        senders, receivers, counts = tile.ends()
        rows, index = (by_sender, senders) if end == "senders" else (by_receiver, receivers)
        if jnp.issubdtype(rows.dtype, jnp.floating):
            rows = rows.astype(sum_type(rows))  # The gradient is a sum.
        picked = rows[index].astype(x.dtype)
        return None, jnp.where(by_row(counts, picked), picked, jnp.zeros((), x.dtype))

    by_sender, by_receiver = (x, None) if end == "senders" else (None, x)
    return graph.tiling.over_tiles(kernel, Add(), by_sender, by_receiver, None)[1]


@partial(jax.jit, static_argnames=("end", "reduce"))
def _scatter(graph: Graph, values: Array, end: End, reduce: Reduce) -> Array:
    wide = values.astype(sum_type(values))
    count = by_row(graph.in_degree if end == "receivers" else graph.source_rows.out_degree, wide)
    if reduce == "max":
        partials, _ = graph.tiling.over_tiles(_peaks, TIES, None, None, wide)
        return maximum(partials, by_row(has_edges(graph), wide)).astype(values.dtype)
    exact = graph.replace(tiling=graph.tiling.exact())
    if end == "receivers":
        total = estimated(graph, exact.tiling.over_tiles(_sums, Add(), None, None, wide)[0])
    else:  # That is the transpose of gathering, exchange included.
        like = jnp.zeros_like(wide, shape=(len(count), *wide.shape[1:]))
        (total,) = jax.vjp(partial(_gather, exact, end=end), like)[1](wide)
    return (total / jnp.maximum(count, 1) if reduce == "mean" else total).astype(values.dtype)


def _sums(tile: Tile, _senders: None, _receivers: None, values: Array) -> tuple[Array, None]:
    _, receivers, counts = tile.ends()
    counted = jnp.where(by_row(counts, values), values, 0)
    return jax.ops.segment_sum(counted, receivers, tile.by_receiver.count), None


def _peaks(tile: Tile, _senders: None, _receivers: None, values: Array) -> tuple[PyTree, None]:
    _, receivers, counts = tile.ends()
    counts, rows = by_row(counts, values), tile.by_receiver.count
    candidates = jnp.where(counts, jax.lax.stop_gradient(values), -jnp.inf)
    peak = jax.ops.segment_max(candidates, receivers, rows)
    wins = counts & (candidates == peak[receivers])
    tied = jax.ops.segment_sum(jnp.where(wins, values, 0), receivers, rows)
    return (peak, (tied, jax.ops.segment_sum(wins.astype(values.dtype), receivers, rows))), None
