"""What the links of a graph say of a pair of nodes: their degrees and their common neighbours."""

import copy
from typing import Self

import numpy as np
import scipy.sparse

from jgraph.data.collate import in_batches
from jgraph.data.transforms.edges import undirected
from jgraph.data.transforms.pairs import among

HEURISTICS = "common_neighbours", "adamic_adar", "resource_allocation"
_PAIRS_AT_ONCE, _PATHS_AT_ONCE, _NODES_AT_ONCE = 2**15, 2**12, 2**8
_HUB = 256
"""A node with more neighbours."""


class Neighbourhoods:
    """A neighbour is at either end of a link. Edges are numbered as `undirected` gives them."""

    def __init__(self, ends: np.ndarray, nodes: int, directed: bool) -> None:
        senders, receivers = undirected(ends[0], ends[1], nodes)
        self._nodes, self._keys = nodes, receivers.astype(np.int64) * nodes + senders
        bounds = np.searchsorted(receivers, np.arange(nodes + 1))
        numbers = np.arange(1, len(senders) + 1, dtype=np.int32)
        self._edges = scipy.sparse.csr_array((numbers, senders, bounds), (nodes, nodes))
        self._kinds = np.ones((len(senders), 1), bool)
        if directed:
            given = np.unique(ends[1].astype(np.int64) * nodes + ends[0])
            backwards = senders.astype(np.int64) * nodes + receivers
            self._kinds = np.stack([among(self._keys, given), among(backwards, given)], 1)
        self._degrees = self._counted(np.arange(len(senders)))
        self._is_hidden, self._lost = np.zeros(len(senders), bool), np.zeros_like(self._degrees)

    def without(self, ends: np.ndarray) -> Self:
        """As if these linked pairs were not, in either direction."""
        first, second = ends.astype(np.int64)
        keys = np.unique([first * self._nodes + second, second * self._nodes + first])
        edges, other = np.searchsorted(self._keys, keys), copy.copy(self)
        other._is_hidden, other._lost = np.zeros(len(self._keys), bool), self._counted(edges)
        other._is_hidden[edges] = True
        return other

    def edge_values(self, edges: np.ndarray) -> np.ndarray:
        """1 or 0 for whether each is a link, and if directed also for whether its reverse is."""
        if not len(self._keys):
            return np.zeros((len(edges), self._kinds.shape[1]), np.float32)
        is_there = (edges >= 0) & ~self._is_hidden[edges]
        return (self._kinds[edges] & is_there[:, None]).astype(np.float32)

    def degrees(self, nodes: np.ndarray) -> np.ndarray:
        """[3, nodes]: the neighbours, the links in and the links out. Node -1 has none."""
        return np.where(nodes < 0, 0, self._degrees[:, nodes] - self._lost[:, nodes])

    def common(self, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each common neighbour's pair and node, and [pairs, 3] of the `HEURISTICS`."""
        shared = (self._rows(ends[0]) * self._rows(ends[1])).tocsr()
        shared.eliminate_zeros()
        pairs, nodes = np.repeat(np.arange(ends.shape[1]), np.diff(shared.indptr)), shared.indices
        degrees = np.maximum(self.degrees(nodes)[0], 2)
        weights = np.ones(len(nodes)), 1 / np.log(degrees), 1 / degrees
        sums = [np.bincount(pairs, own, ends.shape[1]) for own in weights]
        return pairs, nodes, np.stack(sums, 1).astype(np.float32)

    def three_hops(self, ends: np.ndarray) -> np.ndarray:
        """For each pair, the sum of 1/(a's degree × b's) over its paths first, a, b, second.

        Hubs are left out as a and b, which bounds the work at that of the lower end's degree.
        """
        is_lower = self.degrees(ends[0])[0] <= self.degrees(ends[1])[0]
        found = []
        for own in in_batches(np.where(is_lower, ends, ends[::-1]).T, _PATHS_AT_ONCE):
            near = self._shares(own[:, 0])
            middles, places = np.unique(near.indices, return_inverse=True)
            near = scipy.sparse.csr_array(
                (near.data, places, near.indptr), (len(own), len(middles))
            )
            found.append((near @ self._rows(middles) * self._shares(own[:, 1])).sum(1))
        return np.concatenate(found)

    def heuristics(self, ends: np.ndarray) -> np.ndarray:
        return np.concatenate([self.common(own.T)[2] for own in in_batches(ends.T, _PAIRS_AT_ONCE)])

    def likeliest(
        self, nodes: np.ndarray, excluded: scipy.sparse.csr_array, count: int
    ) -> np.ndarray:
        """[nodes, count]: those with the highest resource allocation to each, and then -1.

        `excluded` has a row for every node of the graph.
        """
        links = self._edges.astype(bool).astype(np.float32)
        shares = scipy.sparse.diags_array(1 / np.maximum(self._degrees[0], 1)) @ links
        found = np.full((len(nodes), count), -1, np.int32)
        for places in in_batches(np.arange(len(nodes)), _NODES_AT_ONCE):
            scores = links[nodes[places]] @ shares
            scores = (scores - scores * excluded[nodes[places]]).tocsr()
            scores.eliminate_zeros()
            rows = np.repeat(np.arange(len(places)), np.diff(scores.indptr))
            order = np.lexsort((scores.indices, -scores.data, rows))
            ranks = np.arange(len(order)) - scores.indptr[rows]
            kept = ranks < count
            found[places[rows[kept]], ranks[kept]] = scores.indices[order[kept]]
        return found

    def _rows(self, nodes: np.ndarray) -> scipy.sparse.csr_array:
        rows = self._edges[nodes]
        rows.data = ~self._is_hidden[rows.data - 1]
        return rows

    def _shares(self, nodes: np.ndarray) -> scipy.sparse.csr_array:
        """Their neighbours that are no hubs, each with one over its degree."""
        rows = self._rows(nodes)
        degrees = self.degrees(rows.indices)[0]
        rows.data = (rows.data & (degrees <= _HUB)) / np.maximum(degrees, 1).astype(np.float32)
        rows.eliminate_zeros()
        return rows

    def _counted(self, edges: np.ndarray) -> np.ndarray:
        receivers, kinds = self._keys[edges] // self._nodes, self._kinds[edges]
        each = receivers, receivers[kinds[:, 0]], receivers[kinds[:, -1]]
        return np.stack([np.bincount(own, minlength=self._nodes) for own in each]).astype(np.int32)
