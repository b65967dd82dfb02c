"""Cutting a graph into parts, and ordering its nodes for the cache."""

from typing import Literal

import numpy as np
import scipy.sparse

from jgraph.sharding.layout import Edges
from jgraph.sharding.partition import metis
from jgraph.sharding.partition.streaming import streaming_parts

Method = Literal["metis", "streaming", "random"]
Objective = Literal["volume", "cut"]

_CLUSTER_NODES = 1024  # At width 256, a cluster's rows take 1 MiB.
_FITS_CACHE_NODES = 32_768
_SLOW_METIS_EDGES = 25_000_000
_SLOW_METIS_NODES = 4_000_000


def parts_by(
    method: Method, edges: Edges, parts: int, objective: Objective, seed: int
) -> np.ndarray:
    """A part for each node. Only METIS has an `objective`."""
    if method == "random":
        return random_parts(edges.nodes, parts, seed)
    if method == "metis":
        return metis_parts(edges, parts, objective, seed)
    return streaming_parts(edges, parts, seed)


def random_parts(nodes: int, parts: int, seed: int) -> np.ndarray:
    """A part for each node, with sizes that differ by at most one."""
    return np.random.default_rng(seed).permutation(nodes).astype(np.int32) % parts


def metis_parts(edges: Edges, parts: int, objective: Objective, seed: int) -> np.ndarray:
    """A part for each node, with few boundary rows (`volume`) or few edges between (`cut`)."""
    if parts == 1 or edges.nodes <= 2 * parts:  # METIS complains on stdout of so few nodes.
        return (np.arange(edges.nodes) * parts // max(edges.nodes, 1)).astype(np.int32)
    # METIS needs both directions of each edge. Repeats and loops corrupt its memory.
    proper = edges.senders != edges.receivers
    ends = edges.senders[proper], edges.receivers[proper]
    links = scipy.sparse.csr_array((np.ones(len(ends[0]), bool), ends), (edges.nodes, edges.nodes))
    links = links + links.T
    return metis.cut(metis.Problem(links.indptr, links.indices, parts, seed, objective))


def worth_clustering(edges: Edges) -> bool:
    """Whether features outgrow the cache, while METIS still takes only minutes."""
    largest = edges.nodes if edges.n_node is None else edges.n_node.max(initial=0)
    return largest > _FITS_CACHE_NODES and edges.nodes <= _SLOW_METIS_NODES


def cluster_order(edges: Edges) -> np.ndarray:
    """The nodes, cluster by cluster, so that a row's neighbours are usually in the cache."""
    if len(edges.senders) > _SLOW_METIS_EDGES:  # A sample shows them too. METIS adds its reverses.
        sample = np.random.default_rng(0).integers(len(edges.senders), size=_SLOW_METIS_EDGES // 2)
        edges = Edges(edges.senders[sample], edges.receivers[sample], edges.nodes)
    parts = clusters(edges, max(2, edges.nodes // _CLUSTER_NODES))
    return np.argsort(parts, kind="stable").astype(np.int32)


def clusters(edges: Edges, count: int, global_token: bool | None = None) -> np.ndarray:
    """A cluster for each node. A global token, which is node 0, is left out and gets -1.

    Unless told, it takes a node 0 that every other node sends to for one.
    """
    if global_token is None:
        global_token = int(np.count_nonzero(edges.receivers == 0)) >= edges.nodes - 1 > 0
    if not global_token:
        return metis_parts(edges, count, "cut", seed=0)
    others = (edges.senders > 0) & (edges.receivers > 0)
    rest = Edges(edges.senders[others] - 1, edges.receivers[others] - 1, edges.nodes - 1)
    return np.append(np.int32(-1), metis_parts(rest, count, "cut", seed=0))
