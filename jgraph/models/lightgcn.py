"""The recommender of He et al."""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from jgraph.data.hetero import Metadata, Relation
from jgraph.errors import check_positive
from jgraph.graph import Graph
from jgraph.layers import Dropout, Linear
from jgraph.layers.gcn import gcn_scales, scaled_sum
from jgraph.models.ranker import Ranker, small_table
from jgraph.sharding.hetero import ShardedHeteroGraph

_FEATURE_SCALE = 0.01
"""Many nodes share a feature's weights, which would otherwise outrun their own rows."""


class LightGCN(Ranker):
    """LightGCN (He et al., 2020): the mean of learned rows and of their `layers` propagations.

    A linear map of a type's features, if it has any, is added to its learned rows.

    Args:
        metadata: it has only the `relation` from users to items, and its reverse.
        dropout: the share of messages that is dropped.
    """

    def __init__(
        self,
        metadata: Metadata,
        relation: Relation,
        hidden: int,
        *,
        layers: int = 2,
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ) -> None:
        check_positive(layers=layers, hidden=hidden)
        self.types = relation[::2]
        ends = [one for name in self.types for one in metadata.node_types if one.name == name]
        self.embeddings = nnx.List(small_table(*one[:2], hidden, 0.1, rngs) for one in ends)
        options: dict[str, Any] = {"use_bias": False, "kernel_init": nnx.initializers.zeros}
        self.encoders = nnx.List(
            Linear(one.width, hidden, **options, rngs=rngs) if one.width else None for one in ends
        )
        self.relations = next(one for one in metadata.relations if one != relation), relation
        self.layers, self.dropout = layers, Dropout(dropout, rngs=rngs)

    def __call__(self, graph: ShardedHeteroGraph) -> list[Array]:
        rows = totals = [self._inputs(graph, end) for end in range(2)]
        for _ in range(self.layers):
            sent = zip(self.relations, reversed(rows), strict=True)
            rows = [self._propagated(graph[relation], x) for relation, x in sent]
            totals = [total + own for total, own in zip(totals, rows, strict=True)]
        return [total / (self.layers + 1) for total in totals]

    def _inputs(self, graph: ShardedHeteroGraph, end: int) -> Array:
        nodes, rows, encoder = (
            graph[self.types[end]],
            self.embeddings[end](graph),
            self.encoders[end],
        )
        return rows if encoder is None else rows + _FEATURE_SCALE * encoder(nodes, nodes.nodes)

    def _propagated(self, graph: Graph, x: Array) -> Array:
        kept = None
        if self.dropout.active:
            kept = self.dropout(graph, jnp.ones_like(graph.edge_ids, jnp.float32), on="edges")
        return scaled_sum(graph, x, kept, gcn_scales(graph, None, self_loops=False), False)
