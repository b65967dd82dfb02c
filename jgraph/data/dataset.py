"""A graph, or many, with labels and splits."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
from jraph import GraphsTuple

from jgraph.data import sparse

SPLITS = "train", "val", "test"
Target = Literal["classes", "multilabel", "values"]
Level = Literal["nodes", "graphs"]
DATABASE, MOLECULES = "database", "molecules"
"""The kinds of the first encoding of data that was read from those."""
_SCALING = "fill", "centre", "scale", "log_unit"


@dataclass(frozen=True, eq=False)
class Dataset:
    """A graph with labels and splits, as `jgraph.load` and the converters return it.

    All arrays are NumPy's. `graph` is a GraphsTuple with the features as its `nodes`. `level` says
    whether `labels` has a row for each of its `nodes` or of its `graphs`. Classes are integers of
    shape [rows] with -1 for none, values are floats of [rows, targets] with NaN for none, and sets
    of labels are bool of [rows, labels]. `splits` has a boolean mask for `train`, `val` and `test`.
    """

    name: str
    graph: GraphsTuple
    """`nodes` holds the features. `edges` holds edge features of [edges, columns], or one graph's
    weights of [edges]. Either may be None. Integer features are categories. One graph's features
    may be a SciPy CSR array."""
    labels: np.ndarray
    """A row for each node or graph. By `target`: int32, -1 for none; bool [rows, labels], or int8
    with -1 if some are missing; or float32 [rows, values], NaN for none."""
    splits: Mapping[str, np.ndarray]
    """A boolean mask for each of `train`, `val` and `test`."""
    level: Level | Literal["links"] = "nodes"
    """What the labels belong to. For `graphs`, `graph` is a batch of them all."""
    metric: str | None = None
    """The score that the set is usually published with, if its labels do not tell."""
    texts: Sequence[str] | None = None
    """A text for each node."""
    ids: Sequence[str] | None = None
    """What the files call each node, if not by its position."""
    pairs: np.ndarray | None = None
    """For `links`, the head and the tail that each label belongs to."""
    class_names: Sequence[str] | None = None
    """What the files call each class, if not by its number."""
    notes: Sequence[str] = ()
    """What the reader understood, and what it left out."""
    encodings: list[dict[str, Any]] | None = None
    """How the files' columns became features."""
    scaling: tuple[np.ndarray, np.ndarray] | None = None
    """The means and deviations that a task has standardised the features by, or is to."""

    @property
    def target(self) -> Target:
        """What the labels are: `classes`, `multilabel` or `values`."""
        if self.labels.ndim == 1:
            return "classes"
        return "values" if self.labels.dtype.kind == "f" else "multilabel"

    @property
    def width(self) -> int:
        """The number of features of a node."""
        features = self.graph.nodes
        return 0 if features is None else features.shape[1]

    @property
    def classes(self) -> int:
        """The number of outputs that a model needs: classes, labels or values."""
        return int(self.labels.max()) + 1 if self.target == "classes" else self.labels.shape[1]

    def digest(self) -> str:
        """Identifies the content, wherever it was read from."""
        digest = hashlib.sha256()
        for text in self.texts or ():
            digest.update(f"{len(text)} {text}".encode(errors="replace"))
        hash_arrays(
            digest, jax.tree.leaves((self.graph, self.labels, dict(self.splits), self.pairs))
        )
        return digest.hexdigest()

    def describe(self) -> str:
        """Its sizes, and then the notes."""
        return "\n  ".join([repr(self), *self.notes])

    def __repr__(self) -> str:
        graphs = f"{len(self.labels):,} graphs, " if self.level == "graphs" else ""
        inputs = "texts" if self.texts and not self.width else f"{self.width:,} features"
        nodes, edges = (np.sum(np.asarray(one)) for one in (self.graph.n_node, self.graph.n_edge))
        return (
            f"{self.name}: {graphs}{nodes:,} nodes, {edges:,} edges, "
            f"{inputs}, {self._labels_in_words()}"
        )

    def _labels_in_words(self) -> str:
        if not (self.classes or any(mask.any() for mask in self.splits.values())):
            return "no labels"
        sizes = "/".join(f"{self.splits[name].sum():,}" for name in SPLITS)
        words = {"classes": "classes", "multilabel": "labels", "values": "regression targets"}
        outputs = "relations" if self.level == "links" else words[self.target]
        return f"{self.classes:,} {outputs}, split {sizes}"


def hash_arrays(digest: Any, arrays: Sequence[Any]) -> None:
    for array in arrays:
        digest.update(f"{array.shape}{array.dtype}".encode())
        for block in sparse.hashed_arrays(array) if sparse.is_sparse(array) else [array]:
            digest.update(np.ascontiguousarray(block).reshape(-1).view(np.uint8).data)


def hash_of(tree: Any) -> str:
    """Of a pytree's arrays, and of where they stand in it."""
    leaves = jax.tree.leaves_with_path(tree, lambda one: isinstance(one, list))
    digest = hashlib.sha256(str([jax.tree_util.keystr(path) for path, _ in leaves]).encode())
    hash_arrays(digest, [np.asarray(leaf) for _, leaf in leaves])
    return digest.hexdigest()


def was_read_from(encodings: Sequence[Mapping[str, Any]] | None, kind: str) -> bool:
    return bool(encodings and encodings[0]["kind"] == kind)


def same_encodings(
    first: Sequence[Mapping[str, Any]] | None, second: Sequence[Mapping[str, Any]] | None
) -> bool:
    """Whether two sets' columns became features alike, which their digests do not tell."""
    first, second = first or (), second or ()
    return len(first) == len(second) and all(map(_same_encoding, first, second))


def _same_encoding(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    if (first["kind"], first.get("of")) != (second["kind"], second.get("of")):
        return False
    if first["kind"] != "feature ids" and first["name"] != second["name"]:  # That is a file's name.
        return False
    if "scale" not in first:
        return first.get("values") == second.get("values")
    rounding = 1e-9 * first["scale"]
    pairs = [(first.get(key, 0), second.get(key, 0)) for key in _SCALING]
    return all(math.isclose(*pair, rel_tol=1e-14, abs_tol=rounding) for pair in pairs)


def has_weights(dataset: Dataset) -> bool:
    """Whether the graph's `edges` are a weight each, and not features or None."""
    return dataset.level != "graphs" and getattr(dataset.graph.edges, "ndim", None) == 1


def known(labels: Any) -> Any:
    """Which of the labels, in a NumPy or JAX array, are not missing."""
    return labels == labels if labels.dtype.kind == "f" else labels >= 0


def labelled(labels: np.ndarray) -> np.ndarray:
    return known(labels).reshape(len(labels), -1).any(1)


def input_width(features: Any) -> int | tuple[int, ...]:
    """What a model takes as `in_width`: the columns, or for integers each one's categories."""
    if features.dtype.kind == "f":
        return features.shape[1]
    return tuple(int(largest) + 1 for largest in features.max(0, initial=0))
