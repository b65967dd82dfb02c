"""Dealing labelled rows to the training, validation and test splits."""

from collections.abc import Sequence

import numpy as np

from jgraph.data.dataset import SPLITS, labelled

_VALUE_STRATA = 10
_HELD_OUT_EVERY = 5


def stratified_split(
    labels: np.ndarray, shares: Sequence[float], seed: int
) -> dict[str, np.ndarray]:
    """Deal the labelled rows of each stratum to train, val and test in the given shares."""
    order, strata = _by_stratum(labels, seed)
    _, starts, sizes = np.unique(strata, return_index=True, return_counts=True)
    # A stratum's first row is at 0, so even a class of one is trained on.
    place = (np.arange(len(order)) - np.repeat(starts, sizes)) / np.repeat(sizes, sizes)
    chosen = np.full(len(labels), -1)
    chosen[order] = np.searchsorted(np.cumsum(shares).round(12), place, side="right")
    return {split: chosen == index for index, split in enumerate(SPLITS)}


def stratified_fold(labels: np.ndarray, folds: int, fold: int, seed: int) -> dict[str, np.ndarray]:
    """Test on `fold`, validate on the next, and train on the others."""
    order, _ = _by_stratum(labels, seed)
    after = np.full(len(labels), -1)
    after[order] = (np.arange(len(order)) - fold) % folds
    return {"train": after > 1, "val": after == 1, "test": after == 0}


def _by_stratum(labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The labelled rows, shuffled within each stratum, and their strata."""
    strata = _strata(labels)
    order = np.random.default_rng(seed).permutation(np.flatnonzero(labelled(labels)))
    order = order[np.argsort(strata[order], kind="stable")]
    return order, strata[order]


def _strata(labels: np.ndarray) -> np.ndarray:
    """A row's class, its rarest label, or the decile of its first value."""
    if labels.ndim == 1:
        return labels
    if labels.dtype.kind != "f":
        labels = labels > 0
        return np.where(labels.any(1), labels[:, np.argsort(labels.sum(0))].argmax(1), -1)
    rank = labels[:, 0].argsort(kind="stable").argsort()
    return rank // max(-(-len(labels) // _VALUE_STRATA), _VALUE_STRATA)


def held_out(labels: np.ndarray, train: np.ndarray) -> np.ndarray:
    """A fifth of the training rows, always the same, that leaves each stratum one to train on."""
    rows = np.flatnonzero(train)
    order, strata = _by_stratum(labels[rows], seed=0)
    can_be_spared = np.append(False, strata[1:] == strata[:-1])
    chosen = np.zeros(len(labels), bool)
    chosen[rows[order[can_be_spared][::_HELD_OUT_EVERY]]] = True
    return chosen
