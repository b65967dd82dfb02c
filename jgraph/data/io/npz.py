"""NumPy archives, with PyG's names, those of the heterophilous benchmarks, or CSR parts."""

import contextlib
import re
import warnings
from pathlib import Path
from typing import Any, get_args

import numpy as np

from jgraph.data.assemble import Arrays
from jgraph.data.checks import check_size
from jgraph.data.dataset import SPLITS, Dataset, Level, Target, has_weights
from jgraph.data.graph_sets import GraphArrays
from jgraph.data.io.matrices import Archive, NamedArrays, dense, edge_ends, links_of
from jgraph.data.labels import SPLIT_WORDS, mask_of
from jgraph.data.sparse import is_sparse
from jgraph.data.transforms import undirected
from jgraph.errors import InputError, check_option

_ADJACENCY = "adj_", "adj.", "adj_matrix.", "adj_matrix_", "adjacency_", ""
_FEATURES = "attr_", "attr.", "attr_matrix.", "attr_matrix_", "features_", "feat_", "x_"


def read(
    path: Path, level: Level | None = None, edge_features: bool = False, scratch: Path | None = None
) -> Arrays | GraphArrays:
    archive = Archive(path, scratch)
    if "node_labels" in archive and "edges" in archive:
        arrays = _heterophilous(path, archive)
    elif "edge_index" not in archive and (adjacency := archive.matrix(*_ADJACENCY)) is not None:
        arrays = _of_matrices(path.stem, archive, adjacency)
    else:
        return from_arrays(path.stem, archive, level=level, edge_features=edge_features)
    return arrays._replace(notes=archive.left_out())


def from_arrays(
    name: str,
    archive: NamedArrays,
    nodes: int | None = None,
    level: Level | None = None,
    edge_features: bool = False,
) -> Arrays | GraphArrays:
    """From arrays under PyG's names. `level` says what a lone graph is wanted as."""
    senders, receivers = edge_ends(archive["edge_index"], "edge_index")
    features, labels = archive.get("x"), archive.get("y")
    if features is None and isinstance(archive, Archive) and "x_indptr" in archive:
        if "x_shape" not in archive:
            raise InputError("it has x_indptr, but no x_shape with the nodes and the width")
        features = archive.matrix("x_")
        nodes = features.shape[0]
    kind = str(archive["y_kind"].flat[0]) if "y_kind" in archive else None
    check_option("y_kind", kind, (None, *get_args(Target)))
    known: dict[str, Any] = {"class_names": _strings(archive.get("class_names")), "target": kind}
    known["metric"] = str(archive["y_metric"].flat[0]) if "y_metric" in archive else None
    sizes = _graph_sizes(archive)
    is_set = len(sizes) > 1
    if not is_set and level == "graphs":
        if not len(sizes):
            sizes = np.array([_node_count(archive, senders, receivers, nodes)])
        is_set = labels is None or labels.shape[:1] != (sizes[0],) or sizes[0] == 1
    elif len(sizes) == 1 and level is None:
        is_set = labels is not None and labels.shape[:1] in ((), (1,))
    if is_set:
        if labels is None:
            labels = np.full(len(sizes), -1)
        elif len(sizes) == 1 and labels.ndim < 2 and labels.shape != (1,):
            labels = labels[None]  # A lone graph's label may be a scalar, or its targets a vector.
        if "edge_weight" in archive:
            warnings.warn(
                "a set of graphs has no edge weights, so edge_weight is unused", stacklevel=1
            )
        by_edge, splits = archive.get("edge_attr"), _splits(archive, len(sizes), "graph")
        known["notes"] = archive.left_out()
        return GraphArrays(
            name, sizes, dense(features), senders, receivers, by_edge, labels, splits, **known
        )
    texts, ids = (_strings(archive.get(key)) for key in ("text", "ids"))
    if labels is None:
        labels = np.broadcast_to(np.int8(-1), _node_count(archive, senders, receivers, nodes))
    if ids is not None and len(ids) != len(labels):
        raise InputError(f"there are {len(labels)} nodes but {len(ids)} ids")
    splits = _splits(archive, len(np.atleast_1d(labels)), "node")
    if edge_features and "edge_attr" in archive:
        weights, (known["edge_features"], notes) = None, _edge_features(archive, len(senders))
    else:
        weights, notes = _weights(archive, len(senders))
    known["notes"] = [*notes, *archive.left_out()]
    return Arrays(name, features, senders, receivers, labels, splits, weights, texts, ids, **known)


def to_arrays(dataset: Dataset, keeps_sparse: bool = False) -> dict[str, np.ndarray]:
    if dataset.level == "links":
        raise InputError(f"PyG's names have no place for the relations of {dataset.name}")
    graph = dataset.graph
    arrays = {
        "x": None if keeps_sparse and is_sparse(graph.nodes) else dense(graph.nodes),
        "y": dataset.labels,
        "edge_index": np.stack([graph.senders, graph.receivers]),
        "edge_weight" if has_weights(dataset) else "edge_attr": graph.edges,
        "text": dataset.texts,
        "ids": dataset.ids,
        "class_names": dataset.class_names,
        "y_kind": [dataset.target],
        "y_metric": dataset.metric and [dataset.metric],
    }
    if keeps_sparse and is_sparse(graph.nodes):
        parts = "data", "indices", "indptr", "shape"
        arrays |= {f"x_{part}": getattr(graph.nodes, part) for part in parts}
    if dataset.level == "graphs":
        arrays["ptr"] = np.cumsum([0, *graph.n_node])
        arrays["batch"] = np.repeat(np.arange(len(graph.n_node)), graph.n_node)
    arrays |= {f"{split}_mask": mask for split, mask in dataset.splits.items()}
    return {name: np.asarray(array) for name, array in arrays.items() if array is not None}


def _node_count(
    archive: NamedArrays, senders: np.ndarray, receivers: np.ndarray, told: int | None
) -> int:
    for key in "text", "x", "ids":
        if key in archive:
            return len(archive[key])
    largest = max(int(end.max()) if end.size else -1 for end in (senders, receivers))
    nodes = largest + 1 if told is None else told
    check_size(nodes, 0)
    return nodes


def _weights(archive: NamedArrays, edges: int) -> tuple[np.ndarray | None, list[str]]:
    """Those of one graph, and a note if they are, or could have been, its edge_attr."""
    if "edge_weight" in archive or "edge_attr" not in archive:
        return archive.get("edge_weight"), []
    values = archive["edge_attr"]
    is_one_real = values.shape in ((edges,), (edges, 1)) and values.dtype.kind == "f"
    if is_one_real and np.all(np.isfinite(values) & (values >= 0)):
        return values, ["edge weights: edge_attr"]
    return None, [
        "edge_attr is left out: it is not a weight, a real number for each edge that is not "
        "negative. To read it as features, pass --edge-inputs auto, or in Python edge_features=True"
    ]


def _edge_features(archive: NamedArrays, edges: int) -> tuple[np.ndarray, list[str]]:
    names = [name for name in ("edge_attr", "edge_weight") if name in archive]
    for name in names:
        if archive[name].ndim not in (1, 2) or len(archive[name]) != edges:
            raise InputError(f"there are {edges} edges, but {name} of shape {archive[name].shape}")
    rows = np.column_stack([archive[name] for name in names])
    return rows, [f"edge features: {rows.shape[1]} column(s), from {' and '.join(names)}"]


def _splits(archive: NamedArrays, count: int, item: str) -> dict[str, np.ndarray]:
    """As masks, or else as lists of ids."""
    splits: dict[str, np.ndarray] = {}
    for word, split in SPLIT_WORDS.items():
        if split not in splits and f"{word}_mask" in archive:
            splits[split] = archive[f"{word}_mask"]
    if splits:
        return splits
    for word, split in SPLIT_WORDS.items():
        for name in f"{word}_idx", f"{word}_index", f"idx_{word}":
            if split not in splits and name in archive:
                ids = archive[name]
                is_mask = ids.dtype == bool or (ids.size == count > 2 and ids.max() <= 1)
                splits[split] = ids if is_mask else mask_of(ids, count, item)
    return splits


def _of_matrices(name: str, archive: Archive, adjacency: Any) -> Arrays:
    def rows(prefixes: tuple[str, ...], *names: str) -> Any:
        if (matrix := archive.matrix(*prefixes)) is not None:
            return matrix
        return next((archive[one] for one in names if one in archive), None)

    def strings(*names: str) -> list[str] | None:
        """Published files keep these as pickles, which are passed over."""
        with contextlib.suppress(InputError):
            return _strings(rows((), *names))
        return None

    (senders, receivers, weights), nodes = links_of(adjacency), adjacency.shape[0]
    features = rows(_FEATURES, "attr_matrix", "features", "x")
    labels = dense(rows(("labels_", "labels."), "labels", "label", "node_labels", "y"))
    labels = np.broadcast_to(np.int8(-1), nodes) if labels is None else labels
    ids, names = strings("node_names", "ids"), strings("class_names")
    for what, own in ("features", features), ("labels", labels), ("node names", ids):
        if own is not None and (count := np.shape(own)[0]) != nodes:
            raise InputError(f"the adjacency has {nodes} rows, but there are {count} {what}")
    ends, splits = (senders, receivers), _splits(archive, nodes, "node")
    return Arrays(name, features, *ends, labels, splits, weights, ids=ids, class_names=names)


def _strings(array: np.ndarray | None) -> list[str] | None:
    """One for each row. The columns of a table, such as a title and a body, are joined by ". "."""
    if array is None:
        return None
    rows = array.reshape(len(array), -1).tolist()
    as_text = (
        [one.decode() if isinstance(one, bytes) else str(one) for one in row] for row in rows
    )
    return [". ".join(filter(None, row)) for row in as_text]


def _graph_sizes(archive: NamedArrays) -> np.ndarray:
    """From either of the arrays by which a PyG Batch tells its graphs apart."""
    if "ptr" in archive:
        archive.skip("batch")
        return np.diff(archive["ptr"].ravel())
    owners = archive["batch"].ravel().astype(np.int64) if "batch" in archive else np.zeros(0, int)
    if np.any(np.diff(owners, prepend=0) < 0):
        raise InputError("batch must rise from 0, so that each graph's nodes stand together")
    return np.bincount(owners)


def _heterophilous(path: Path, archive: Archive) -> Arrays:
    """Platonov et al. list an undirected edge once, and mark directed graphs in the file's name."""
    labels = archive["node_labels"]
    senders, receivers = edge_ends(archive["edges"].T, "edges")
    if not re.search("(?<!un)directed", path.stem.lower()):
        senders, receivers = undirected(senders, receivers, len(labels))
    splits = {split: archive[f"{split}_masks"].T for split in SPLITS if f"{split}_masks" in archive}
    return Arrays(path.stem, archive.get("node_features"), senders, receivers, labels, splits)
