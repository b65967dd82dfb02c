"""A learned row for each node of a type that has no features."""

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jgraph.errors import InputError, check_positive
from jgraph.rows import is_traced
from jgraph.sharding.hetero import ShardedHeteroGraph, check_typed


class NodeEmbedding(nnx.Module):
    """A learned row for each node of one type, which stands in for features that it lacks.

    Call it as `embedding(graph)` on a typed graph from `jgraph.shard`. It returns [nodes, width] in
    the layout's order, where y[v] = table[v]. Unlike PyTorch's `Embedding`, it takes no ids, and
    its values start normal with the variance 1/width.

    The table starts on the host. `fit` shards it by row as it does features, with its gradient and
    its optimiser state, and stores and returns it in the nodes' own order.

    Args:
        node_type: the name of the type.
        nodes: the number of nodes of that type.
        width: the number of columns in a row.
        rngs: the random streams for the initial weights.
    """

    def __init__(self, node_type: str, nodes: int, width: int, *, rngs: nnx.Rngs) -> None:
        check_positive(nodes=nodes, width=width)
        key, shape = rngs.params(), (nodes, width)
        if is_traced(key):
            rows = jax.random.normal(key, shape, np.float32)
        else:  # It may be too large for one device.
            generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
            rows = generator.standard_normal(shape, np.float32)  # type: ignore[assignment]
        rows *= width**-0.5
        self.table = nnx.Param(rows, node_type=node_type)

    def __call__(self, graph: ShardedHeteroGraph) -> Float[Array, "rows width"]:
        check_typed(graph)
        return node_rows(graph, self.table)


def node_rows(graph: ShardedHeteroGraph, variable: nnx.Variable) -> Array:
    """A variable that has a `node_type`, in the layout's order, which it may have already.

    Its length tells, since a layout that reorders the nodes also adds a row. For a sample it is
    always in the nodes' own order.
    """
    node_type = variable.get_metadata("node_type")
    nodes, rows = graph[node_type], variable.get_value()
    if nodes.sampled is None and len(rows) == len(nodes.node_ids):
        return jax.numpy.asarray(rows)
    if len(rows) != nodes.num_nodes:
        raise InputError(
            f"the model has rows for {len(rows):,} nodes of the type {node_type}, and the graph "
            f"has {nodes.num_nodes:,}"
        )
    return nodes.put(rows)
