"""Local clusters and induced subgraphs on the host: in C++, or many times slower in Python."""

import ctypes
from collections import defaultdict, deque
from typing import Any, NamedTuple

import numpy as np

from jgraph.kernels import choice

TELEPORT, TOLERANCE = 0.15, 1e-6


class Induced(NamedTuple):
    """Edges between positions in the list of members, without loops, subgraph by subgraph."""

    n_edge: np.ndarray
    senders: np.ndarray
    receivers: np.ndarray
    entries: np.ndarray
    """Where each edge stands in the adjacency."""


class Sampler:
    """On an adjacency whose row v lists v's neighbours, itself included. Threads may share it."""

    def __init__(self, bounds: np.ndarray, columns: np.ndarray) -> None:
        self.bounds, self.columns = np.asarray(bounds, np.int64), np.asarray(columns, np.int32)
        self._library = choice.host_library()

    def pagerank(self, root: int, pushes: int) -> dict[int, float]:
        """The push method of Andersen, Chung and Lang for a lazy walk, first in, first out."""
        residuals: dict[int, float] = defaultdict(float, {root: 1.0})
        ranks: dict[int, float] = defaultdict(float)
        queue = deque([root])

        def limit(node: int) -> float:
            return TOLERANCE * (self.bounds[node + 1] - self.bounds[node])

        while queue and (pushes := pushes - 1) >= 0:
            taken = residuals[node := queue.popleft()]
            ranks[node] += TELEPORT * taken
            kept = residuals[node] = taken * (1 - TELEPORT) / 2
            if kept >= limit(node):
                queue.append(node)
            neighbours = self.columns[self.bounds[node] : self.bounds[node + 1]].tolist()
            for other in neighbours:
                before = residuals[other]
                residuals[other] += kept / len(neighbours)
                if before < limit(other) <= residuals[other]:
                    queue.append(other)
        return ranks

    def local_clusters(self, roots: np.ndarray, size: int, pushes: int) -> np.ndarray:
        """For each root, itself and the others of largest `pagerank`, then -1."""
        table = np.full((len(roots), size), -1, np.int32)
        if self._library is not None:
            sizes = len(roots), size, pushes
            self._call("local_clusters", roots.astype(np.int32), *sizes, TELEPORT, TOLERANCE, table)
            return table
        for row, root in zip(table, roots.tolist(), strict=True):
            ranks = self.pagerank(root, pushes)
            ranked = sorted(ranks, key=lambda node: (node != root, -ranks[node], node))[:size]
            row[: len(ranked)] = ranked
        return table

    def induce(self, members: np.ndarray, n_node: np.ndarray, listed: int) -> Induced:
        """`members` has `n_node` distinct nodes for each subgraph. It gives `listed` edges."""
        n_edge, entries = np.zeros(len(n_node), np.int32), np.zeros(listed, np.int64)
        found = Induced(n_edge, np.zeros(listed, np.int32), np.zeros(listed, np.int32), entries)
        if self._library is not None:
            lists = members.astype(np.int32), n_node.astype(np.int32)
            self._call("induce", *lists, len(n_node), listed, *found)
            return found
        nodes, degrees = len(self.bounds) - 1, self.bounds[members + 1] - self.bounds[members]
        owners = np.repeat(np.arange(len(n_node), dtype=np.int64), n_node)
        receivers = np.repeat(np.arange(len(members)), degrees)
        entries = (
            np.arange(len(receivers)) + (self.bounds[members + 1] - degrees.cumsum())[receivers]
        )
        keys, wanted = owners * nodes + members, owners[receivers] * nodes + self.columns[entries]
        order = np.argsort(keys)
        senders = order[np.searchsorted(keys, wanted, sorter=order) % len(keys)]
        inside = np.flatnonzero((keys[senders] == wanted) & (senders != receivers))
        n_edge[:] = np.bincount(owners[receivers[inside]], minlength=len(n_node))
        for out, values in zip(found[1:], (senders, receivers, entries), strict=True):
            out[:] = values[inside[:listed]]
        return found

    def _call(self, name: str, *arguments: Any) -> None:
        def as_c(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                return ctypes.c_void_p(value.ctypes.data)
            return ctypes.c_double(value) if isinstance(value, float) else ctypes.c_int64(value)

        graph = self.bounds, self.columns, len(self.bounds) - 1
        if getattr(self._library, f"jgraph_{name}")(*map(as_c, (*graph, *arguments))):
            raise MemoryError("the sampler found no memory for its table of nodes")
