"""A graph with its labels and splits."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import jax
import numpy as np
from jraph import GraphsTuple

from jgraph.data.checks import check_ids, check_size, finite_floats
from jgraph.errors import InputError

SPLITS = "train", "val", "test"


@dataclass(frozen=True, eq=False)
class Dataset:
    """What `jgraph.load` returns. All arrays are NumPy's."""

    name: str
    graph: GraphsTuple
    """`nodes` holds the features, and `edges` the edge weights if there are any."""
    labels: np.ndarray
    """A class for each node, or -1 for none."""
    splits: Mapping[str, np.ndarray]
    """A boolean mask for each of `train`, `val` and `test`."""

    @property
    def width(self) -> int:
        """The number of features of a node."""
        return np.shape(cast(np.ndarray, self.graph.nodes))[1]

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1

    def digest(self) -> str:
        """Identifies the content, wherever it was read from."""
        digest = hashlib.sha256()
        for array in jax.tree.leaves((self.graph, self.labels, dict(self.splits))):
            digest.update(f"{array.shape}{array.dtype}".encode())
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()

    def __repr__(self) -> str:
        graph: Any = self.graph
        sizes = "/".join(f"{self.splits[name].sum():,}" for name in SPLITS)
        return (
            f"{self.name}: {len(self.labels):,} nodes, {len(graph.senders):,} edges, "
            f"{self.width:,} features, {self.classes} classes, split {sizes}"
        )


def node_dataset(
    name: str,
    features: np.ndarray,
    senders: np.ndarray,
    receivers: np.ndarray,
    labels: np.ndarray,
    splits: Mapping[str, np.ndarray],
    weights: np.ndarray | None = None,
) -> Dataset:
    """Check a reader's arrays and bring them to the standard types. An absent split is empty."""
    features = features[:, None] if features.ndim == 1 else features
    if features.ndim != 2 or not features.size:
        raise InputError(f"the features must be [nodes, width], not {list(features.shape)}")
    nodes = len(features)
    check_size(nodes, len(senders))
    check_ids(senders, receivers, nodes)
    graph = GraphsTuple(
        nodes=finite_floats(features, "features", "node"),
        edges=None if weights is None else _weights(weights, len(senders)),
        senders=senders.astype(np.int32, copy=False),
        receivers=receivers.astype(np.int32, copy=False),
        globals=None,
        n_node=np.array([nodes], np.int32),
        n_edge=np.array([len(senders)], np.int32),
    )
    labels = _classes(labels, nodes)
    masks = {split: _mask(splits.get(split), split, labels) for split in SPLITS}
    return Dataset(name, graph, labels, masks)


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


def _classes(labels: np.ndarray, nodes: int) -> np.ndarray:
    if labels.shape not in ((nodes,), (nodes, 1)):
        raise InputError(f"there are {nodes} nodes, but labels of shape {labels.shape}")
    if labels.dtype.kind not in "biuf":
        raise InputError(f"the labels must be numbers, not {labels.dtype}")
    labels = np.nan_to_num(labels.reshape(-1).astype(np.float64), nan=-1)
    if len(wrong := labels[(labels != np.floor(labels)) | (labels >= max(nodes, 2**16))]):
        raise InputError(f"the labels must be class numbers counted from 0, not {wrong[0]:g}")
    return np.maximum(labels, -1).astype(np.int32)


def _mask(mask: np.ndarray | None, split: str, labels: np.ndarray) -> np.ndarray:
    if mask is None:
        return np.zeros(len(labels), bool)
    if mask.shape not in (labels.shape, (len(labels), 1)) or not np.isin(mask, (0, 1)).all():
        raise InputError(
            f"the {split} mask must be true or false for each of the {len(labels)} nodes, "
            f"but is {mask.dtype} of shape {mask.shape}"
        )
    mask = mask.reshape(-1).astype(bool)
    if len(unlabelled := np.flatnonzero(mask & (labels < 0))):
        raise InputError(f"node {unlabelled[0]} is in the {split} split but has no label")
    return mask
