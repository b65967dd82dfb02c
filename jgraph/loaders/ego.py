"""Subgraphs of several graphs, mixed into padded samples on a layout."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx

from jgraph.data import Dataset
from jgraph.data.collate import in_batches, starts
from jgraph.loaders.base import Batch, Loader
from jgraph.loaders.padding import SAMPLE, PaddingBudgets
from jgraph.loaders.prefetch import prefetched
from jgraph.models.augmentation import Sample
from jgraph.sampling.subgraphs import Subgraphs
from jgraph.sharding import Layout
from jgraph.sharding.layout import Edges, PaddingBudget
from jgraph.sharding.shard import place
from jgraph.tile import pad_to

_AHEAD_BATCHES, _AHEAD_BYTES = 15, 2**29

Part = tuple[np.ndarray, Subgraphs]
"""A graph's features, and its subgraphs."""


class EgoGraphLoader(Loader):
    """Batches of `size`. Each epoch takes `counts` subgraphs of each part, cycling if need be.

    `sample_of` gives a batch's `Sample`, and its `ids` number the subgraphs on from part to part.
    Without a `size`, the one part is a whole graph and the only batch.

    Args:
        dataset: names the data.
        make_parts: samples the subgraphs, once the loader is set up.
    """

    def __init__(
        self,
        dataset: Dataset,
        make_parts: Callable[[], Sequence[Part]],
        counts: Sequence[int],
        size: int | None,
    ) -> None:
        super().__init__(dataset)
        self._make_parts, self._counts = make_parts, counts
        self._is_whole, self._size = size is None, min(size or 1, sum(counts))

    def setup(self, model: nnx.Module, layout: Layout, seed: int) -> None:
        super().setup(model, layout, seed)
        self._parts = parts = self._make_parts()
        if self._is_whole:
            first = np.zeros(1, np.int32)
            self._whole = _batch(lay_out(parts, [first], layout, None), first)
            return
        self._first = starts(np.array([len(subgraphs.roots) for _, subgraphs in parts]))
        n_node = np.concatenate([subgraphs.n_node for _, subgraphs in parts])
        n_edge = np.concatenate([subgraphs.n_edge for _, subgraphs in parts])
        sample: list[np.ndarray] = []
        for epoch in range(SAMPLE):
            sample += self._shuffled(epoch)[: SAMPLE - len(sample)]
            if len(sample) == SAMPLE:
                break
        self._budgets = PaddingBudgets(n_node, n_edge, self._size, layout, sample, repeats=True)
        batch_bytes = self._size * n_node.mean() * parts[0][0][:1].nbytes
        self._ahead = int(np.clip(_AHEAD_BYTES // batch_bytes, 2, _AHEAD_BATCHES))

    def epoch(self, epoch: int) -> Iterable[Batch]:
        if self._is_whole:
            return [self._whole]
        return prefetched(self._make, self._shuffled(epoch), self._ahead)

    def _shuffled(self, epoch: int) -> list[np.ndarray]:
        rng = np.random.default_rng([self.seed, epoch])
        chosen = [
            first + np.resize(rng.permutation(len(subgraphs.roots)), count)
            for (_, subgraphs), first, count in zip(
                self._parts, self._first, self._counts, strict=True
            )
        ]
        return [*map(np.sort, in_batches(rng.permutation(np.concatenate(chosen)), self._size))]

    def _make(self, members: np.ndarray) -> Batch:
        sources = np.searchsorted(self._first, members, "right") - 1
        chosen = [members[sources == index] - first for index, first in enumerate(self._first)]
        budget, _ = self._budgets.budget(members)
        sample = lay_out(self._parts, chosen, self.layout, budget)
        return _batch(sample, pad_to(members.astype(np.int32), self._size, -1))


def _batch(sample: Sample, ids: np.ndarray) -> Batch:
    return Batch(sample.graph, sample[1:], None, ids)


def sample_of(batch: Batch) -> Sample:
    return Sample(batch.graph, *batch.labels)


def lay_out(
    parts: Sequence[Part],
    chosen: Sequence[np.ndarray],
    layout: Layout,
    budget: PaddingBudget | None,
) -> Sample:
    """The `chosen` subgraphs of each part. Without `budget` it is one whole graph, all roots."""
    pieces: list[Any] = []
    first = 0
    for source, ((features, subgraphs), members) in enumerate(zip(parts, chosen, strict=True)):
        if len(members):
            batch = subgraphs.take(members)
            (ids, is_root), sources = batch.nodes, np.full(len(members), source, np.int32)
            ends = batch.senders + first, batch.receivers + first
            by_graph = batch.n_node, batch.n_edge, sources
            pieces.append(((features[ids], is_root), batch.edges, ends, by_graph))
            first += len(ids)
    nodes, is_given, ends, (n_node, n_edge, sources) = jax.tree.map(
        lambda *arrays: np.concatenate(arrays) if len(arrays) > 1 else arrays[0], *pieces
    )
    graph = place(Edges(ends[0], ends[1], first, n_node, budget), layout)
    owners = np.repeat(np.arange(len(n_node), dtype=np.int32), n_edge)
    x, is_root = (graph.put(pad_to(one, graph.num_nodes)) for one in nodes)
    is_given, owners = (graph.put_edges(pad_to(one, graph.num_edges)) for one in (is_given, owners))
    padded: Any = pad_to(sources, len(graph.graph_mask))
    return Sample(
        graph.replace(nodes=x), None if budget is None else is_root, is_given, owners, padded
    )
