"""A graph's ego graphs and neighbourhoods, each around one root."""

import hashlib
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse
from jraph import GraphsTuple

from jgraph.data.collate import in_batches, runs
from jgraph.data.io.cache import cache_folder
from jgraph.errors import InputError
from jgraph.kernels.sampler import TELEPORT, TOLERANCE, Sampler
from jgraph.progress import progress_bar
from jgraph.sampling.symmetrised import INWARD, OUTWARD, Symmetrised

_FORMAT = 1
_ROOTS_A_CALL = 512


class Subgraphs(NamedTuple):
    """Subgraph i is induced by `members[first[i]:][: n_node[i]]`."""

    graph: Symmetrised
    roots: np.ndarray
    members: np.ndarray
    first: np.ndarray
    n_node: np.ndarray
    n_edge: np.ndarray

    def take(self, chosen: np.ndarray) -> GraphsTuple:
        """A batch whose `nodes` are (ids in the graph, is the root), and `edges` is given."""
        n_node, n_edge = self.n_node[chosen], self.n_edge[chosen]
        ids = np.asarray(self.members[runs(self.first[chosen], n_node)])
        found = self.graph.sampler.induce(ids, n_node, int(n_edge.sum()))
        nodes = ids, ids == np.repeat(self.roots[chosen], n_node)
        arrays = found.receivers, found.senders, None, n_node, n_edge
        return GraphsTuple(nodes, self.graph.directions[found.entries] & INWARD > 0, *arrays)


def whole(graph: Symmetrised) -> Subgraphs:
    """One subgraph, of all nodes."""
    zero, edges = np.zeros(1, np.int64), len(graph.directions) - graph.nodes
    return Subgraphs(graph, zero, np.arange(graph.nodes), zero, zero + graph.nodes, zero + edges)


def neighbourhoods(graph: Symmetrised, roots: np.ndarray, hops: int) -> Subgraphs:
    """What each root reaches along at most `hops` of the given edges."""
    places = np.arange(len(roots)), roots
    reached = scipy.sparse.csr_array((np.ones(len(roots), bool), places), (len(roots), graph.nodes))
    for _ in range(hops):
        members, bounds = np.unique(reached.indices), graph.sampler.bounds
        degrees = bounds[members + 1] - bounds[members]
        entries = runs(bounds[members], degrees)
        is_outward = graph.directions[entries] & OUTWARD > 0
        ends = np.repeat(members, degrees), graph.sampler.columns[entries]
        reached = reached + reached @ scipy.sparse.csr_array((is_outward, ends), (graph.nodes,) * 2)
    n_node = np.diff(reached.indptr)
    n_edge = graph.sampler.induce(reached.indices, n_node, 0).n_edge
    return Subgraphs(graph, roots, reached.indices, reached.indptr[:-1], n_node, n_edge)


def ego_graphs(
    graph: Symmetrised, roots: np.ndarray, size: int, pushes: int, progress: bool
) -> Subgraphs:
    """Each root's local cluster. They are sampled once, and then mapped from the disk."""
    size, roots = min(size, graph.nodes, pushes), roots.astype(np.int32)
    digest = hashlib.sha256(repr((graph.nodes, len(roots), size, pushes)).encode())
    for part in graph.sampler.bounds, graph.sampler.columns, roots, np.array([TELEPORT, TOLERANCE]):
        digest.update(part.data)
    path = cache_folder("ego-graphs") / f"{_FORMAT}-{digest.hexdigest()[:32]}.npy"
    try:
        if not path.exists():
            _sample(graph.sampler, roots, size, pushes, path, progress)
        table = np.load(path, mmap_mode="r").reshape(len(roots), size + 2)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"the cache {path} cannot be used ({error}); it may be deleted") from error
    first = np.arange(len(roots), dtype=np.int64) * (size + 2)
    return Subgraphs(graph, roots, table.reshape(-1), first, *np.array(table[:, size:]).T)


def _sample(
    sampler: Sampler, roots: np.ndarray, size: int, pushes: int, path: Path, progress: bool
) -> None:
    """Each row has the members, then how many nodes and edges there are."""

    def rows(some: np.ndarray) -> np.ndarray:
        members = sampler.local_clusters(some, size, pushes)
        n_node = np.count_nonzero(members >= 0, axis=1)
        n_edge = sampler.induce(members[members >= 0], n_node, 0).n_edge
        return np.column_stack([members, n_node, n_edge]).astype("<i4")

    pieces = in_batches(roots, _ROOTS_A_CALL)
    header = {"descr": "<i4", "fortran_order": False, "shape": (len(roots), size + 2)}
    with (
        tempfile.TemporaryDirectory(dir=path.parent) as scratch,
        ThreadPoolExecutor(os.cpu_count()) as threads,
        progress_bar("sampling ego graphs", len(roots), progress) as bar,
    ):
        with (draft := Path(scratch) / path.name).open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for piece in threads.map(rows, pieces):
                file.write(piece.data)
                bar.update(len(piece))
        draft.replace(path)
