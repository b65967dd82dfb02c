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
    """Applies a layer to each relation, and joins the results that reach one type.

    It maps a dict of each type's rows to another, which lacks the types that receive nothing.

    Args:
        layers: for each relation, a layer that is called as `layer(graph[relation], x)`. Between
            two types, `x` is `(x_src, x_dst)`.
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
