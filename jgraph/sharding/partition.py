"""Cutting a graph into parts, and ordering its nodes for the cache."""

from typing import Literal

import numpy as np
import scipy.sparse

from jgraph.sharding.layout import Edges

Objective = Literal["volume", "cut"]

_CLUSTER_NODES = 1024  # At width 256, a cluster's rows take 1 MiB.
_FITS_CACHE_NODES = 32_768
_SLOW_METIS_EDGES = 20_000_000


def random_parts(nodes: int, parts: int, seed: int) -> np.ndarray:
    """A part for each node, with sizes that differ by at most one."""
    return np.random.default_rng(seed).permutation(nodes).astype(np.int32) % parts


def metis_parts(edges: Edges, parts: int, objective: Objective, seed: int) -> np.ndarray:
    """A part for each node, with few boundary rows (`volume`) or few edges between (`cut`)."""
    import pymetis

    if parts == 1 or edges.nodes <= 2 * parts:  # METIS complains on stdout of so few nodes.
        return (np.arange(edges.nodes) * parts // max(edges.nodes, 1)).astype(np.int32)
    # METIS needs both directions of each edge. Repeats and loops corrupt its memory.
    proper = edges.senders != edges.receivers
    ends = edges.senders[proper], edges.receivers[proper]
    links = scipy.sparse.csr_array((np.ones(len(ends[0]), bool), ends), (edges.nodes, edges.nodes))
    links = links + links.T
    goal = pymetis.ObjType.VOL if objective == "volume" else pymetis.ObjType.CUT
    index = pymetis.zero_copy_dtype()
    result = pymetis.part_graph(
        parts,
        pymetis.CSRAdjacency(links.indptr.astype(index), links.indices.astype(index)),
        recursive=False,  # Recursive bisection cannot minimise volume.
        options=pymetis.Options(objtype=int(goal), seed=seed),
    )
    return np.asarray(result.vertex_part, np.int32)


def worth_clustering(edges: Edges) -> bool:
    """Whether features outgrow the cache, while METIS still takes only seconds."""
    return edges.nodes > _FITS_CACHE_NODES and len(edges.senders) <= _SLOW_METIS_EDGES


def cluster_order(edges: Edges) -> np.ndarray:
    """The nodes, cluster by cluster, so that a row's neighbours are usually in the cache."""
    clusters = metis_parts(edges, max(2, edges.nodes // _CLUSTER_NODES), "cut", seed=0)
    return np.argsort(clusters, kind="stable").astype(np.int32)
