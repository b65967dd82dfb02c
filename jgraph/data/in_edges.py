"""A graph's edges by their receiver (CSC), and its degrees, in memory or mapped from a disk."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

AT_ONCE = 2**22
"""How many edges are held at a time by work that is to be done in bounded memory."""


class Degrees(NamedTuple):
    """Counts of edges, or sums of their weights, with a row for each node."""

    incoming: Any
    outgoing: Any
    loops: Any
    """The part of both that is self-loops."""


class InEdges(NamedTuple):
    """Node v receives the entries `bounds[v]:bounds[v + 1]`. The bounds are int64."""

    bounds: np.ndarray
    senders: np.ndarray
    order: np.ndarray | None = None
    """Each entry's place in the graph's own arrays of edges. None if that is its own place."""

    def ids(self, entries: np.ndarray) -> np.ndarray:
        return entries if self.order is None else self.order[entries]


def in_edges(senders: np.ndarray, receivers: np.ndarray, nodes: int, *keys: np.ndarray) -> InEdges:
    """A node's entries are sorted by the `keys`, and last by their sender."""
    bounds = bounds_of(np.bincount(receivers, minlength=nodes))
    senders = np.ascontiguousarray(senders, np.int32)
    if keys:
        order = np.lexsort((senders, *reversed(keys), receivers))
    else:
        pairs = receivers.astype(np.int64) << 32 | senders
        if np.all(pairs[:-1] <= pairs[1:]):
            return InEdges(bounds, senders)
        order = np.argsort(pairs, kind="stable")
    return InEdges(bounds, senders[order], order)


def bounds_of(counts: np.ndarray) -> np.ndarray:
    bounds = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, dtype=np.int64, out=bounds[1:])
    return bounds


def count_degrees(
    senders: np.ndarray,
    receivers: np.ndarray,
    nodes: int,
    weights: np.ndarray | None = None,
    sources: int | None = None,
) -> Degrees:
    """A bipartite graph has so many `sources`, for which the outgoing ones are, and no loops."""
    wide, narrow = (np.int32, np.int32) if weights is None else (np.float64, np.float32)
    found = Degrees(*(np.zeros(count, wide) for count in (nodes, sources or nodes, nodes)))
    for run in in_runs(len(senders)):
        sent, received = senders[run], receivers[run]
        values = np.ones(len(sent), wide) if weights is None else weights[run].astype(wide)
        is_loop = (sent == received) & (sources is None)
        np.add.at(found.incoming, received, values)
        np.add.at(found.outgoing, sent, values)
        np.add.at(found.loops, sent[is_loop], values[is_loop])
    return Degrees(*(one.astype(narrow, copy=False) for one in found))


def in_runs(count: int, size: int | None = None) -> Iterator[slice]:
    size = size or AT_ONCE
    return (slice(start, min(start + size, count)) for start in range(0, count, size))
