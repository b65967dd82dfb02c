"""Linked and unlinked pairs of one graph's nodes, as batches."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jgraph.data import Dataset
from jgraph.data.transforms.pairs import Pairs
from jgraph.kernels.operands import Factors
from jgraph.kernels.products import product
from jgraph.loaders.base import Batch, Evaluated, Loader
from jgraph.loaders.full_batch import graph_of
from jgraph.loaders.graphs import tokenized_for
from jgraph.sharding import Layout
from jgraph.tile import host_tile


class LinkLoader(Loader):
    """A pair's logit is the dot product of its ends' rows, and its label whether they are linked.

    A batch's `ids` are its pairs as a sparse matrix, so scoring them takes no pairs × width array.

    Args:
        dataset: the graph of the training pairs, along which alone messages pass.
        negatives: the unlinked pairs that an epoch draws for each linked one.
    """

    is_full_batch = True

    def __init__(self, dataset: Dataset, pairs: Pairs, negatives: int) -> None:
        super().__init__(dataset)
        self._pairs, self._negatives = pairs, negatives

    def setup(self, model: nnx.Module, layout: Layout, seed: int) -> None:
        super().setup(model, layout, seed)
        self._graph = graph_of(tokenized_for(model, self.dataset, with_paths=True), layout)
        self._evaluated: list[Evaluated] = []
        linked, unlinked = self._pairs.linked, self._pairs.unlinked
        if splits := [split for split in unlinked if len(unlinked[split])]:
            keys = [[kind[split] for split in splits] for kind in (linked, unlinked)]
            batch, order = self._batch(np.concatenate(keys[0]), np.concatenate(keys[1]))
            owners = np.repeat(splits * 2, [len(own) for own in keys[0] + keys[1]])[order]
            masks = jax.device_put({split: owners == split for split in splits})
            pairs = jax.device_put(batch._replace(graph=None))  # type: ignore[arg-type]
            self._evaluated = [(pairs._replace(graph=self._graph), masks)]

    def epoch(self, epoch: int) -> Iterable[Batch]:
        linked, rng = self._pairs.linked["train"], np.random.default_rng([self.seed, epoch])
        yield self._batch(linked, self._pairs.negatives(self._negatives * len(linked), rng))[0]

    def evaluation(self) -> Iterable[Evaluated]:
        return self._evaluated

    def forward(self, model: Any, batch: Batch) -> Float[Array, "pairs"]:
        graph = batch.graph
        rows = graph.get(model(graph))[graph.num_nodes - self._pairs.nodes :]  # No global token.
        return product(batch.ids, Factors(None, rows, rows), "edges")[:, 0]

    def _batch(self, linked: np.ndarray, unlinked: np.ndarray) -> tuple[Batch, np.ndarray]:
        """And for each of its rows, the place of its pair among those given."""
        senders, receivers = self._pairs.ends(np.append(linked, unlinked))
        shape, no_loops = (self._pairs.nodes,) * 2, np.zeros(len(senders), bool)
        tile, order = host_tile(senders, receivers, no_loops, shape, len(senders))
        return Batch(self._graph, order < len(linked), ~no_loops, tile), order
