"""Checking what a reader found for one graph, and making a `Dataset` of it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jraph import GraphsTuple

from jgraph.data import sparse
from jgraph.data.checks import check_features_fit, check_ids, check_size, finite_floats
from jgraph.data.dataset import Dataset, Target
from jgraph.data.labels import checked_labels, checked_names, checked_splits, named_classes
from jgraph.data.transforms import stratified_split
from jgraph.errors import InputError

DEFAULT_SHARES = 0.6, 0.2, 0.2


class Arrays(NamedTuple):
    """A reader's result, in whatever types the files have."""

    name: str
    features: Any
    """A NumPy array, a SciPy sparse matrix or None."""
    senders: np.ndarray
    receivers: np.ndarray
    labels: np.ndarray
    splits: Mapping[str, np.ndarray]
    """Masks of [nodes] or [nodes, alternatives]. One that is absent is empty, unless all are."""
    weights: np.ndarray | None = None
    texts: Sequence[str] | None = None
    ids: Sequence[str] | None = None
    pairs: np.ndarray | None = None
    """The links that the labels and splits belong to, if they are not the nodes'."""
    target: Target | None = None
    """What the labels are, if the reader has settled that."""
    class_names: Sequence[str] | None = None
    encodings: list[dict[str, Any]] | None = None
    notes: Sequence[str] = ()
    metric: str | None = None
    edge_features: np.ndarray | None = None
    """They take the place of the `weights`."""


def assemble(
    arrays: Arrays, target: Target | None = None, split_index: int = 0, keeps_sparse: bool = False
) -> Dataset:
    features = arrays.features
    if features is not None:
        features = features[:, None] if features.ndim == 1 else features
        if features.ndim != 2:
            raise InputError(f"the features must be [nodes, width], not {list(features.shape)}")
    nodes = (np.atleast_1d(arrays.labels) if features is None else features).shape[0]
    if arrays.texts is not None:
        if arrays.pairs is None and len(arrays.texts) != nodes:
            raise InputError(f"there are {nodes} nodes but {len(arrays.texts)} texts")
        nodes = len(arrays.texts)
    edges = len(arrays.senders)
    if not nodes:
        raise InputError("the graph has no nodes")
    check_size(nodes, edges)
    check_ids(arrays.senders, arrays.receivers, nodes)
    graph = GraphsTuple(
        nodes=checked_features(features, keeps_sparse),
        edges=_by_edge(arrays, edges),
        senders=arrays.senders.astype(np.int32, copy=False),
        receivers=arrays.receivers.astype(np.int32, copy=False),
        globals=None,
        n_node=np.array([nodes], np.int32),
        n_edge=np.array([edges], np.int32),
    )
    pairs = arrays.pairs
    count, item = (nodes, "node") if pairs is None else (len(pairs), "link")
    target = target or arrays.target
    labels, class_names, notes = named_classes(arrays.labels, arrays.class_names, target)
    labels = checked_labels(labels, count, target, item)
    splits = arrays.splits or stratified_split(labels, DEFAULT_SHARES, seed=0)
    return Dataset(
        arrays.name,
        graph,
        labels,
        checked_splits(splits, labels, split_index, item),
        "nodes" if pairs is None else "links",
        texts=arrays.texts,
        ids=arrays.ids,
        pairs=pairs,
        class_names=checked_names(class_names, labels),
        notes=[*arrays.notes, *notes] or (),
        metric=arrays.metric,
        encodings=arrays.encodings,
    )


def checked_features(features: Any, keeps_sparse: bool = True) -> Any:
    if features is None or not features.shape[1]:
        return None
    if not sparse.is_sparse(features):
        return finite_floats(np.asarray(features), "features", "node")
    if keeps_sparse:
        return sparse.compact(sparse.checked(features))
    check_features_fit(*features.shape)
    return sparse.dense(sparse.checked(features))


def _by_edge(arrays: Arrays, edges: int) -> np.ndarray | None:
    if (rows := arrays.edge_features) is None:
        return None if arrays.weights is None else _weights(arrays.weights, edges)
    if rows.ndim != 2 or len(rows) != edges:
        raise InputError(f"there are {edges} edges, but edge features of shape {rows.shape}")
    return finite_floats(rows, "edge features", "edge")


def _weights(weights: np.ndarray, edges: int) -> np.ndarray:
    if weights.shape not in ((edges,), (edges, 1)):
        raise InputError(f"there are {edges} edges, but edge weights of shape {weights.shape}")
    return checked_weights(weights.reshape(-1))


def checked_weights(weights: np.ndarray, start: int = 0) -> np.ndarray:
    """Those of the edges from `start` on."""
    weights = finite_floats(weights, "edge weights", "edge", start)
    if len(negative := np.flatnonzero(weights < 0)):
        raise InputError(
            f"there are {len(negative)} negative edge weights, the first {weights[negative[0]]:g} "
            f"at edge {start + negative[0]}; GCN takes the square root of their sums"
        )
    return weights
