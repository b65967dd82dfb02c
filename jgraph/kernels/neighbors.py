"""Drawing neighbours hop by hop on the host: in C++, or with the same draws far slower in Python.

A node is expanded once, at the first hop that reaches it. Its draws depend only on the key, the
node and the relation.
"""

import ctypes
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

_WORD = 2**64


class Adjacency(NamedTuple):
    """In-edges, sorted by receiver, then by relation, then by time."""

    bounds: np.ndarray
    """int64: node v has the entries `bounds[v]:bounds[v + 1]`."""
    senders: np.ndarray
    relations: np.ndarray | None = None
    times: np.ndarray | None = None
    weights: np.ndarray | None = None
    takes_last: bool = False
    """Whether a node takes its latest entries, and does not draw."""


class Drawn(NamedTuple):
    """Nodes and edges in the order in which they were reached, so the seeds come first."""

    nodes: np.ndarray
    origins: np.ndarray
    """The seed that reached each node first. Only seeds of one time share nodes."""
    senders: np.ndarray
    """These and the `receivers` are places among the `nodes`."""
    receivers: np.ndarray
    entries: np.ndarray
    """Where each edge stands in the adjacency."""
    weights: np.ndarray
    """If drawn by weight: each one over its chance, so that sums are right on average."""
    node_ends: np.ndarray
    """How many nodes lie within 0, 1, ... hops."""
    edge_ends: np.ndarray
    """How many edges were drawn in the first 1, 2, ... hops."""


def draw(
    library: ctypes.CDLL | None,
    graph: Adjacency,
    seeds: np.ndarray,
    seed_times: np.ndarray,
    fanout: Sequence[int],
    key: int,
) -> Drawn:
    """The `seeds` are distinct, and they and their times int32. A fan-out of -1 takes all."""
    if library is None:
        return _in_python(graph, seeds.tolist(), seed_times.tolist(), fanout, key)
    fanouts, hops = np.array(fanout, np.int64), len(fanout)
    ends = np.zeros(hops + 1, np.int64), np.zeros(hops, np.int64)
    library.jgraph_draw_neighbors.restype = ctypes.c_void_p
    arguments = *graph, seeds, seed_times, len(seeds), fanouts, hops, key, *ends
    if not (handle := library.jgraph_draw_neighbors(*map(_as_c, arguments))):
        raise MemoryError("a batch's neighbours do not fit; lower the fan-outs or the batch size")
    nodes, edges = ends[0][-1], ends[1][-1]
    arrays = [np.empty(length, np.int32) for length in (nodes, nodes, edges, edges)]
    arrays += [np.empty(edges, np.int64), np.empty(edges * (graph.weights is not None), np.float32)]
    library.jgraph_take_neighbors(ctypes.c_void_p(handle), *map(_as_c, arrays))
    return Drawn._make([*arrays, *ends])


def _as_c(value: Any) -> Any:
    if isinstance(value, int):
        return ctypes.c_uint64(value)
    return ctypes.c_void_p(None if value is None else value.ctypes.data)


def _in_python(
    graph: Adjacency, seeds: list[int], times: list[int], fanout: Sequence[int], key: int
) -> Drawn:
    nodes, origins = seeds, list(range(len(seeds)))
    places = {pair: place for place, pair in enumerate(zip(times, seeds, strict=True))}
    edges: list[tuple[int, int, int]] = []
    weights: list[float] = []
    node_ends, edge_ends = [0, len(nodes)], []
    for count in fanout:
        for receiver in range(*node_ends[-2:]):
            time = times[origins[receiver]]
            for entry in _entries(graph, key, nodes[receiver], time, count, weights):
                sender = int(graph.senders[entry])
                if places.setdefault((time, sender), len(nodes)) == len(nodes):
                    nodes.append(sender)
                    origins.append(origins[receiver])
                edges.append((places[time, sender], receiver, entry))
        node_ends.append(len(nodes))
        edge_ends.append(len(edges))
    senders, receivers, entries = np.array(edges, np.int64).reshape(-1, 3).T
    narrow = [np.array(own, np.int32) for own in (nodes, origins, senders, receivers)]
    others = entries, np.array(weights, np.float32), np.array(node_ends[1:]), np.array(edge_ends)
    return Drawn._make([*narrow, *others])


def _entries(
    graph: Adjacency, key: int, node: int, time: int, fanout: int, weights: list[float]
) -> Iterator[int]:
    first, end = graph.bounds[node : node + 2].tolist()
    while first < end:
        relation, following = 0, end
        if graph.relations is not None:
            relation = int(graph.relations[first])
            following = bisect_right(graph.relations, relation, first, end)
        last = following
        if graph.times is not None:
            last = bisect_right(graph.times, time, first, following)
        stream = _bits(key, relation << 32 | node)
        if graph.weights is None:
            if graph.takes_last and fanout >= 0:
                first = max(first, last - fanout)
            chosen = _uniformly(stream, last - first, fanout)
        else:
            drawn = _by_weight(stream, graph.weights[first:last].tolist(), fanout)
            chosen = list(drawn)
            weights += drawn.values()
        yield from (first + offset for offset in chosen)
        first = following


def _uniformly(stream: int, count: int, fanout: int) -> list[int]:
    """Floyd's method, whose work does not grow with a hub's `count`."""
    if not 0 <= fanout < count:
        return list(range(count))
    chosen: set[int] = set()
    for last in range(count - fanout, count):
        offset = _bits(stream, last) * (last + 1) // _WORD
        chosen.add(last if offset in chosen else offset)
    return sorted(chosen)


def _by_weight(stream: int, weights: list[float], fanout: int) -> dict[int, float]:
    """Those that win a race of exponential clocks, with the estimate of Cohen and Kaplan (2007)."""
    if not 0 <= fanout < len(weights):
        return dict(enumerate(weights))
    ranks = sorted(
        (-math.log(((_bits(stream, offset) >> 12) + 0.5) * 2.0**-52) / weight, offset)
        for offset, weight in enumerate(weights)
        if weight > 0
    )
    threshold = math.inf
    if fanout < len(ranks):
        threshold, ranks = ranks[fanout][0], ranks[:fanout]
    chosen = sorted(offset for _, offset in ranks)
    return {at: weights[at] / -math.expm1(-weights[at] * threshold) for at in chosen}


def _bits(stream: int, index: int) -> int:
    """SplitMix64."""
    x = (stream + (index + 1) * 0x9E3779B97F4A7C15) % _WORD
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % _WORD
    x = (x ^ x >> 27) * 0x94D049BB133111EB % _WORD
    return x ^ x >> 31
