"""Checking what a reader found, and making a `Dataset` of it."""

import warnings
from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np
from jraph import GraphsTuple

from jgraph.data.checks import check_ids, check_size, finite_floats
from jgraph.data.dataset import SPLITS, Dataset, Target, labelled
from jgraph.data.transforms import stratified_split
from jgraph.errors import InputError

DEFAULT_SHARES = 0.6, 0.2, 0.2
_MAX_CLASSES = 2**16


class Arrays(NamedTuple):
    """A reader's result, in whatever types the files have."""

    name: str
    features: np.ndarray | None
    senders: np.ndarray
    receivers: np.ndarray
    labels: np.ndarray
    splits: Mapping[str, np.ndarray]
    """Masks of [nodes] or [nodes, alternatives]. One that is absent is empty, unless all are."""
    weights: np.ndarray | None = None


def assemble(arrays: Arrays, target: Target | None = None, split_index: int = 0) -> Dataset:
    features = arrays.features
    if features is not None:
        features = features[:, None] if features.ndim == 1 else features
        if features.ndim != 2:
            raise InputError(f"the features must be [nodes, width], not {list(features.shape)}")
    nodes = len(np.atleast_1d(arrays.labels) if features is None else features)
    edges = len(arrays.senders)
    if not nodes:
        raise InputError("the graph has no nodes")
    check_size(nodes, edges)
    check_ids(arrays.senders, arrays.receivers, nodes)
    has_features = features is not None and features.size
    graph = GraphsTuple(
        nodes=finite_floats(np.asarray(features), "features", "node") if has_features else None,
        edges=None if arrays.weights is None else _weights(arrays.weights, edges),
        senders=arrays.senders.astype(np.int32, copy=False),
        receivers=arrays.receivers.astype(np.int32, copy=False),
        globals=None,
        n_node=np.array([nodes], np.int32),
        n_edge=np.array([edges], np.int32),
    )
    labels = _labels(arrays.labels, nodes, target)
    splits = arrays.splits or stratified_split(labels, DEFAULT_SHARES, seed=0)
    return Dataset(arrays.name, graph, labels, _masks(splits, labels, split_index))


def mask_of(ids: np.ndarray, nodes: int) -> np.ndarray:
    """For a split that is stored as node ids."""
    if len(wrong := ids[(ids < 0) | (ids >= nodes)]):
        raise InputError(f"a split has the node id {wrong[0]}, but there are {nodes} nodes")
    return np.isin(np.arange(nodes), ids)


def _weights(weights: np.ndarray, edges: int) -> np.ndarray:
    if weights.shape not in ((edges,), (edges, 1)):
        raise InputError(f"there are {edges} edges, but edge weights of shape {weights.shape}")
    weights = finite_floats(weights.reshape(-1), "edge weights", "edge")
    if len(negative := np.flatnonzero(weights < 0)):
        raise InputError(
            f"there are {len(negative)} negative edge weights, the first {weights[negative[0]]:g} "
            f"at edge {negative[0]}; GCN takes the square root of their sums"
        )
    return weights


def _labels(labels: np.ndarray, nodes: int, target: Target | None) -> np.ndarray:
    if labels.ndim not in (1, 2) or len(labels) != nodes or not labels.size:
        raise InputError(f"there are {nodes} nodes, but labels of shape {labels.shape}")
    if labels.dtype.kind not in "biuf":
        raise InputError(f"the labels must be numbers, not {labels.dtype}")
    table = labels.reshape(nodes, -1)
    if np.isinf(table).any():
        raise InputError(f"node {np.argwhere(np.isinf(table))[0, 0]} has an infinite label")
    binary = ((table == 0) | (table == 1)).all()
    if (
        table.shape[1] > 1
        and target != "values"
        and not binary
        and np.isin(np.nan_to_num(table), (0, 1)).all()
    ):
        raise InputError("the labels are rows of 0 and 1 with NaN among them; each needs a value")
    whole = table.dtype.kind != "f" or np.array_equal(table, np.floor(table), equal_nan=True)
    one_hot = table.shape[1] > 1 and binary and (table.sum(1) <= 1).all()
    could_be_classes = one_hot or (whole and table.shape[1] == 1)
    target = target or ("classes" if could_be_classes else "multilabel" if binary else "values")
    if target == "values":
        return _values(table)
    if target == "multilabel":
        if not binary:
            raise InputError("multilabel targets must all be 0 or 1")
        return table.astype(bool)
    if not could_be_classes:
        raise InputError("classes must be one whole number for each node, or one-hot rows")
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
    known = table[labelled(table)].astype(np.float64)
    with np.errstate(over="ignore"):
        rounding = np.abs(known.astype(np.float32) - known)
    if len(known) and (np.ptp(known, axis=0) > 0).dot(rounding.max(0) > 0.01 * known.std(0)):
        raise InputError(
            "float32 cannot tell the targets apart; subtract their mean, or scale them"
        )
    return table.astype(np.float32)


def _masks(
    splits: Mapping[str, np.ndarray], labels: np.ndarray, index: int
) -> dict[str, np.ndarray]:
    nodes = len(labels)
    masks = {split: np.zeros(nodes, bool) for split in SPLITS}
    for split, mask in splits.items():
        if mask.ndim not in (1, 2) or len(mask) != nodes or not np.isin(mask, (0, 1)).all():
            raise InputError(
                f"the {split} mask must be true or false for each of the {nodes} nodes, "
                f"but is {mask.dtype} of shape {mask.shape}"
            )
    tables = {split: mask.reshape(nodes, -1) for split, mask in splits.items()}
    count = min((table.shape[1] for table in tables.values() if table.shape[1] != 1), default=1)
    if not 0 <= index < count:
        raise InputError(f"there is no split {index}: the data has {count}, numbered from 0")
    for split, table in tables.items():
        masks[split] = table[:, index % table.shape[1]].astype(bool)
        if len(unlabelled := np.flatnonzero(masks[split] & ~labelled(labels))):
            raise InputError(f"node {unlabelled[0]} is in the {split} split but has no label")
    for first, second in combinations(SPLITS, 2):
        if shared := (masks[first] & masks[second]).sum():
            message = f"{shared:,} nodes are in both the {first} and the {second} split"
            warnings.warn(f"{message}, which flatters the {second} score", stacklevel=1)
    return masks
