"""Training a recommender on all pairs of a user and an item at once."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from jgraph.data import HeteroDataset
from jgraph.data.hetero import Relation
from jgraph.loaders.base import Batch, Loader
from jgraph.models.ranker import Ranker
from jgraph.ops.aggregate import aggregate
from jgraph.sharding import Layout
from jgraph.sharding.hetero import ShardedHeteroGraph
from jgraph.sharding.shard import shard


class ItemLoader(Loader):
    """The loss is the squared error of all scores, which are to be 1 for a link and else 0.

    The sum of all squared scores is the dot product of two Gram matrices (Rendle et al., 2022), so
    every item is a negative for every user, and yet no pair is listed. A user's weight is
    1/√links, so that those with many do not drown the others.

    Args:
        dataset: the graph of the training links.
        relation: that from users to items.
        regularization: the weight of each squared parameter, beside that of a usual link's error.
    """

    def __init__(self, dataset: HeteroDataset, relation: Relation, regularization: float) -> None:
        super().__init__(dataset)
        self._typed, self._relation, self._regularization = dataset.graph, relation, regularization

    def __len__(self) -> int:
        return 1

    def setup(self, model: nnx.Module, layout: Layout, seed: int) -> None:
        super().setup(model, layout, seed)
        self.graph = shard(self._typed, layout)

    def epoch(self, epoch: int) -> Iterable[Batch]:
        graph: Any = self.graph
        return [Batch(graph, None, None)]

    def loss(self, model: Ranker, batch: Batch) -> Array:
        graph: Any = batch.graph
        linking = graph[self._relation]
        users, items = (rows.astype(jnp.float32) for rows in model(graph))
        degrees = linking.source.out_degree.astype(jnp.float32)
        usual = jnp.mean(degrees, where=degrees > 0)
        weights = jnp.where(degrees > 0, jnp.sqrt(usual / jnp.maximum(degrees, 1)), 0)
        weighted, items = users * weights[:, None], items * linking.node_mask[:, None]
        squares = jnp.sum((weighted.T @ users) * (items.T @ items))
        linked = jnp.sum(aggregate(linking, weighted) * items)
        penalty = sum(jnp.square(one).sum() for one in jax.tree.leaves(nnx.state(model, nnx.Param)))
        return 1 + (squares - 2 * linked + self._regularization * penalty) / (weights @ degrees)

    def _typed_graph(self) -> ShardedHeteroGraph:
        return self.graph
