"""Checking labels and splits, of nodes or of graphs."""

import re
import warnings
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from jgraph.data import missing
from jgraph.data.dataset import SPLITS, Target, labelled
from jgraph.errors import InputError

SPLIT_WORDS = {"train": "train", "training": "train", "val": "val", "valid": "val"}
SPLIT_WORDS |= {"validation": "val", "dev": "val", "test": "test", "testing": "test"}
"""What files call each split."""
_MAX_CLASSES = 2**16
_FEW_CLASSES, _SMALL_CLASS = 20, 5
_AMOUNT = re.compile(r"([A-Z]{3} |\W{0,3})\d[\d.,' ]*(e[+-]?\d+)?\D{0,8}")


def mask_of(ids: np.ndarray, count: int, item: str = "node") -> np.ndarray:
    """For a split that is stored as ids."""
    if len(wrong := ids[(ids < 0) | (ids >= count)]):
        raise InputError(f"a split has the {item} id {wrong[0]}, but there are {count} {item}s")
    return np.isin(np.arange(count), ids)


def are_many(classes: int, count: int) -> bool:
    """Whether `count` labels have too many different values for those to be classes."""
    return classes > max(_FEW_CLASSES, count / _SMALL_CLASS)


def are_amounts(names: Sequence[str], count: int) -> bool:
    """Whether the distinct `names` of `count` labels are many, and mostly numbers with a unit."""
    amounts = sum(bool(_AMOUNT.fullmatch(name)) for name in names)
    return are_many(len(names), count) and 2 * amounts > len(names)


def named_classes(
    labels: np.ndarray, names: Sequence[str] | None, target: Target | None
) -> tuple[np.ndarray, Sequence[str] | None, list[str]]:
    """Labels that are strings become their alphabetical places. Last come notes on missing ones."""
    if labels.dtype.kind not in "US" or labels.size != len(labels):
        return labels, names, []
    labels, notes = labels.astype(str).ravel(), []
    if (is_missing := np.isin(labels, missing.WORDS)).any():
        words = ", ".join(np.unique(labels[is_missing]))
        notes.append(f"labels: {words} counts as no label, {is_missing.sum():,} time(s)")
        labels = np.where(is_missing, "", labels)
    distinct, places = np.unique(np.append(labels, ""), return_inverse=True)
    names = distinct[1:].tolist()
    if target == "values" or (target is None and are_amounts(names, int(np.sum(labels != "")))):
        raise InputError(
            f"the labels are strings, such as {str(distinct[-1])!r}. To regress them, convert them "
            "to numbers; for classes, pass --target classes"
        )
    return places[:-1] - 1, names, notes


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
    is_missing = np.isnan(table)
    could_be_flags = target == "multilabel" or (target is None and table.shape[1] > 1)
    if could_be_flags and table.min() == -1 and set(np.unique(table)) == {-1, 0, 1}:
        is_missing = table == -1
        table = np.where(is_missing, np.nan, table)
    binary = ((table == 0) | (table == 1) | is_missing).all()
    whole = table.dtype.kind != "f" or np.array_equal(table, np.floor(table), equal_nan=True)
    one_hot = table.shape[1] > 1 and binary
    if one_hot:  # A node without a label may have a row of NaN.
        one_hot = ((table.sum(1) <= 1) | (is_missing.all(1) & (item == "node"))).all()
    if item == "graph" and target is None:  # A row of zeros is then negative in every task.
        one_hot = one_hot and table.any(1).all()
    could_be_classes = one_hot or (whole and table.shape[1] == 1)
    target = target or ("classes" if could_be_classes else "multilabel" if binary else "values")
    if target == "values":
        return _values(table)
    if target == "multilabel":
        if not binary:
            raise InputError("multilabel targets must all be 0 or 1")
        if is_missing.any():
            return np.where(is_missing, -1, table).astype(np.int8)
        return table.astype(bool)
    if not could_be_classes:
        raise InputError(f"classes must be one whole number for each {item}, or one-hot rows")
    if one_hot:
        return np.where((table == 1).any(1), table.argmax(1), -1).astype(np.int32)
    classes = np.nan_to_num(table[:, 0].astype(np.float64), nan=-1)
    if classes.max() >= _MAX_CLASSES:
        raise InputError(
            f"the label {classes.max():.0f} is past the limit of {_MAX_CLASSES:,} classes, counted "
            "from 0. For regression, pass --target values"
        )
    return np.maximum(classes, -1).astype(np.int32)


def _values(table: np.ndarray) -> np.ndarray:
    for column in table.T:
        known = column[~np.isnan(column)].astype(np.float64)
        with np.errstate(over="ignore"):
            rounding = np.abs(known.astype(np.float32) - known)
        if len(known) and np.ptp(known) > 0 and rounding.max() > 0.01 * known.std():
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
