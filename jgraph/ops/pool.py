"""One row for each graph of a batch."""

from functools import partial
from typing import Literal, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jgraph.errors import check_option
from jgraph.graph import by_row, check_rows, check_unsampled, check_whole
from jgraph.kernels.operands import sum_type
from jgraph.ops.aggregate import floating
from jgraph.sharding.shard import AnyGraph, as_graph

Pooling = Literal["sum", "mean", "max", "sqrt"]


def pool(
    graph: AnyGraph, x: Float[Array, "nodes ..."], reduce: Pooling = "sum"
) -> Float[Array, "graphs ..."]:
    """The `sum`, `mean` or `max` of each graph's rows, in the caller's order of graphs.

    For graphs of 2 nodes and 1, x = [1, 10, 100] sums to [11, 100]. A graph with no nodes, or one
    that is padding, gets zeros. `sqrt` divides the sum by the root of the number of nodes.
    """
    check_option("reduce", reduce, get_args(Pooling))
    graph = as_graph(graph, x)
    check_whole(graph, "pool")
    check_unsampled(graph, "pool")
    check_rows(graph, x, "nodes", "x")
    return _pool(graph.graph_ids, floating(x), len(graph.graph_mask), reduce)


@partial(jax.jit, static_argnames=("graphs", "reduce"))
def _pool(graph_ids: Array, x: Array, graphs: int, reduce: Pooling) -> Array:
    wide = x.astype(sum_type(x))
    counts = by_row(jax.ops.segment_sum(jnp.ones_like(graph_ids), graph_ids, graphs), x)
    if reduce == "max":
        result = jnp.where(counts > 0, jax.ops.segment_max(wide, graph_ids, graphs), 0)
    else:
        result = jax.ops.segment_sum(wide, graph_ids, graphs)
    if reduce in ("mean", "sqrt"):
        sizes = jnp.maximum(counts, 1).astype(wide.dtype)
        result /= sizes if reduce == "mean" else jnp.sqrt(sizes)
    return result.astype(x.dtype)
