"""Signs that a run's score is not what it seems: a baseline, a leak, and training cut short."""

import statistics
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jgraph.data import Dataset, HeteroDataset, sparse, transforms
from jgraph.data.collate import starts
from jgraph.data.dataset import known
from jgraph.data.lazy_rows import LazyRows
from jgraph.data.transforms.tokens import Tokens
from jgraph.errors import TrainingWarning
from jgraph.training.metrics import Metric, as_float
from jgraph.training.objective import Monitor, Row

_FAST_FALL = 0.05
"""Of the loss, from the last but one tenth of the epochs to the last."""
_FEWEST_ROWS, _MOST_ROWS = 10, 1000
_MOST_SPARSE_COLUMNS = 2**13
"""Of wider sparse features, only so many of the fullest are searched for a leak."""
_PERFECT_CORRELATION = 0.99999


def baseline(dataset: Dataset, metric: Metric) -> Row:
    """The `val_score` and `test_score` of always answering as the training labels mostly are."""
    trained = dataset.labels[dataset.splits["train"]]
    if trained.ndim == 1:
        answer = np.log1p(np.bincount(trained, minlength=dataset.classes))
    elif trained.dtype.kind != "f":
        answer = (trained == 1).sum(0) - (trained == 0).sum(0)
    else:
        answer = transforms.moments(trained)[0]

    @jax.jit
    def scores(answer: jax.Array, labels: jax.Array, masks: dict[str, jax.Array]) -> Any:
        outputs = jnp.tile(answer, (len(labels), 1))
        return {name: metric.measure(outputs, labels, mask) for name, mask in masks.items()}

    masks = {f"{split}_score": dataset.splits[split] for split in ("val", "test")}
    # All graphs of a set are taken, so that its folds share one compilation.
    rows = np.any(list(masks.values()), 0) | (dataset.level == "graphs")
    scored = {name: mask[rows] for name, mask in masks.items() if mask.any()}
    found = jax.device_get(scores(answer.astype(np.float32), dataset.labels[rows], scored))
    return {name: as_float(found[name]) if name in found else None for name in masks}


def check_result(result: dict[str, Any], rows: Sequence[Row], monitor: Monitor, unit: str) -> None:
    score, usual = result["val_score"], result.get("baseline", {}).get("val_score")
    if monitor.mode == "last":
        return
    if (
        score is not None
        and usual is not None
        and monitor.rank({"val_score": score}) <= monitor.rank({"val_score": usual})
    ):
        _warn(
            "the model does no better than always answering the commonest class, or the mean: its "
            f"validation {monitor.metric} is {score:.4g}, and that baseline's {usual:.4g}"
        )
    _check_converged(rows, result["best_epoch"], unit)


def _check_converged(rows: Sequence[Row], best_epoch: int, unit: str) -> None:
    losses = [loss for row in rows if (loss := row["loss"]) is not None]
    if len(losses) < 2 or best_epoch != rows[-1]["epoch"]:
        return
    window = max(len(losses) // 10, 1)
    before, last = (
        statistics.fmean(losses[-2 * window : -window]),
        statistics.fmean(losses[-window:]),
    )
    if before - last > _FAST_FALL * abs(before):
        _warn(
            f"the loss was still falling fast, from {before:.4g} to {last:.4g}, and the last of "
            f"the {best_epoch} {unit} was the best. More {unit} should give a better model"
        )


def check_data(dataset: Dataset) -> None:
    """Warn if nothing validates, or if one column alone gives every validation label."""
    train, val = (np.flatnonzero(dataset.splits[split]) for split in ("train", "val"))
    if not len(val):
        _warn(f"{dataset.name} has no validation split, so the last epoch is kept, unchecked")
    nodes = dataset.graph.nodes
    features = nodes.features if isinstance(nodes, Tokens) else nodes
    if isinstance(dataset, HeteroDataset):
        features = dataset.graph.features(dataset.node_type)
    is_table = isinstance(features, sparse.Features | LazyRows)
    if not is_table or len(val) < _FEWEST_ROWS or not len(train):
        return
    rng = np.random.default_rng(0)
    train, val = (rng.permutation(rows)[:_MOST_ROWS] for rows in (train, val))
    names, columns = _columns(dataset, features, np.append(train, val))
    given, asked = np.split(columns, [len(train)])
    if dataset.target == "classes":
        leaks = _gives_classes(given, dataset.labels[train], asked, dataset.labels[val])
    else:
        leaks = _gives_a_target(asked, dataset.labels[val])
    if leaks.any():
        _warn(
            f"{names[leaks.argmax()]} alone predicts the validation labels perfectly. If it is "
            "made from them, leave it out, or the scores will not hold on new data"
        )


def _columns(dataset: Dataset, features: Any, rows: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Of a graph, its nodes' means. A table's categories are one column again, of their numbers."""
    if dataset.level == "graphs":
        sizes = dataset.graph.n_node
        own = (
            features[first : first + size]
            for first, size in zip(starts(sizes)[rows], sizes[rows], strict=True)
        )
        values = np.stack([nodes.sum(0) / max(len(nodes), 1) for nodes in own])
    elif sparse.is_sparse(features) and features.shape[1] > _MOST_SPARSE_COLUMNS:
        sample = features[rows]
        present, entries = np.unique(sample.indices, return_counts=True)
        fullest = np.sort(present[np.argsort(-entries, kind="stable")[:_MOST_SPARSE_COLUMNS]])
        return [f"feature {column} (from 0)" for column in fullest], sample[:, fullest].toarray()
    else:
        values = sparse.dense(features[rows]).astype(np.float32)
    owner = dataset.node_type if isinstance(dataset, HeteroDataset) else None
    encodings = [one for one in dataset.encodings or [] if one.get("of") == owner]
    widths = [len(one.get("values", [0])) for one in encodings]
    if sum(widths) != values.shape[1]:
        return [f"feature {column} (from 0)" for column in range(values.shape[1])], values
    names, columns = [], []
    for encoding, block in zip(encodings, np.split(values, np.cumsum(widths), 1), strict=False):
        if encoding.get("kind") == "categories":
            block = block @ np.arange(1, block.shape[1] + 1)[:, None]
        names += [f"the column {encoding['name']}"] * block.shape[1]
        columns.append(block)
    return names, np.concatenate(columns, 1)


def _gives_classes(
    given: np.ndarray, classes: np.ndarray, asked: np.ndarray, truth: np.ndarray
) -> np.ndarray:
    """For each column, whether the training row with the nearest value always has the class."""
    is_perfect = np.full(given.shape[1], len(set(truth)) > 1)
    for row, label in zip(asked, truth, strict=True):
        if not len(left := np.flatnonzero(is_perfect)):
            break
        is_perfect[left] = classes[np.abs(given[:, left] - row[left]).argmin(0)] == label
    return is_perfect


def _gives_a_target(asked: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """For each column, whether one of the labels or values is a linear function of it."""
    is_perfect = np.zeros(asked.shape[1], bool)
    for target, is_known in zip(truth.T, known(truth).T, strict=True):
        if is_known.sum() >= _FEWEST_ROWS:
            x, y = (one[is_known] - one[is_known].mean(0, np.float64) for one in (asked, target))
            lengths = np.linalg.norm(x, axis=0) * np.linalg.norm(y)
            is_perfect |= np.abs(y @ x) > _PERFECT_CORRELATION * lengths
    return is_perfect


def _warn(message: str) -> None:
    warnings.warn(message, TrainingWarning, stacklevel=1)
