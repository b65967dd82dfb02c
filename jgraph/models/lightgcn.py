"""The recommender of He et al."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from jgraph.data.hetero import Metadata, Relation
from jgraph.errors import check_positive
from jgraph.graph import Graph
from jgraph.layers import Dropout, NodeEmbedding
from jgraph.layers.gcn import gcn_scales, scaled_sum
from jgraph.models.ranker import Ranker
from jgraph.sharding.hetero import ShardedHeteroGraph


class LightGCN(Ranker):
    """LightGCN (He et al., 2020): the mean of learned rows and of their `layers` propagations.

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
        counts = {one.name: one.nodes for one in metadata.node_types}
        self.embeddings = nnx.List(
            NodeEmbedding(name, counts[name], hidden, rngs=rngs) for name in relation[::2]
        )
        self.relations = next(one for one in metadata.relations if one != relation), relation
        self.layers, self.dropout = layers, Dropout(dropout, rngs=rngs)

    def __call__(self, graph: ShardedHeteroGraph) -> list[Array]:
        rows = totals = [embedding(graph) for embedding in self.embeddings]
        for _ in range(self.layers):
            sent = zip(self.relations, reversed(rows), strict=True)
            rows = [self._propagated(graph[relation], x) for relation, x in sent]
            totals = [total + own for total, own in zip(totals, rows, strict=True)]
        return [total / (self.layers + 1) for total in totals]

    def _propagated(self, graph: Graph, x: Array) -> Array:
        kept = None
        if self.dropout.active:
            kept = self.dropout(graph, jnp.ones_like(graph.edge_ids, jnp.float32), on="edges")
        return scaled_sum(graph, x, kept, gcn_scales(graph, None, self_loops=False), False)
