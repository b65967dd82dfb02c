"""Any layer, on each relation of a typed graph."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from jgraph.data.hetero import Relation
from jgraph.errors import check_option
from jgraph.sharding.hetero import ShardedHeteroGraph, check_typed

Joining = Literal["sum", "mean", "max"]


class HeteroConv(nnx.Module):
    """Apply a layer to each relation of a typed graph, like PyG's `HeteroConv`.

    The results of all relations r that end at a type t are joined:

        y[t] = reduce(layers[r](graph[r], x) for those r)

    Call it as `layer(graph, x)` on a typed graph from `jgraph.shard`, where `x` is a dict from each
    node type to [nodes, its width]. It returns a dict of [nodes, the layers' output width], which
    lacks the types that receive nothing. Unlike PyG's class, it cannot concatenate the results or
    take their minimum.

    Args:
        layers: a dict from each relation `(source, name, target)` to its layer. Between two types,
            that layer gets `(x_src, x_dst)`. Layers with one target must have one output width.
        reduce: how the results of several relations are joined: `sum`, `mean` or `max`.
    """

    def __init__(self, layers: Mapping[Relation, nnx.Module], reduce: Joining = "sum") -> None:
        check_option("reduce", reduce, get_args(Joining))
        self.relations = tuple(layers)
        self.layers: nnx.List[Any] = nnx.List(layers.values())
        self.reduce = reduce

    def __call__(
        self,
        graph: ShardedHeteroGraph,
        x: Mapping[str, Array],
        **by_relation: Mapping[Relation, Any],
    ) -> dict[str, Array]:
        """Each further argument, such as `weights` or `edges`, is a dict by relation."""
        check_typed(graph)
        arriving: dict[str, list[Array]] = {}
        for relation, layer in zip(self.relations, self.layers, strict=True):
            source, _, target = relation
            rows = x[source] if source == target else (x[source], x[target])
            options = {name: own[relation] for name, own in by_relation.items() if relation in own}
            arriving.setdefault(target, []).append(layer(graph[relation], rows, **options))
        return {name: self._joined(each) for name, each in arriving.items()}

    def _joined(self, each: list[Array]) -> Array:
        if self.reduce == "max":
            return jnp.stack(each).max(0)
        total = sum(each[1:], each[0])
        return total / len(each) if self.reduce == "mean" else total
