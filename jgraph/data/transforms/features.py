"""Changes to the nodes' features."""

from dataclasses import replace

import numpy as np

from jgraph.data import sparse
from jgraph.data.dataset import Dataset
from jgraph.data.io.parts import Outline

_DEGREE_BINS = 16
ROW_LENGTH = 4.0


def with_compact_features(dataset: Dataset) -> Dataset:
    """Sparse if they are mostly zeros, and otherwise dense."""
    if isinstance(dataset, Outline) or not dataset.width:
        return dataset
    return with_features(dataset, sparse.compact(dataset.graph.nodes))


def with_dense_features(dataset: Dataset) -> Dataset:
    features = dataset.graph.nodes
    return with_features(dataset, sparse.dense(features)) if sparse.is_sparse(features) else dataset


def with_unit_rows(dataset: Dataset) -> Dataset:
    return with_features(dataset, unit_rows(dataset.graph.nodes))


def unit_rows(features: sparse.Features) -> sparse.Features:
    """Scale each node's features so that their absolute values sum to 1."""
    totals = abs(features).sum(1)
    return sparse.rows_divided(features, totals + (totals == 0))


def standardised(dataset: Dataset) -> Dataset:
    """Give each feature mean 0 and deviation 1 over the training nodes."""
    dataset = with_dense_features(dataset)
    features = dataset.graph.nodes
    return scaled(dataset, dataset.scaling or moments(features[dataset.splits["train"]]))


def rescaled(dataset: Dataset) -> Dataset:
    """Divide all features by one number, so that their unit does not matter.

    The root mean square of the rows' Euclidean lengths becomes `ROW_LENGTH`. Zeros stay zeros.
    """
    if isinstance(dataset, Outline):  # Its features are divided once they are on the devices.
        scaling = dataset.scaling or _dividing(dataset.width, dataset.folder.row_length())
        return replace(dataset, scaling=scaling)
    features = dataset.graph.nodes
    dataset = replace(dataset, scaling=dataset.scaling or common_scale(features))
    assert dataset.scaling is not None
    divisors = np.full(features.shape[0], dataset.scaling[1][0])
    return with_features(dataset, sparse.rows_divided(features, divisors))


def common_scale(rows: sparse.Features) -> tuple[np.ndarray, np.ndarray]:
    """What `rescaled` subtracts from each column, and divides it by."""
    return _dividing(rows.shape[1], sparse.row_length(rows, rows.shape[0]))


def _dividing(width: int, row_length: float) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros(width, np.float32), np.full(width, row_length / ROW_LENGTH or 1, np.float32)


def scaled(dataset: Dataset, scaling: tuple[np.ndarray, np.ndarray]) -> Dataset:
    features = dataset.graph.nodes
    return with_features(replace(dataset, scaling=scaling), (features - scaling[0]) / scaling[1])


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
    graph = dataset.graph
    columns = []
    for ends in graph.receivers, graph.senders:
        size = np.log2(1 + np.bincount(ends, minlength=graph.n_node.sum()))[:, None]
        columns += [size / 4, np.minimum(size // 1, _DEGREE_BINS - 1) == np.arange(_DEGREE_BINS)]
    return with_features(dataset, np.concatenate(columns, 1, dtype=np.float32))


def with_features(dataset: Dataset, features: sparse.Features | None) -> Dataset:
    return replace(dataset, graph=dataset.graph._replace(nodes=features))
