"""Checking a `Dataset` that a user has built or changed, and not a reader."""

import numpy as np

from jgraph.data.dataset import SPLITS, Dataset, labelled
from jgraph.data.hetero import HeteroGraph
from jgraph.data.hetero_dataset import HeteroDataset
from jgraph.errors import InputError


def check_dataset(dataset: Dataset) -> None:
    if isinstance(dataset.graph, HeteroGraph) != isinstance(dataset, HeteroDataset):
        raise InputError(
            "a HeteroGraph goes with jgraph.data.HeteroDataset, and no other graph does"
        )
    labels = dataset.labels
    if isinstance(dataset, HeteroDataset):
        sizes = np.array([dataset.graph.num_nodes(str(dataset.metadata.target))])
    else:
        sizes = np.asarray(dataset.graph.n_node)
    if not isinstance(labels, np.ndarray) or not _has_a_known_form(labels):
        raise InputError(
            "a Dataset's `labels` are a NumPy array: integers of shape [rows] for classes, "
            "floats of [rows, targets] for values, or bool of [rows, labels]; not "
            f"{getattr(labels, 'dtype', type(labels).__name__)} of {list(np.shape(labels))}"
        )
    rows = {"nodes": sizes.sum(), "graphs": len(sizes)}.get(dataset.level, len(labels))
    if len(labels) != rows:
        raise InputError(
            f"the Dataset has {len(labels):,} `labels`, but {rows:,} {dataset.level}. Its `level` "
            "says whether they belong to nodes or to graphs"
        )
    if set(dataset.splits) != set(SPLITS):
        raise InputError(
            f"a Dataset's `splits` are train, val and test, not {list(dataset.splits)}"
        )
    for name, mask in dataset.splits.items():
        if not isinstance(mask, np.ndarray) or mask.dtype != bool or mask.shape != (rows,):
            raise InputError(f"the split {name} must be a boolean NumPy mask of shape [{rows}]")
        if missing := np.count_nonzero(mask & ~labelled(labels)):
            raise InputError(f"the split {name} has {missing:,} {dataset.level} without a label")


def _has_a_known_form(labels: np.ndarray) -> bool:
    if labels.ndim == 1:
        return labels.dtype.kind in "iu"
    return labels.ndim == 2 and (labels.dtype.kind in "fb" or labels.dtype == np.int8)
