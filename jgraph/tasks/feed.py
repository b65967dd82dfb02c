"""Subgraphs of several graphs, mixed into padded samples on a layout."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jgraph.data.collate import in_batches, starts
from jgraph.models.augmentation import Sample
from jgraph.sampling.subgraphs import Subgraphs
from jgraph.sharding import Layout
from jgraph.sharding.layout import Edges, PaddingBudget
from jgraph.sharding.shard import place
from jgraph.tile import pad_to
from jgraph.training.buckets import SAMPLE, Buckets
from jgraph.training.prefetch import prefetched

_AHEAD_BATCHES, _AHEAD_BYTES = 15, 2**29

Part = tuple[np.ndarray, Subgraphs]
"""A graph's features, and its subgraphs."""


class Feed:
    """Batches of `size`. Each epoch takes `counts` subgraphs of each part, cycling if need be."""

    def __init__(
        self, parts: Sequence[Part], counts: Sequence[int], size: int, layout: Layout, seed: int
    ) -> None:
        self._parts, self._counts, self._layout, self._seed = parts, counts, layout, seed
        self._size = min(size, sum(counts))
        self._first = starts(np.array([len(subgraphs.roots) for _, subgraphs in parts]))
        n_node = np.concatenate([subgraphs.n_node for _, subgraphs in parts])
        n_edge = np.concatenate([subgraphs.n_edge for _, subgraphs in parts])
        sample: list[np.ndarray] = []
        for epoch in range(SAMPLE):
            sample += self.epoch(epoch)[: SAMPLE - len(sample)]
            if len(sample) == SAMPLE:
                break
        self._buckets = Buckets(n_node, n_edge, self._size, layout, sample, repeats=True)
        batch_bytes = self._size * n_node.mean() * parts[0][0][0].nbytes
        self._ahead = int(np.clip(_AHEAD_BYTES // batch_bytes, 2, _AHEAD_BATCHES))

    def epoch(self, epoch: int) -> list[np.ndarray]:
        """Batches of subgraphs, which are numbered on from part to part."""
        rng = np.random.default_rng([self._seed, epoch])
        chosen = [
            first + np.resize(rng.permutation(len(subgraphs.roots)), count)
            for (_, subgraphs), first, count in zip(
                self._parts, self._first, self._counts, strict=True
            )
        ]
        return [*map(np.sort, in_batches(rng.permutation(np.concatenate(chosen)), self._size))]

    def sources(self, members: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._first, members, "right") - 1

    def samples(self, epoch: int) -> Iterator[tuple[np.ndarray, Sample]]:
        """Each batch with its members, laid out in the background."""
        return prefetched(self._make, self.epoch(epoch), self._ahead)

    def _make(self, members: np.ndarray) -> tuple[np.ndarray, Sample]:
        sources = self.sources(members)
        chosen = [members[sources == index] - first for index, first in enumerate(self._first)]
        budget, _ = self._buckets.budget(members)
        return members, lay_out(self._parts, chosen, self._layout, budget)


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
            batch: Any = subgraphs.take(members)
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
