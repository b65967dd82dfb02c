"""Variables that have a row for each node of a type, such as a `NodeEmbedding`'s table.

In a step they are sharded like features, as is the optimiser's state for them. Everywhere else,
and so in checkpoints, they are NumPy arrays in the nodes' own order.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, Sharding
from jaxtyping import PyTree

from jgraph.distributed.arrays import to_devices, to_host
from jgraph.graph import Graph
from jgraph.rows import rows_for
from jgraph.sharding.layout import rows_of


class NodeVariables:
    """`nodes` has the type's graph under the name of each such variable."""

    def __init__(self, nodes: Mapping[str, Graph]) -> None:
        self._nodes = nodes

    def __contains__(self, name: str) -> bool:
        return name in self._nodes

    def laid_out(self, tree: PyTree) -> PyTree:
        def one(leaf: Any, nodes: Graph, axis: int) -> Any:
            if leaf.shape[axis] != nodes.num_nodes:
                return leaf
            rows = np.asarray(leaf).swapaxes(0, axis)
            if isinstance(nodes.node_ids, jax.ShapeDtypeStruct):  # The planner needs only a shape.
                return np.zeros(nodes.node_ids.shape + rows.shape[1:], rows.dtype)
            if axis == 0:
                return nodes.put(rows)
            rows = rows_for(to_host(nodes.node_ids), rows).swapaxes(0, axis)
            return to_devices(rows, _sharding(nodes, axis))

        return self._changed(one, tree)

    def in_order(self, tree: PyTree) -> PyTree:
        """All processes call it together."""

        def one(leaf: Any, nodes: Graph, axis: int) -> Any:
            if leaf.shape[axis] != len(nodes.node_ids):
                return leaf
            return to_host(leaf).take(rows_of(to_host(nodes.node_ids), nodes.num_nodes), axis)

        return self._changed(one, tree)

    def shardings(self, tree: PyTree, everywhere: Sharding) -> PyTree:
        """For a tree that is laid out."""

        def one(leaf: Any, nodes: Graph, axis: int) -> Any:
            is_by_node = leaf.shape[axis] == len(nodes.node_ids)
            return (_sharding(nodes, axis) if is_by_node else None) or everywhere

        found = self._changed(one, tree)
        return jax.tree.map(lambda own: own if isinstance(own, Sharding) else everywhere, found)

    def _changed(self, change: Callable[[Any, Graph, int], Any], tree: PyTree) -> PyTree:
        """An optimiser keeps a parameter's state under its name, and may stack or factor it."""

        def visit(path: Any, leaf: Any) -> Any:
            names = (getattr(key, "key", "") for key in path)
            nodes = next((self._nodes[name] for name in names if name in self._nodes), None)
            if nodes is None or leaf.shape in ((), (1,)):  # A count, or a placeholder.
                return leaf
            return change(leaf, nodes, max(leaf.ndim - 2, 0))

        return jax.tree.map_with_path(visit, tree)


def _sharding(nodes: Graph, axis: int) -> NamedSharding | None:
    by_row = nodes.tiling.node_sharding
    return by_row and NamedSharding(by_row.mesh, PartitionSpec(*[None] * axis, *by_row.spec))
