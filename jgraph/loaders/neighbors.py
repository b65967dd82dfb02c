"""Batches of labelled nodes, each with a sample of its neighbourhood."""

import copy
import itertools
import operator
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from flax import nnx
from jaxtyping import PyTree

from jgraph.data import Dataset
from jgraph.data.collate import in_batches
from jgraph.data.dataset import hash_of
from jgraph.data.hetero_dataset import timeline_of
from jgraph.data.io.mapped import MappedDataset
from jgraph.distributed.arrays import to_devices
from jgraph.errors import InputError, check_positive
from jgraph.loaders.base import Batch, Evaluated, Loader, node_ids
from jgraph.loaders.graphs import tokenized_for
from jgraph.loaders.prefetch import prefetched
from jgraph.models.stack import layers_in_blocks
from jgraph.models.token_model import token_model_in
from jgraph.ops.sampled import seed_rows
from jgraph.rows import rows_for
from jgraph.sampling.batches import SampleOnHost
from jgraph.sampling.lengths import GrowingLimits, Lengths
from jgraph.sampling.neighbors import Neighborhood, NeighborSampler, Times
from jgraph.sharding import Halo, Layout, Single

BATCH_SIZE = 1024
_PROBES = 4
"""The first lengths are those of so many batches."""
_MOST_THREADS = 8
EVALUATION = 0
"""The epoch whose draws are scored on."""


class _Draw(NamedTuple):
    seeds: np.ndarray
    epoch: int
    step: int


class NeighborLoader(Loader):
    """Trains on batches of seed nodes, and on a sample of the nodes that send to them.

    A batch is one subgraph with the whole graph's ids and degrees, and its `mask` selects the
    seeds. A sum over a node's sampled in-edges is scaled to estimate that over all. One seed gives
    the same batches on Single and on Halo, with any number of devices and processes.

    Args:
        dataset: one graph with labels for its nodes. It may be typed, or mapped from a folder. In
            a database whose labels have times, a node takes its latest edges before the seed's.
        fanout: how many in-edges a node draws at each hop, from the seeds outwards, or -1 for all.
            In a typed graph it draws so many of each relation. Give one for each layer.
        batch_size: the seeds of a step, over all devices.
        weighted: draw edges in proportion to their weights, and not uniformly.
        node_time: a number or a datetime64 for each node; for a typed graph, a dict of those by
            type. No sample has a node that is later than its seed's time.
        edge_time: the same for each edge, in the order of `dataset.graph.senders`; or a dict by
            relation.
        seed_time: the time at which each node of the labelled type is predicted; by default its
            `node_time`.
    """

    def __init__(
        self,
        dataset: Dataset,
        fanout: Sequence[int],
        batch_size: int = BATCH_SIZE,
        *,
        weighted: bool = False,
        node_time: np.ndarray | Mapping[str, np.ndarray] | None = None,
        edge_time: np.ndarray | Mapping[tuple[str, str, str], np.ndarray] | None = None,
        seed_time: np.ndarray | None = None,
    ) -> None:
        if dataset.level != "nodes":
            raise InputError(f"{dataset.name} has labels for {dataset.level}, and not for nodes")
        check_positive(batch_size=operator.index(batch_size))
        super().__init__(dataset)
        self.fanout, self.batch_size = checked_fanout(fanout), batch_size
        self._weighted, self._given_times = weighted, Times(node_time, edge_time, seed_time)
        if timeline_of(dataset) and self._given_times.are_given:
            raise InputError(f"{dataset.name} has times of its own, and takes no others")

    @property
    def _times(self) -> Times:
        timeline = timeline_of(self.dataset)
        return self._given_times if timeline is None else Times(timeline.known_from)

    def setup(self, model: nnx.Module, layout: Layout, seed: int) -> None:
        if type(layout) not in (Single, Halo):
            raise InputError(f"samples take Single or Halo, not {type(layout).__name__}")
        if (network := token_model_in(model)) and network.attention != "sparse":
            raise InputError(f"samples take sparse attention, not {network.attention}")
        if isinstance(self.dataset, MappedDataset) and (network or self._times.are_given):
            cause = type(network).__name__ if network else "sampling by time"
            warnings.warn(f"{cause} reads the mapped graph into memory", stacklevel=1)
        super().setup(model, layout, seed)
        self._data = data = tokenized_for(model, self.dataset)
        self._ids = None if len(data.labels) == len(self.dataset.labels) else node_ids(data)
        if self._ids is not None and self._times.are_given:
            raise InputError("a global token links all nodes of all times; take another model")
        self._sampler = NeighborSampler(data, self.fanout, self._weighted, self._times)
        layers = layers_in_blocks(model)
        if layers not in (None, len(self.fanout)):
            hops = len(self.fanout)
            message = f"the model crosses {layers} edge(s) in a row, but `fanout` has {hops}"
            warnings.warn(message, stacklevel=1)
        self._in_blocks = layers == len(self.fanout) and not self._sampler.whole.is_typed
        self._dtype = getattr(model, "feature_dtype", None)
        self._trained = np.flatnonzero(data.splits["train"])
        self._most_seeds = min(self.batch_size, int(sum(map(np.sum, data.splits.values()))))
        self._limits = {"train": GrowingLimits(), "evaluation": GrowingLimits()}

    def __len__(self) -> int:
        """The steps of an epoch."""
        return -(-int(self.dataset.splits["train"].sum()) // self.batch_size)

    def epoch(self, epoch: int) -> Iterable[Batch]:
        return self._training_batches(epoch, 0)

    def evaluation(self) -> Iterable[Evaluated]:
        """The same samples each time. Only as many training nodes are scored as validate."""
        splits, rng = self._data.splits, np.random.default_rng([self.seed, EVALUATION])
        is_scored = splits["val"] | splits["test"]
        is_scored[rng.permutation(self._trained)[: max(splits["val"].sum(), self.batch_size)]] = (
            True
        )
        draws = self._draws(rng.permutation(np.flatnonzero(is_scored)), EVALUATION)
        names = [name for name, mask in splits.items() if mask.any()]
        return self._made(draws, draws, self._limits["evaluation"], names)

    def _epoch_from(self, epoch: int, step: int) -> Iterable[Batch]:
        if type(self).epoch is not NeighborLoader.epoch:  # A subclass changes the batches.
            return itertools.islice(self.epoch(epoch), step, None)
        return self._training_batches(epoch, step)

    def _training_batches(self, epoch: int, step: int) -> Iterable[Batch]:
        if not len(self._trained):
            return ()
        probes = (draw for one in range(1, _PROBES + 1) for draw in self._shuffled(one))
        made = self._made(self._shuffled(epoch)[step:], probes, self._limits["train"], [])
        return (batch for batch, _ in made)

    def _around(self, seeds: Iterable[np.ndarray], epoch: int, step: int) -> Iterator[Batch]:
        """A batch for each of any `seeds`, from that step on. They are distinct, and sorted."""
        draws = (_Draw(own, epoch, number) for number, own in enumerate(seeds, step))
        probes = list(itertools.islice(draws, _PROBES))
        limits = self._limits["evaluation" if epoch == EVALUATION else "train"]
        return (
            batch for batch, _ in self._made(itertools.chain(probes, draws), probes, limits, [])
        )

    def _maskable_rows(self, batch: Batch, rows: PyTree) -> PyTree:
        whole, graph = self._sampler.whole, batch.graph
        nodes = graph[whole.target] if whole.is_typed else graph  # type: ignore[index]
        return rows if nodes.sampled is None else seed_rows(nodes, rows)

    def _on(self, dataset: Dataset) -> "NeighborLoader":
        """For the same graph with other labels and splits."""
        other = copy.copy(self)
        other.dataset = dataset
        return other

    def _sampling(self) -> dict[str, Any]:
        """What sets its runs apart from those of other such loaders."""
        times = hash_of(self._times) if self._times.are_given else None
        return {"fanout": list(self.fanout), "weighted": self._weighted, "times": times}

    def _shuffled(self, epoch: int) -> list[_Draw]:
        return self._draws(
            np.random.default_rng([self.seed, epoch]).permutation(self._trained), epoch
        )

    def _draws(self, seeds: np.ndarray, epoch: int) -> list[_Draw]:
        batches = in_batches(seeds, self.batch_size) if len(seeds) else []
        return [_Draw(np.sort(own), epoch, step) for step, own in enumerate(batches)]

    def _made(
        self,
        draws: Iterable[_Draw],
        probes: Iterable[_Draw],
        limits: GrowingLimits,
        splits: list[str],
    ) -> Iterator[Evaluated]:
        """Threads work ahead. The limits grow only here, in order, so alike in all processes."""

        def measured(draw: _Draw) -> Lengths:
            self._on_host(self._sample(draw), lengths := Lengths({}))
            return lengths

        def make(draw: _Draw) -> tuple[Neighborhood, Lengths, Evaluated | None]:
            sample, lengths = self._sample(draw), Lengths(limits.current)
            tables = self._on_host(sample, lengths)
            return sample, lengths, self._batch(tables, splits) if lengths.fit() else None

        if not limits.current:
            limits.grow([measured(draw) for draw in itertools.islice(probes, _PROBES)])
        threads = min(max((os.cpu_count() or 1) // 2, 1), _MOST_THREADS)
        for sample, lengths, made in prefetched(make, draws, threads + 1, threads):
            if made is None or lengths.limits is not limits.current:
                lengths.limits = limits.current
                if not lengths.fit():
                    limits.grow([lengths])
                made = self._batch(self._on_host(sample, Lengths(limits.current)), splits)
            yield made

    def _sample(self, draw: _Draw) -> Neighborhood:
        sequence = np.random.SeedSequence([self.seed, draw.epoch, draw.step + 1])
        return self._sampler(draw.seeds, int(sequence.generate_state(1, np.uint64)[0]))

    def _on_host(self, sample: Neighborhood, lengths: Lengths) -> SampleOnHost:
        sizes = lengths, self._most_seeds
        return SampleOnHost(self._sampler, sample, self.layout, *sizes, self._in_blocks)

    def _batch(self, tables: SampleOnHost, splits: list[str]) -> Evaluated:
        """Only the seeds have labels and ids."""
        data, seeds = self._data, tables.seed_ids()
        masks = {name: rows_for(seeds, data.splits[name]) for name in {"train", *splits}}
        ids = seeds if self._ids is None else np.where(seeds < 0, -1, self._ids[seeds])
        by_row = rows_for(seeds, data.labels), ids, masks
        labels, ids, masks = to_devices(by_row, self.layout._node_sharding())
        batch = Batch(tables.on_devices(self._dtype), labels, masks["train"], ids)
        return batch, {name: masks[name] for name in splits}


def checked_fanout(fanout: Any) -> tuple[int, ...]:
    counts = np.atleast_1d(fanout)
    is_whole = counts.ndim == 1 and counts.size and counts.dtype.kind in "iu"
    if not (is_whole and np.all((counts > 0) | (counts == -1))):
        raise InputError(
            f"`fanout` takes a count for each hop, such as 15 10 5, or -1 for all; not {fanout!r}"
        )
    return tuple(counts.tolist())
