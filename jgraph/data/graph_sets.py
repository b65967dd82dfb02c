"""Checking what a reader found for a set of many graphs, and making a `Dataset` of it."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jraph import GraphsTuple

from jgraph.data.assemble import Arrays
from jgraph.data.checks import check_ids, check_size, finite_floats
from jgraph.data.dataset import Dataset, Target, labelled
from jgraph.data.io.matrices import dense
from jgraph.data.labels import checked_labels, checked_names, checked_splits, named_classes
from jgraph.data.transforms import stratified_split
from jgraph.errors import InputError

DEFAULT_SHARES = 0.8, 0.1, 0.1
MAX_CATEGORIES = 2**20
_IDS = "Node ids must count on from one graph to the next"


class GraphArrays(NamedTuple):
    """A reader's result. Node ids count on from one graph to the next."""

    name: str
    n_node: np.ndarray
    features: np.ndarray | None
    """Integers are categories, here and for edges."""
    senders: np.ndarray
    receivers: np.ndarray
    edge_features: np.ndarray | None
    labels: np.ndarray
    splits: Mapping[str, np.ndarray]
    target: Target | None = None
    """What the labels are, if the format says."""
    metric: str | None = None
    renumber_classes: bool = False
    """Whether classes may be any integers, such as -1 and 1."""
    class_names: Sequence[str] | None = None
    encodings: list[dict[str, Any]] | None = None
    notes: Sequence[str] = ()


def set_of_one(arrays: Arrays) -> GraphArrays | Arrays:
    """A graph as a set of one, unless its nodes have labels, or features made from columns."""
    if arrays.labels.dtype.kind not in "if" or labelled(arrays.labels).any() or arrays.encodings:
        return arrays
    if arrays.weights is not None:
        warnings.warn("a set of graphs has no edge weights, so these are unused", stacklevel=1)
    sizes, ends = np.array([len(arrays.labels)]), (arrays.senders, arrays.receivers)
    return GraphArrays(
        arrays.name,
        sizes,
        dense(arrays.features),
        *ends,
        None,
        np.full(1, -1),
        {},
        notes=arrays.notes,
    )


def assemble_graphs(arrays: GraphArrays, target: Target | None, split_index: int) -> Dataset:
    n_node = arrays.n_node
    if n_node.dtype.kind not in "iu" or n_node.min(initial=0) < 0:
        raise InputError("the graphs' sizes must be whole numbers, and not negative")
    n_node = n_node.astype(np.int64)
    nodes, edges = int(n_node.sum()), len(arrays.senders)
    if not nodes:
        raise InputError("no graph has any nodes")
    check_size(nodes, edges)
    check_ids(arrays.senders, arrays.receivers, nodes)
    graph_of = np.repeat(np.arange(len(n_node), dtype=np.int32), n_node)
    owners = graph_of[arrays.senders]
    if len(across := np.flatnonzero(owners != graph_of[arrays.receivers])):
        raise InputError(
            f"edge {across[0]} (counted from 0) leads from one graph to another. {_IDS}"
        )
    if edges and not owners.any() and np.count_nonzero(n_node > 1) > 2:
        warnings.warn(f"every edge lies in the first graph. {_IDS}", stacklevel=1)
    order = np.argsort(owners, kind="stable")
    edge_features = _features(arrays.edge_features, edges, "edge")
    graph = GraphsTuple(
        nodes=_features(arrays.features, nodes, "node"),
        edges=None if edge_features is None else edge_features[order],
        senders=arrays.senders[order].astype(np.int32),
        receivers=arrays.receivers[order].astype(np.int32),
        globals=None,
        n_node=n_node.astype(np.int32),
        n_edge=np.bincount(owners, minlength=len(n_node)).astype(np.int32),
    )
    target = target or arrays.target
    labels, names, notes = named_classes(arrays.labels, arrays.class_names, target)
    is_class = target in (None, "classes") and labels.size == len(labels)
    if arrays.renumber_classes and is_class and np.all(np.nan_to_num(labels) % 1 == 0):
        distinct, places = np.unique(labels.ravel(), return_inverse=True)
        labels = np.where(np.isnan(labels.ravel()), -1, places)
        names = [f"{value:.0f}" for value in distinct]
    labels = checked_labels(labels, len(n_node), target, "graph")
    if not arrays.splits and 0 < (count := np.count_nonzero(~labelled(labels))) < len(labels):
        warnings.warn(
            f"{count:,} of {len(labels):,} graphs are left out, since a label that is NaN or a "
            "negative class is none. Number classes from 0; for regression pass --target values",
            stacklevel=1,
        )
    splits = arrays.splits or stratified_split(labels, DEFAULT_SHARES, seed=0)
    masks = checked_splits(splits, labels, split_index, "graph")
    return Dataset(
        arrays.name,
        graph,
        labels,
        masks,
        "graphs",
        arrays.metric,
        class_names=checked_names(names, labels),
        notes=[*arrays.notes, *notes] or (),
        encodings=arrays.encodings,
    )


def _features(table: np.ndarray | None, rows: int, item: str) -> np.ndarray | None:
    if table is None or not table.size:
        return None
    if table.ndim not in (1, 2) or len(table) != rows:
        raise InputError(f"there are {rows} {item}s, but {item} features of shape {table.shape}")
    table = table.reshape(rows, -1)
    if table.dtype.kind not in "iu":
        return finite_floats(table, f"{item} features", item)
    if table.min() < 0 or table.max() >= MAX_CATEGORIES:
        raise InputError(
            f"integer {item} features are categories, from 0 to {MAX_CATEGORIES - 1:,}, but these "
            f"run from {table.min()} to {table.max()}. If they are quantities, save them as floats"
        )
    return table.astype(np.int32)
