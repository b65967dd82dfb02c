"""A partitioner that reads the edges a piece at a time, in memory that is linear in the nodes.

Label propagation grows small clusters, METIS deals those to the parts, and more propagation mends
the borders. The edges are first sorted into temporary files, one for each run of nodes.
"""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import scipy.sparse

from jgraph.errors import InputError
from jgraph.sharding.layout import Edges, groups
from jgraph.sharding.partition import metis

_LEAST_PIECES, _PASSES, _CLUSTERS_A_PART, _IMBALANCE = 16, 6, 32, 1.03

Pieces = Callable[[], Iterator[np.ndarray]]
"""Gives [2, edges] ends, both ways round. All edges from one node lie in one piece."""


def streaming_parts(edges: Edges, parts: int, seed: int) -> np.ndarray:
    nodes, rng = edges.nodes, np.random.default_rng(seed)
    if parts == 1 or nodes <= 2 * parts:
        return (np.arange(nodes) * parts // max(nodes, 1)).astype(np.int32)
    with tempfile.TemporaryDirectory(prefix="jgraph-") as folder:
        try:
            pieces = _sorted_into(Path(folder), edges)
        except OSError as error:
            raise InputError(
                f"the streaming partitioner cannot write {16 * len(edges.senders):,} bytes to "
                f"{Path(folder).parent} ({error}); set TMPDIR to a folder with room"
            ) from error
        labels = np.arange(nodes, dtype=np.int32)
        _propagate(pieces, labels, nodes, nodes // (parts * _CLUSTERS_A_PART), rng)
        labels = _deal(pieces, np.unique(labels, return_inverse=True)[1], parts, seed)
        _propagate(pieces, labels, parts, int(_IMBALANCE * nodes / parts), rng)
    return labels


def _sorted_into(folder: Path, edges: Edges) -> Pieces:
    """A piece has about as many edges as the graph has nodes."""
    count = max(_LEAST_PIECES, 2 * len(edges.senders) // edges.nodes)
    files = [folder / str(piece) for piece in range(count)]
    for start in range(0, len(edges.senders), edges.nodes):
        ends = np.stack([end[start : start + edges.nodes] for end in edges[:2]], 1).astype(np.int32)
        ends = ends[ends[:, 0] != ends[:, 1]]
        ends = np.concatenate([ends, ends[:, ::-1]])
        for path, members in zip(files, groups(ends[:, 0] % count, count), strict=True):
            with path.open("ab") as file:
                ends[members].tofile(file)
    return lambda: (np.fromfile(one, np.int32).reshape(-1, 2).T for one in files if one.exists())


def _propagate(
    pieces: Pieces, labels: np.ndarray, count: int, room: int, rng: np.random.Generator
) -> None:
    """Move each node to its neighbours' commonest label, while that has under `room` nodes."""
    sizes = np.bincount(labels, minlength=count)
    for own, others in (piece for _ in range(_PASSES) for piece in pieces() if piece.size):
        keys, votes = np.unique(own.astype(np.int64) * count + labels[others], return_counts=True)
        node, label = np.divmod(keys, count)
        is_open = (label == labels[node]) | (sizes[label] < room)
        scores = np.where(is_open, votes + rng.random(len(votes)), -1)  # Ties are drawn.
        firsts = np.flatnonzero(np.diff(node, prepend=-1))
        best = np.repeat(np.maximum.reduceat(scores, firsts), np.diff(firsts, append=len(node)))
        moves = np.flatnonzero((scores == best) & is_open & (label != labels[node]))
        moves = moves[np.lexsort((-scores[moves], label[moves]))]
        rank = np.arange(len(moves)) - np.searchsorted(label[moves], label[moves])
        moves = moves[rank < room - sizes[label[moves]]]
        np.subtract.at(sizes, labels[node[moves]], 1)
        np.add.at(sizes, label[moves], 1)
        labels[node[moves]] = label[moves]


def _deal(pieces: Pieces, clusters: np.ndarray, parts: int, seed: int) -> np.ndarray:
    """Each node's part, by METIS on the clusters. Only their heaviest links are kept."""
    count, most = int(clusters.max()) + 1, max(len(clusters), 2**16)
    links = scipy.sparse.csr_array((count, count), dtype=np.int64)
    for piece in pieces():
        ends = clusters[piece][:, clusters[piece[0]] < clusters[piece[1]]]
        links += scipy.sparse.csr_array((np.ones(ends.shape[1], np.int64), ends), links.shape)
        if links.nnz > most:
            links.data[np.argpartition(links.data, -most)[:-most]] = 0
            links.eliminate_zeros()
    links = (links + links.T).tocsr()
    weights = np.bincount(clusters), links.data if links.nnz else None
    problem = metis.Problem(links.indptr, links.indices, parts, seed, "cut", *weights)
    return metis.cut(problem)[clusters]
