"""Changes to the nodes' features."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from jgraph.data import sparse
from jgraph.data.collate import in_batches
from jgraph.data.dataset import Dataset
from jgraph.data.in_edges import AT_ONCE
from jgraph.data.io.mapped import MappedDataset, stored_edges
from jgraph.data.io.parts import Outline
from jgraph.data.lazy_rows import LazyRows

_DEGREE_BINS = 16
ROW_LENGTH = 4.0


def with_compact_features(dataset: Dataset) -> Dataset:
    """Sparse if they are mostly zeros, and otherwise dense."""
    if isinstance(dataset, Outline | MappedDataset) or not dataset.width:
        return dataset
    return with_features(dataset, sparse.compact(dataset.graph.nodes))


def with_dense_features(dataset: Dataset) -> Dataset:
    features = dataset.graph.nodes
    return with_features(dataset, sparse.dense(features)) if sparse.is_sparse(features) else dataset


def with_unit_rows(dataset: Dataset) -> Dataset:
    return with_changed_rows(dataset, unit_rows)


def with_changed_rows(dataset: Dataset, change: Callable[[Any], Any]) -> Dataset:
    """A mapped graph's features are changed only as they are read."""
    rows, is_lazy = dataset.graph.nodes, isinstance(dataset, MappedDataset)
    return with_features(dataset, LazyRows(rows, change) if is_lazy else change(rows))


def unit_rows(features: sparse.Features) -> sparse.Features:
    """Scale each node's features so that their absolute values sum to 1."""
    totals = abs(features).sum(1)
    return sparse.rows_divided(features, totals + (totals == 0))


def standardised(dataset: Dataset) -> Dataset:
    """Give each feature mean 0 and deviation 1 over the training nodes."""
    dataset = with_dense_features(dataset)
    features = dataset.graph.nodes
    if isinstance(dataset, MappedDataset):
        return scaled(
            dataset, dataset.scaling or moments_in_blocks(features, dataset.splits["train"])
        )
    return scaled(dataset, dataset.scaling or moments(features[dataset.splits["train"]]))


def rescaled(dataset: Dataset) -> Dataset:
    """Divide all features by one number, so that their unit does not matter.

    The root mean square of the rows' Euclidean lengths becomes `ROW_LENGTH`. Zeros stay zeros.
    """
    features, scaling = dataset.graph.nodes, dataset.scaling
    if isinstance(dataset, Outline):  # Its features are divided once they are on the devices.
        scaling = scaling or _dividing(dataset.width, dataset.folder.row_length())
        return replace(dataset, scaling=scaling)
    if isinstance(dataset, MappedDataset) and features is dataset.folder.array("nodes"):
        scaling = scaling or _dividing(dataset.width, dataset.folder.row_length())
    scaling = scaling or common_scale(features)
    divisor = scaling[1][0]
    return with_changed_rows(
        replace(dataset, scaling=scaling),
        lambda rows: sparse.rows_divided(rows, np.full(rows.shape[0], divisor)),
    )


def common_scale(rows: sparse.Features) -> tuple[np.ndarray, np.ndarray]:
    """What `rescaled` subtracts from each column, and divides it by."""
    return _dividing(rows.shape[1], sparse.row_length(rows, rows.shape[0]))


def _dividing(width: int, row_length: float) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros(width, np.float32), np.full(width, row_length / ROW_LENGTH or 1, np.float32)


def scaled(dataset: Dataset, scaling: tuple[np.ndarray, np.ndarray]) -> Dataset:
    centre, scale = scaling
    return with_changed_rows(
        replace(dataset, scaling=scaling), lambda rows: (rows - centre) / scale
    )


def moments_in_blocks(features: Any, mask: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """`moments` of the rows in the `mask`, or of all, with few of them in memory at a time."""
    ids = np.arange(len(features)) if mask is None else np.flatnonzero(mask)
    first = features[ids[:1]][0].astype(np.float64)  # A constant column then has exactly no spread.
    sums, squares = np.zeros((2, len(first)))
    for some in in_batches(ids, max(AT_ONCE // len(first), 1)):
        rows = features[some] - first
        sums, squares = sums + rows.sum(0), squares + np.square(rows).sum(0)
    deviation = np.sqrt(np.maximum(squares / len(ids) - np.square(sums / len(ids)), 0))
    scale = np.where(deviation > 0, deviation, 1)
    return (first + sums / len(ids)).astype(np.float32), scale.astype(np.float32)


def moments(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and deviation, without NaNs. The latter is 1 for a constant column."""
    present = ~np.isnan(rows)
    present |= ~present.any(0)
    rows = np.nan_to_num(rows)
    varies = rows.max(0, where=present, initial=-np.inf) > rows.min(
        0, where=present, initial=np.inf
    )
    deviation = np.where(varies, rows.std(0, np.float64, where=present), 1)
    return rows.mean(0, np.float64, where=present).astype(np.float32), deviation.astype(np.float32)


def with_degree_features(dataset: Dataset) -> Dataset:
    """For the in- and the out-degree d: log₂(1 + d) / 4, and its whole part one-hot."""
    graph, stored = dataset.graph, stored_edges(dataset)
    columns = []
    for kind, ends in enumerate([graph.receivers, graph.senders]):
        counts = stored.degrees[kind] if stored else np.bincount(ends, minlength=graph.n_node.sum())
        size = np.log2(1 + counts)[:, None]
        columns += [size / 4, np.minimum(size // 1, _DEGREE_BINS - 1) == np.arange(_DEGREE_BINS)]
    return with_features(dataset, np.concatenate(columns, 1, dtype=np.float32))


def with_features(dataset: Dataset, features: sparse.Features | LazyRows | None) -> Dataset:
    return replace(dataset, graph=dataset.graph._replace(nodes=features))
