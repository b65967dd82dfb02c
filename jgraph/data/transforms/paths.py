"""Shortest paths between all pairs of a graph's nodes, for Graphormer's bias."""

import functools
from dataclasses import replace

import numpy as np
import scipy.sparse
from jraph import GraphsTuple

from jgraph.data.collate import Graphs, starts
from jgraph.data.transforms.tokens import ORDINARY
from jgraph.errors import InputError

UNREACHABLE, WITH_TOKEN = -1, -2
MAX_NODES = 5_000
_CACHED_NODES = 128


def adjacency(senders: np.ndarray, receivers: np.ndarray, nodes: int) -> scipy.sparse.csr_array:
    """True at [sender, receiver]."""
    return scipy.sparse.csr_array(
        (np.ones(len(senders), bool), (senders, receivers)), (nodes, nodes)
    )


def shortest_paths(
    senders: np.ndarray, receivers: np.ndarray, nodes: int, edge_types: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """At [u, v], the distance from u to v, and that path's first edge or -1.

    Of several shortest paths it takes the one whose `edge_types` come first in dictionary order, so
    the types along it do not depend on how the nodes are numbered. Without types it finds no edges.
    """
    lengths = scipy.sparse.csgraph.shortest_path(
        adjacency(senders, receivers, nodes), "D", unweighted=True
    )
    distances = np.where(np.isinf(lengths), UNREACHABLE, lengths).astype(np.int16)
    first_edges = np.full((nodes, nodes), -1, np.int32)
    if edge_types is None:
        return distances, first_edges
    edges, targets = np.nonzero(
        (distances[senders] == distances[receivers] + 1) & (distances[receivers] >= 0)
    )
    levels = distances[senders[edges], targets]
    by_level = np.argsort(levels, kind="stable")
    ranks = np.zeros((nodes, nodes), np.int64)  # Among the chosen paths of one length.
    for level in np.split(by_level, np.flatnonzero(np.diff(levels[by_level])) + 1):
        edge, target = edges[level], targets[level]
        keys = edge_types[edge] * nodes**2 + ranks[receivers[edge], target]
        order = np.argsort(keys, kind="stable")
        pairs = senders[edge].astype(np.int64) * nodes + target
        pairs, least = np.unique(pairs[order], return_index=True)
        first_edges.flat[pairs] = edge[order[least]]
        ranks.flat[pairs] = np.unique(keys[order[least]], return_inverse=True)[1]
    return distances, first_edges


def hub_reach(senders: np.ndarray, receivers: np.ndarray, nodes: int) -> float:
    """The longest distances to and from the node with most neighbours, summed, or infinity."""
    if not nodes:
        return 0
    links = adjacency(senders, receivers, nodes)
    hub = (links.sum(0) + links.sum(1) - 2 * links.diagonal()).argmax()
    search = functools.partial(scipy.sparse.csgraph.dijkstra, indices=hub, unweighted=True)
    return search(links).max() + search(links.T).max()


class Paths:
    """The paths of graphs with a global token and `Links`, found when first asked for."""

    def __init__(self, graphs: Graphs, hops: int) -> None:
        """Of each path, the first `hops` edges are listed."""
        if (nodes := graphs.n_node.max() - 1) > MAX_NODES:
            raise InputError(
                f"a path bias under dense attention takes graphs of up to {MAX_NODES:,} nodes, and "
                f"one has {nodes:,}. Take sparse attention, or no bias"
            )
        self._graphs, self._hops = graphs, hops
        self._cached = functools.cache(self._find)

    def _find(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        links = self._graphs.all.edges
        edges = self._graphs.edge_range(index)
        ordinary = np.count_nonzero(links.kind[edges] == ORDINARY)  # They come first.
        types = None
        if self._hops:
            features = links.features[edges][:ordinary]
            types = np.unique(features, axis=0, return_inverse=True)[1].ravel()
        senders, receivers = (end[:ordinary] for end in self._graphs.ends(index))
        distances, first_edges = shortest_paths(
            senders, receivers, self._graphs.n_node[index], types
        )
        distances[0] = distances[:, 0] = WITH_TOKEN
        return distances, first_edges

    def added_to(self, batch: GraphsTuple, members: np.ndarray) -> GraphsTuple:
        """`batch`, which is these `members` of the graphs, with their distances and paths."""
        graph = batch
        first_node, first_edge = starts(graph.n_node), starts(graph.n_edge)
        shape = graph.n_node.sum(), graph.nodes.longest or graph.n_node.max()
        distances, first_edges = np.full(shape, UNREACHABLE, np.int16), np.full(shape, -1, np.int32)
        for member, node, edge in zip(members, first_node, first_edge, strict=True):
            is_small = self._graphs.n_node[member] <= _CACHED_NODES
            own_distances, own_edges = (self._cached if is_small else self._find)(member)
            place = slice(node, node + len(own_edges)), slice(len(own_edges))
            distances[place], first_edges[place] = own_distances.T, own_edges + edge
        paths = None
        if self._hops:
            paths = np.full((*shape, self._hops), -1, np.int32)
            targets, sources = np.nonzero(distances > 0)
            first = np.repeat(first_node, graph.n_node)[targets]
            at, goal = first + sources, targets - first
            for hop in range(self._hops):
                edges = paths[targets, sources, hop] = first_edges[at, goal]
                at = graph.receivers[edges]
                going = at != targets
                targets, sources, at, goal = (one[going] for one in (targets, sources, at, goal))
        return batch._replace(nodes=replace(graph.nodes, distances=distances, paths=paths))
