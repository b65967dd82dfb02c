"""Pairs of one graph's nodes on a layout, and a model's logits for them."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jgraph.data import Dataset
from jgraph.data.collate import in_batches
from jgraph.data.transforms.neighbourhoods import Neighbourhoods
from jgraph.distributed.arrays import to_devices, to_host
from jgraph.graph import Graph
from jgraph.loaders.base import Batch, node_ids
from jgraph.loaders.full_batch import graph_of
from jgraph.loaders.graphs import tokenized_for
from jgraph.loaders.neighbors import EVALUATION, NeighborLoader
from jgraph.ops.selection import Selection, Selector, Sums, padded
from jgraph.sharding import Layout
from jgraph.tile import pad_to

_SCORED_AT_ONCE = 2**13


class PairInputs(NamedTuple):
    """A batch's `ids`."""

    selection: Selection
    """Of the two ends' rows, and for NCN of the sum of the common neighbours'."""
    counts: Any


class _Step(NamedTuple):
    linked: int
    parts: list[Sums]
    counts: np.ndarray | None
    neighbourhoods: Neighbourhoods | None


class PairBatches:
    """Pairs are sharded like rows, and a device is sent only the rows that its own pairs need.

    Args:
        dataset: the graph along which messages pass.
        neighbourhoods: those of that graph, for a model that reads common neighbours. A batch's
            linked pairs are then hidden from it.
        size: the most pairs in a batch for training.
        fanout: each batch has a sample around its nodes, and not the whole graph.
    """

    def __init__(
        self,
        dataset: Dataset,
        neighbourhoods: Neighbourhoods | None,
        model: nnx.Module,
        layout: Layout,
        size: int = _SCORED_AT_ONCE,
        fanout: Sequence[int] = (),
        seed: int = 0,
    ) -> None:
        self._neighbourhoods, self._size, self._nodes = neighbourhoods, size, len(dataset.labels)
        self._sharding, self._sampler = layout._node_sharding(), None
        if fanout:  # The ends' number bounds that of the seeds, unless common neighbours are seeds.
            self._sampler = NeighborLoader(dataset, fanout, 1 if neighbourhoods else 2 * size)
            self._sampler.setup(model, layout, seed)
            return
        tokens = tokenized_for(model, dataset, with_paths=True)
        self.graph = graph_of(tokens, layout)
        ids = np.concatenate([node_ids(tokens), [-1]])  # The global token has none.
        ids = ids[to_host(self.graph.node_ids)]
        self._selector = Selector(ids, self._nodes, self._sharding)
        self._ids: Any = neighbourhoods and to_host((self.graph.node_ids, self.graph.edge_ids))
        self.graph = self._as_seen(self.graph, neighbourhoods)

    def of(
        self, pairs: Iterable[tuple[np.ndarray, int]], epoch: int, first_step: int = 0
    ) -> Iterator[Batch]:
        """For each step, `pairs` has their ends, and how many of the leading ones are linked."""
        return self._batches(pairs, self._size, epoch, first_step)

    def rows(self, model: Any) -> np.ndarray:
        """Each node's, on the host."""
        return to_host(_rows(model, self.graph))[self._selector.rows].astype(np.float32)

    def logits(self, model: Any, ends: np.ndarray) -> np.ndarray:
        """For any number of pairs, with no link hidden. Samples are the same each time."""
        size = (
            self._size if self._sampler else min(_SCORED_AT_ONCE, 1 << ends.shape[1].bit_length())
        )
        pairs = ((own.T, 0) for own in in_batches(ends.T, size))
        found, rows = [], None
        for batch in self._batches(pairs, size, EVALUATION, 0):
            if rows is None or self._sampler:
                rows = jax.block_until_ready(_rows(model, batch.graph))
            found.append(to_host(_logits(model, rows, batch.ids))[:size])
        return np.concatenate(found)[: ends.shape[1]]

    def _batches(
        self, pairs: Iterable[tuple[np.ndarray, int]], size: int, epoch: int, first_step: int
    ) -> Iterator[Batch]:
        steps: Iterator[_Step] = (self._step(ends, linked, size) for ends, linked in pairs)
        if self._sampler is None:
            for step in steps:
                hidden = step.neighbourhoods if step.linked else None
                yield self._batch(step, self._as_seen(self.graph, hidden), self._selector)
            return
        steps, ahead = itertools.tee(steps)
        seeds = (np.unique(np.concatenate([one.nodes for one in step.parts])) for step in ahead)
        for step, sample in zip(
            steps, self._sampler._around(seeds, epoch, first_step), strict=True
        ):
            selector = Selector(to_host(sample.ids), self._nodes, self._sharding)
            yield self._batch(step, self._as_seen(sample.graph, step.neighbourhoods), selector)

    def _step(self, ends: np.ndarray, linked: int, size: int) -> _Step:
        parts, seen = [Sums(size, ends[0]), Sums(size, ends[1])], self._neighbourhoods
        if seen is None:
            return _Step(linked, parts, None, None)
        seen = seen.without(ends[:, :linked]) if linked else seen
        owners, common, heuristics = seen.common(ends)
        degrees = np.sort([seen.degrees(end)[0] for end in ends], 0).T
        counts = np.column_stack([heuristics, seen.three_hops(ends), degrees]).astype(np.float32)
        return _Step(linked, [*parts, Sums(size, common, owners)], counts, seen)

    def _as_seen(self, graph: Graph, seen: Neighbourhoods | None) -> Graph:
        if seen is None:
            return graph
        nodes, edges = to_host((graph.node_ids, graph.edge_ids)) if self._sampler else self._ids
        incoming, outgoing = to_devices([*seen.degrees(nodes)[1:]], self._sharding)
        values = to_devices(seen.edge_values(edges), graph.tiling.edge_sharding)
        return graph.replace(edges=values, in_degree=incoming, out_degree=outgoing)

    def _batch(self, step: _Step, graph: Graph, selector: Selector) -> Batch:
        places = np.arange(padded(step.parts[0].length, self._sharding))
        counts = None if step.counts is None else pad_to(step.counts, len(places))
        by_pair = places < step.linked, places < len(step.parts[0].nodes), counts
        labels, mask, counts = to_devices(by_pair, self._sharding)
        return Batch(graph, labels, mask, PairInputs(selector(*step.parts), counts))


def pair_logits(model: Any, rows: Array, inputs: PairInputs) -> Float[Array, "pairs"]:
    first, second, *common = inputs.selection(rows)
    if common:
        return model.network.logits(first, second, common[0], inputs.counts)
    return (first * second).sum(1)


_rows = jax.jit(lambda model, graph: model(graph))
_logits = jax.jit(pair_logits)
