"""Drawing the neighbourhood of a batch of seeds, in a typed graph too."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jgraph.data import Dataset, HeteroDataset
from jgraph.data.collate import starts
from jgraph.data.hetero_dataset import timeline_of
from jgraph.data.in_edges import InEdges, in_edges
from jgraph.errors import InputError
from jgraph.kernels import choice, neighbors
from jgraph.kernels.neighbors import Adjacency, Drawn
from jgraph.sampling.whole_graph import WholeGraph


class Times(NamedTuple):
    """As `NeighborLoader` takes them."""

    nodes: Any = None
    edges: Any = None
    seeds: Any = None

    @property
    def are_given(self) -> bool:
        return any(one is not None for one in self)


class Neighborhood(NamedTuple):
    drawn: Drawn
    """Its `nodes` are numbered within their types."""
    node_types: np.ndarray
    relations: np.ndarray
    edge_ids: np.ndarray
    """Within their relations."""
    times: np.ndarray | None = None
    """The rank of each node's seed's time."""


class NeighborSampler:
    """All types and relations share one adjacency, in which a type's nodes follow the last's.

    In a data set with a timeline, each node takes its latest edges and seeds share no node. So a
    seed's sample depends on nothing but its own past.
    """

    def __init__(
        self, dataset: Dataset, fanout: Sequence[int], weighted: bool, times: Times
    ) -> None:
        self.whole = whole = WholeGraph(dataset)
        self.fanout, self.is_weighted, self.is_temporal = fanout, weighted, times.are_given
        self.timeline = timeline_of(dataset)
        self._library = choice.host_library()
        self._first_node = starts(np.array(list(whole.counts.values())))
        first = dict(zip(whole.counts, self._first_node.tolist(), strict=True))
        self._first_seed = first[whole.target]
        ends: dict[Any, Any]
        values: dict[Any, Any]
        if isinstance(dataset, HeteroDataset):
            ends, values = dict(dataset.graph.edges), dict(dataset.graph.edge_features)
        else:
            ends = {key: own.edges[:2] for key, own in whole.edge_sets.items()}
            values = {key: own.values for key, own in whole.edge_sets.items()}
        sizes = {key: len(senders) for key, (senders, _) in ends.items()}
        self._first_edge = starts(np.array(list(sizes.values()), np.int64))
        weights = _weights(dataset.name, values, sizes) if weighted else None
        self._seed_times = relations = edge_times = None
        if whole.is_typed or self.is_temporal:
            shifted = [np.add(ends[key], [[first[key[0]]], [first[key[2]]]]) for key in ends]
            senders, receivers = np.concatenate([np.zeros((2, 0), np.int32), *shifted], 1)
            relations = np.repeat(np.arange(len(sizes), dtype=np.int32), list(sizes.values()))
            if self.is_temporal:
                edge_times, self._seed_times, self.ranked_times = _ranks(
                    times, whole, sizes, self.timeline is not None, senders, receivers
                )
                for key, own in whole.edge_sets.items():
                    is_in = np.array([key in (one, one[::2]) for one in sizes])[relations]
                    whole.edge_sets[key] = replace(own, times=edge_times[is_in])
            keys = [one for one in (relations, edge_times) if one is not None]
            self._in_edges = in_edges(senders, receivers, sum(whole.counts.values()), *keys)
        else:
            self._in_edges = next(iter(whole.edge_sets.values())).in_edges
        by_entry = (_by_entry(self._in_edges, one) for one in (relations, edge_times, weights))
        self._adjacency = Adjacency._make(
            [*self._in_edges[:2], *by_entry, self.timeline is not None]
        )

    def __call__(self, seeds: np.ndarray, key: int) -> Neighborhood:
        """The `seeds` are distinct nodes of the labelled type."""
        times = np.zeros(len(seeds), np.int32)
        if self._seed_times is not None:
            times = self._seed_times[seeds]
        shifted = (seeds + self._first_seed).astype(np.int32)
        drawn = neighbors.draw(self._library, self._adjacency, shifted, times, self.fanout, key)
        ids = self._in_edges.ids(drawn.entries)
        if self._adjacency.relations is None:
            return Neighborhood(drawn, np.zeros_like(drawn.nodes), np.zeros_like(ids, np.int8), ids)
        types = np.searchsorted(self._first_node, drawn.nodes, "right") - 1
        relations = self._adjacency.relations[drawn.entries]
        drawn = drawn._replace(nodes=(drawn.nodes - self._first_node[types]).astype(np.int32))
        own_times = times[drawn.origins] if self.is_temporal else None
        return Neighborhood(drawn, types, relations, ids - self._first_edge[relations], own_times)


def _by_entry(edges: InEdges, values: np.ndarray | None) -> np.ndarray | None:
    return values if values is None or edges.order is None else values[edges.order]


def _weights(name: str, values: Mapping[Any, Any], sizes: Mapping[Any, int]) -> np.ndarray:
    """The edges of a relation without weights are all alike."""
    given = {key: own for key, own in values.items() if getattr(own, "ndim", None) == 1}
    if not given:
        raise InputError(f"`weighted` needs a weight on each edge, and {name} has none")
    each = [given[key] if key in given else np.ones(size) for key, size in sizes.items()]
    weights = np.ascontiguousarray(each[0] if len(each) == 1 else np.concatenate(each), np.float32)
    if not (weights.min(initial=0) >= 0 and weights.max(initial=0) < np.inf):
        raise InputError(f"`weighted` needs finite weights that are not negative, unlike {name}")
    return weights


def _ranks(
    times: Times, whole: WholeGraph, sizes: Mapping[Any, int], is_strict: bool, *ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From when each edge and both its ends exist, each seed's time, and the time of each rank.

    The first two are int32 ranks. If `is_strict`, no two times share one, nor do two seeds.
    """
    by_type = _checked("node_time", times.nodes, whole.counts, whole.is_typed)
    by_relation = _checked("edge_time", times.edges, sizes, whole.is_typed)
    if not (by_type or by_relation):
        raise InputError("`seed_time` needs `node_time` or `edge_time` to be compared with")
    seeds = _checked("seed_time", times.seeds, {0: whole.counts[whole.target]}, False)
    if (of_seeds := seeds.get(0, by_type.get(whole.target))) is None:
        raise InputError("the seeds need a time: give `seed_time`, or their `node_time`")
    if (
        len({one.dtype.kind == "M" for one in [of_seeds, *by_type.values(), *by_relation.values()]})
        > 1
    ):
        raise InputError("the times must all be numbers, or all be datetime64")
    if np.any(by_type.get(whole.target, of_seeds) > of_seeds):
        node = np.argmax(by_type[whole.target] > of_seeds)
        raise InputError(f"node {node} has a `seed_time` that is before its own `node_time`")
    known = np.unique(of_seeds)
    seed_ranks = np.searchsorted(known, of_seeds)
    if is_strict:
        every = np.concatenate([np.unique(np.concatenate([*by_type.values()])), of_seeds])
        order = np.argsort(every, kind="stable")
        known, seed_ranks = every[order], np.argsort(order)[-len(of_seeds) :]

    def ranked(given: dict[Any, np.ndarray], counts: Mapping[Any, int]) -> np.ndarray:
        """The earliest seeds that may see each. What has no time has always been there."""
        each = [
            np.searchsorted(known, given[key]) if key in given else np.zeros(count, int)
            for key, count in counts.items()
        ]
        return np.concatenate([np.zeros(0, int), *each]).astype(np.int32)

    of_nodes = ranked(by_type, whole.counts)
    of_edges = np.max([ranked(by_relation, sizes), *(of_nodes[end] for end in ends)], 0)
    return of_edges, seed_ranks.astype(np.int32), known


def _checked(
    name: str, given: Any, counts: Mapping[Any, int], is_typed: bool
) -> dict[Any, np.ndarray]:
    if given is None:
        return {}
    if isinstance(given, Mapping) != is_typed:
        wanted = "a dict of arrays, for a typed graph" if is_typed else "one array"
        raise InputError(f"`{name}` must be {wanted}, not {type(given).__name__}")
    found = {}
    for key, own in given.items() if is_typed else [(next(iter(counts)), given)]:
        if key not in counts:
            raise InputError(f"`{name}` has {key!r}, which the graph has not")
        found[key] = values = np.asarray(own)
        if values.shape != (counts[key],) or values.dtype.kind not in "iufM":
            raise InputError(
                f"`{name}` needs {counts[key]:,} numbers or datetime64 values"
                f"{f' for {key}' * is_typed}, not {values.dtype} of shape {list(values.shape)}"
            )
        if len(missing := np.flatnonzero(values != values)):
            raise InputError(f"`{name}` has no value at row {missing[0]}{f' of {key}' * is_typed}")
    return found
