"""A graph with its labels and splits."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
from jraph import GraphsTuple

SPLITS = "train", "val", "test"
Target = Literal["classes", "multilabel", "values"]


@dataclass(frozen=True, eq=False)
class Dataset:
    """What `jgraph.load` returns. All arrays are NumPy's."""

    name: str
    graph: GraphsTuple
    """`nodes` holds the features and `edges` the edge weights. Either may be None."""
    labels: np.ndarray
    """By `target`: int32 [nodes], -1 for none; bool [nodes, labels]; or float32 [nodes, values],
    NaN for none."""
    splits: Mapping[str, np.ndarray]
    """A boolean mask for each of `train`, `val` and `test`."""

    @property
    def target(self) -> Target:
        kinds: dict[str, Target] = {"i": "classes", "b": "multilabel", "f": "values"}
        return kinds[self.labels.dtype.kind]

    @property
    def width(self) -> int:
        """The number of features of a node."""
        features: Any = self.graph.nodes
        return 0 if features is None else features.shape[1]

    @property
    def classes(self) -> int:
        """The number of outputs that a model needs: classes, labels or values."""
        return int(self.labels.max()) + 1 if self.target == "classes" else self.labels.shape[1]

    def digest(self) -> str:
        """Identifies the content, wherever it was read from."""
        digest = hashlib.sha256()
        for array in jax.tree.leaves((self.graph, self.labels, dict(self.splits))):
            digest.update(f"{array.shape}{array.dtype}".encode())
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()

    def __repr__(self) -> str:
        sizes = "/".join(f"{self.splits[name].sum():,}" for name in SPLITS)
        outputs = {"multilabel": "labels", "values": "regression targets"}.get(
            self.target, "classes"
        )
        return (
            f"{self.name}: {len(self.labels):,} nodes, {self.graph.n_edge[0]:,} edges, "
            f"{self.width:,} features, {self.classes:,} {outputs}, split {sizes}"
        )


def labelled(labels: np.ndarray) -> np.ndarray:
    return labels >= 0 if labels.ndim == 1 else np.isfinite(labels).all(1)
