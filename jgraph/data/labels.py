"""Checking labels and splits, of nodes or of graphs."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from jgraph.data.dataset import SPLITS, Target, labelled
from jgraph.errors import InputError

_MAX_CLASSES = 2**16


def mask_of(ids: np.ndarray, count: int, item: str = "node") -> np.ndarray:
    """For a split that is stored as ids."""
    if len(wrong := ids[(ids < 0) | (ids >= count)]):
        raise InputError(f"a split has the {item} id {wrong[0]}, but there are {count} {item}s")
    return np.isin(np.arange(count), ids)


def named_classes(
    labels: np.ndarray, names: Sequence[str] | None
) -> tuple[np.ndarray, Sequence[str] | None]:
    """Labels that are strings become their alphabetical places. An empty one is none."""
    if labels.dtype.kind not in "US" or labels.ndim != 1:
        return labels, names
    distinct, places = np.unique(np.append(labels.astype(str), ""), return_inverse=True)
    return places[:-1] - 1, distinct[1:].tolist()


def checked_names(names: Sequence[str] | None, labels: np.ndarray) -> list[str] | None:
    """The names of the classes up to the last one that occurs, if the labels are classes."""
    if names is None or labels.ndim != 1:
        return None
    if len(set(names)) < len(names) or len(names) <= labels.max():
        raise InputError(f"the {labels.max() + 1} classes need as many names, all different")
    return list(names[: labels.max() + 1])


def checked_labels(labels: np.ndarray, count: int, target: Target | None, item: str) -> np.ndarray:
    """The labels of `count` nodes or graphs, as `Dataset` holds them."""
    if labels.ndim not in (1, 2) or len(labels) != count or not labels.size:
        raise InputError(f"there are {count} {item}s, but labels of shape {labels.shape}")
    if labels.dtype.kind not in "biuf":
        raise InputError(f"the labels must be numbers, not {labels.dtype}")
    table = labels.reshape(count, -1)
    if np.isinf(table).any():
        raise InputError(f"{item} {np.argwhere(np.isinf(table))[0, 0]} has an infinite label")
    missing = np.isnan(table)
    could_be_flags = target == "multilabel" or (target is None and table.shape[1] > 1)
    if item == "graph" and could_be_flags and set(np.unique(table)) == {-1, 0, 1}:
        missing = table == -1
        table = np.where(missing, np.nan, table)
    binary = ((table == 0) | (table == 1) | missing).all()
    several = target == "multilabel" or (table.shape[1] > 1 and target != "values")
    if binary and several and missing.any() and item == "node":
        raise InputError("the labels are rows of 0 and 1 with NaN among them; each needs a value")
    whole = table.dtype.kind != "f" or np.array_equal(table, np.floor(table), equal_nan=True)
    one_hot = table.shape[1] > 1 and binary and (table.sum(1) <= 1).all()
    if item == "graph" and target is None:  # A row of zeros is then negative in every task.
        one_hot = one_hot and table.any(1).all()
    could_be_classes = one_hot or (whole and table.shape[1] == 1)
    target = target or ("classes" if could_be_classes else "multilabel" if binary else "values")
    if target == "values":
        if item == "node":
            table = np.where(missing.any(1, keepdims=True), np.nan, table)
        return _values(table)
    if target == "multilabel":
        if not binary:
            raise InputError("multilabel targets must all be 0 or 1")
        return np.where(missing, -1, table).astype(np.int8) if missing.any() else table.astype(bool)
    if not could_be_classes:
        raise InputError(f"classes must be one whole number for each {item}, or one-hot rows")
    if one_hot:
        return np.where(table.any(1), table.argmax(1), -1).astype(np.int32)
    classes = np.nan_to_num(table[:, 0].astype(np.float64), nan=-1)
    if classes.max() >= _MAX_CLASSES:
        raise InputError(
            f"the label {classes.max():.0f} is past the limit of {_MAX_CLASSES:,} classes, counted "
            "from 0. For regression, pass --target values"
        )
    return np.maximum(classes, -1).astype(np.int32)


def _values(table: np.ndarray) -> np.ndarray:
    known = table[np.isfinite(table).all(1)].astype(np.float64)
    with np.errstate(over="ignore"):
        rounding = np.abs(known.astype(np.float32) - known)
    if len(known) and (np.ptp(known, axis=0) > 0).dot(rounding.max(0) > 0.01 * known.std(0)):
        raise InputError(
            "float32 cannot tell the targets apart; subtract their mean, or scale them"
        )
    return table.astype(np.float32)


def checked_splits(
    splits: Mapping[str, np.ndarray], labels: np.ndarray, index: int, item: str
) -> dict[str, np.ndarray]:
    count = len(labels)
    masks = {split: np.zeros(count, bool) for split in SPLITS}
    for split, mask in splits.items():
        if mask.ndim not in (1, 2) or len(mask) != count or not np.isin(mask, (0, 1)).all():
            raise InputError(
                f"the {split} mask must be true or false for each of the {count} {item}s, "
                f"but is {mask.dtype} of shape {mask.shape}"
            )
    tables = {split: mask.reshape(count, -1) for split, mask in splits.items()}
    choices = min((table.shape[1] for table in tables.values() if table.shape[1] != 1), default=1)
    if not 0 <= index < choices:
        raise InputError(f"there is no split {index}: the data has {choices}, numbered from 0")
    for split, table in tables.items():
        masks[split] = table[:, index % table.shape[1]].astype(bool)
        if len(unlabelled := np.flatnonzero(masks[split] & ~labelled(labels))):
            raise InputError(f"{item} {unlabelled[0]} is in the {split} split but has no label")
    for first, second in combinations(SPLITS, 2):
        if shared := (masks[first] & masks[second]).sum():
            message = f"{shared:,} {item}s are in both the {first} and the {second} split"
            warnings.warn(f"{message}, which flatters the {second} score", stacklevel=1)
    return masks
