"""Training on the linked and unlinked pairs of one graph's nodes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jgraph.data import Dataset
from jgraph.data.collate import in_batches
from jgraph.data.transforms.neighbourhoods import Neighbourhoods
from jgraph.data.transforms.pairs import Pairs
from jgraph.kernels.operands import Factors
from jgraph.kernels.products import product
from jgraph.loaders.base import Batch, Loader
from jgraph.loaders.pairs import PairBatches, pair_logits
from jgraph.sharding import Layout
from jgraph.tile import host_tile


class LinkLoader(Loader):
    """Batches of the training links, each with fresh unlinked pairs. A label says which a pair is.

    Args:
        dataset: the graph of the training links, along which alone messages pass.
        negatives: the unlinked pairs that are drawn for each linked one.
        batch_size: the linked pairs of a step.
        neighbourhoods: as `PairBatches` takes them, and so is `fanout`.
    """

    def __init__(
        self,
        dataset: Dataset,
        pairs: Pairs,
        negatives: int,
        batch_size: int,
        neighbourhoods: Neighbourhoods | None = None,
        fanout: Sequence[int] = (),
    ) -> None:
        super().__init__(dataset)
        self._pairs, self._negatives = pairs, negatives
        self._batch_size = min(batch_size, len(pairs.linked["train"]))
        self.neighbourhoods, self._fanout = neighbourhoods, fanout

    def __len__(self) -> int:
        return -(-len(self._pairs.linked["train"]) // self._batch_size)

    def setup(self, model: nnx.Module, layout: Layout, seed: int) -> None:
        super().setup(model, layout, seed)
        size = self._batch_size * (1 + self._negatives)
        self.batches = PairBatches(
            self.dataset, self.neighbourhoods, model, layout, size, self._fanout, seed
        )

    def epoch(self, epoch: int) -> Iterable[Batch]:
        return self._epoch_from(epoch, 0) or ()

    def forward(self, model: Any, batch: Batch) -> Float[Array, "pairs"]:
        return pair_logits(model, model(batch.graph), batch.ids)

    def _epoch_from(self, epoch: int, step: int) -> Iterable[Batch] | None:
        def drawn(step: int, linked: np.ndarray) -> tuple[np.ndarray, int]:
            rng = np.random.default_rng([self.seed, epoch, step + 1])
            unlinked = self._pairs.negatives(self._negatives * len(linked), rng)
            return self._pairs.ends(np.append(linked, unlinked)), len(linked)

        order = np.random.default_rng([self.seed, epoch]).permutation(self._pairs.linked["train"])
        remaining = list(enumerate(in_batches(order, self._batch_size)))[step:]
        return self.batches.of((drawn(*one) for one in remaining), epoch, step)


class WholeLinkLoader(LinkLoader):
    """All pairs in one step, for a dot product.

    A batch's `ids` are its pairs as a sparse matrix, so scoring them takes no pairs × width array.
    """

    def __init__(self, dataset: Dataset, pairs: Pairs, negatives: int) -> None:
        super().__init__(dataset, pairs, negatives, len(pairs.linked["train"]))

    def epoch(self, epoch: int) -> Iterable[Batch]:
        linked, rng = self._pairs.linked["train"], np.random.default_rng([self.seed, epoch])
        unlinked = self._pairs.negatives(self._negatives * len(linked), rng)
        senders, receivers = self._pairs.ends(np.append(linked, unlinked))
        shape, no_loops = (self._pairs.nodes,) * 2, np.zeros(len(senders), bool)
        tile, order = host_tile(senders, receivers, no_loops, shape, len(senders))
        yield Batch(self.batches.graph, order < len(linked), ~no_loops, tile)

    def forward(self, model: Any, batch: Batch) -> Float[Array, "pairs"]:
        graph = batch.graph
        rows = graph.get(model(graph))[graph.num_nodes - self._pairs.nodes :]  # No global token.
        return product(batch.ids, Factors(None, rows, rows), "edges")[:, 0]

    def _epoch_from(self, epoch: int, step: int) -> None:
        return None
