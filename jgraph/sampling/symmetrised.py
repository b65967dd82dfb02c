"""A graph with each linked pair once in both directions, in memory or in the cache on a disk."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.sparse
from jraph import GraphsTuple

from jgraph.data import Dataset
from jgraph.data.in_edges import bounds_of, in_runs
from jgraph.data.io.array_files import ArrayWriter
from jgraph.data.io.cache import cache_folder
from jgraph.data.io.mapped import MappedDataset, stored_edges
from jgraph.data.transforms.paths import adjacency
from jgraph.errors import InputError
from jgraph.kernels.sampler import Sampler

INWARD, OUTWARD = 4, 1
"""The bits of an entry in row v and column u: the data has the edge from u to v, or from v to u."""
_FORMAT = 1
_ARRAYS = "bounds", "columns", "directions"


class Symmetrised:
    """Each node is linked to itself too. `directions` knows which edges the data gave."""

    def __init__(self, dataset: Dataset | GraphsTuple) -> None:
        graph = dataset.graph if isinstance(dataset, Dataset) else dataset
        self.nodes = nodes = int(np.sum(graph.n_node))
        if isinstance(dataset, MappedDataset) and stored_edges(dataset):
            bounds, columns, self.directions = _cached(dataset)
        else:
            given = adjacency(np.asarray(graph.senders), np.asarray(graph.receivers), nodes)
            given, loops = given.astype(np.int8), scipy.sparse.eye_array(nodes, dtype=np.int8)
            links = (INWARD * given.T + OUTWARD * given.maximum(loops)).tocsr()
            links.sort_indices()
            bounds, columns, self.directions = links.indptr, links.indices, links.data
        self.sampler = Sampler(bounds, columns)


def _cached(dataset: MappedDataset) -> list[np.ndarray]:
    folder = cache_folder("ego-graphs") / f"links-{_FORMAT}-{dataset.folder.record['digest'][:32]}"
    try:
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                _write(dataset.graph, len(dataset.labels), draft := Path(scratch) / "draft")
                if not folder.exists():  # Another process may have been quicker.
                    draft.rename(folder)
        return [np.load(folder / f"{name}.npy", mmap_mode="r") for name in _ARRAYS]
    except (OSError, ValueError, EOFError) as error:
        raise InputError(
            f"the cache {folder} cannot be used ({error}); it may be deleted"
        ) from error


def _write(graph: GraphsTuple, nodes: int, folder: Path) -> None:
    from jgraph.data.io import external  # It loads PyArrow.

    def pieces() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for run in in_runs(nodes):
            own = np.arange(run.start, run.stop)
            yield own, own, np.full(len(own), OUTWARD, np.int8)
        for run in in_runs(len(graph.senders)):
            senders, receivers = graph.senders[run], graph.receivers[run]
            yield senders, receivers, np.full(len(senders), INWARD, np.int8)
            yield receivers, senders, np.full(len(senders), OUTWARD, np.int8)

    folder.mkdir()
    counts = np.zeros(nodes, np.int64)
    with (
        ArrayWriter(folder / "columns.npy", np.int32) as columns,
        ArrayWriter(folder / "directions.npy", np.int8) as directions,
    ):
        for others, own, bits in external.sorted_edges(pieces(), folder.parent, np.bitwise_or):
            columns.add(others)
            directions.add(bits)
            np.add.at(counts, own, 1)
    np.save(folder / "bounds.npy", bounds_of(counts))
