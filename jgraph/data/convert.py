"""From and to SciPy, NetworkX and PyTorch Geometric. The last two are imported only when used."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from jgraph.data.assemble import Arrays, assemble
from jgraph.data.containers import as_array, node_rows
from jgraph.data.convert_typed import from_hetero_data, to_hetero_data
from jgraph.data.dataset import Dataset, Target, has_weights, labelled
from jgraph.data.graph_sets import GraphArrays, assemble_graphs
from jgraph.data.hetero_dataset import HeteroDataset, assemble_typed
from jgraph.data.io import npz
from jgraph.data.io.matrices import NamedArrays, links_of
from jgraph.data.labels import SPLIT_WORDS
from jgraph.data.transforms import with_dense_features
from jgraph.errors import InputError


def from_scipy(
    adjacency: Any, features: Any = None, labels: Any = None, *, target: Target | None = None
) -> Dataset:
    """Entry [i, j] is an edge from i to j, with that weight.

    Args:
        features: an array, a sparse matrix or a DataFrame, with a row for each node, or a dict
            from a node's number to its row.
        labels: a list, an array, a Series or a DataFrame with a row for each node, or a dict from
            a node's number to its label. None, NaN and pandas' NA are no label.
    """
    adjacency = scipy.sparse.coo_array(adjacency)
    (senders, receivers, weights), nodes = links_of(adjacency), adjacency.shape[0]
    rows = None if features is None else node_rows(features, nodes, "features")
    labels = np.full(nodes, -1) if labels is None else node_rows(labels, nodes, "labels")
    arrays = Arrays("matrix", rows, senders, receivers, labels, {}, weights)
    return _with_warnings(assemble(arrays, target))


def to_scipy(dataset: Dataset) -> scipy.sparse.csr_array:
    """The adjacency, with senders as rows. The weights of repeated edges add up."""
    graph = _of_one_type(dataset, "to_scipy").graph
    weights = graph.edges if has_weights(dataset) else np.ones(len(graph.senders), np.float32)
    return scipy.sparse.csr_array(
        (weights, (graph.senders, graph.receivers)), (graph.n_node.sum(),) * 2
    )


def from_networkx(
    graph: Any,
    features: str | Sequence[str] | None = None,
    label: str | None = None,
    *,
    weight: str | None = "weight",
    target: Target | None = None,
) -> Dataset:
    """An undirected graph's edges are taken both ways. `ids` are the nodes, as strings.

    The node attributes `train_mask`, `val_mask` and `test_mask` are the split. A warning names the
    attributes that are left out.

    Args:
        features: node attributes, each a number or a vector; by default `x`, if there is one.
        label: the node attribute with a class, a name or a value; by default `y`. Some may lack it.
        weight: the edge attribute with the weights. An edge that lacks it has weight 1.
    """
    nodes, attributes = list(graph), [own for _, own in graph.nodes(data=True)]
    present = {name for own in attributes for name in own}
    names = [features] if isinstance(features, str) else features or present & {"x"}
    for name in names:
        if lacking := [node for node in nodes if name not in graph.nodes[node]]:
            raise InputError(f"the node {lacking[0]!r} has no attribute {name}")
    if label is not None and label not in present:
        raise InputError(f"no node has the attribute {label}")
    rows = [np.hstack([own[name] for name in names]) for own in attributes if names]
    if len({len(row) for row in rows}) > 1:
        raise InputError(f"the nodes' {', '.join(names)} differ in length")
    if len(set(ids := [str(node) for node in nodes])) < len(ids):
        raise InputError("two nodes are alike as strings, as 1 and '1' are")
    labels = as_array([own.get(label or "y") for own in attributes])
    masks = {f"{word}_mask": split for word, split in SPLIT_WORDS.items()}
    masks = {name: split for name, split in masks.items() if name in present - {*names, label}}
    splits = {
        split: as_array([own.get(name, False) for own in attributes])
        for name, split in masks.items()
    }
    place = {node: index for index, node in enumerate(nodes)}
    edges = graph.to_directed(as_view=True).edges(data=True)
    try:
        table = np.array([(place[a], place[b], own.get(weight, 1)) for a, b, own in edges], float)
    except (TypeError, ValueError):
        raise InputError(
            f"the edge attribute {weight} is not a number for each edge. To go without weights, "
            "pass weight=None"
        ) from None
    senders, receivers, weights = table.reshape(-1, 3).T
    unused = {
        "node": present - {*names, label or "y", *masks},
        "edge": {name for _, _, own in edges for name in own} - {weight or "weight"},
    }
    notes = [
        f"{item} attributes left out: {', '.join(sorted(map(str, own)))}"
        for item, own in unused.items()
        if own
    ]
    arrays = Arrays(
        graph.name or "graph",
        np.array(rows) if names else None,
        senders.astype(np.int64),
        receivers.astype(np.int64),
        labels,
        splits,
        None if np.all(weights == 1) else weights,
        ids=ids,
        target=None if label else graph.graph.get("target"),
        notes=notes,
    )
    return _with_warnings(assemble(arrays, target))


def to_networkx(dataset: Dataset) -> Any:
    """A DiGraph with `x`, `y` and `weight`; or a MultiDiGraph, if an edge is repeated.

    Each node also has `train_mask`, `val_mask` and `test_mask`, and its `text` if there are any.
    """
    import networkx

    if dataset.level != "nodes":
        raise InputError(f"to_networkx takes one graph with labels for its nodes, not {dataset}")
    own = with_dense_features(_of_one_type(dataset, "to_networkx")).graph
    graph, nodes = (
        networkx.MultiDiGraph(name=dataset.name, target=dataset.target),
        dataset.ids or range(own.n_node[0]),
    )
    for index, has_label in enumerate(labelled(dataset.labels)):
        label = dataset.labels[index]
        attributes = {"y": dataset.class_names[label] if dataset.class_names else label}
        attributes = attributes if has_label else {}
        attributes |= {f"{split}_mask": bool(mask[index]) for split, mask in dataset.splits.items()}
        if dataset.width:
            attributes["x"] = own.nodes[index]
        if dataset.texts is not None:
            attributes["text"] = dataset.texts[index]
        graph.add_node(nodes[index], **attributes)
    for index, (sender, receiver) in enumerate(zip(own.senders, own.receivers, strict=True)):
        attributes = {}
        if own.edges is not None:
            value = own.edges[index]
            attributes = {"weight": float(value)} if has_weights(dataset) else {"edge_attr": value}
        graph.add_edge(nodes[sender], nodes[receiver], **attributes)
    simple = networkx.DiGraph(graph)
    return simple if simple.number_of_edges() == len(own.senders) else graph


def from_pyg(
    data: Any,
    *,
    target: Target | None = None,
    split_index: int = 0,
    edge_features: bool = False,
    node_type: str | None = None,
) -> Dataset:
    """From a `Data`, a `HeteroData`, or a `Batch` of graphs with a label each.

    They may hold tensors or any other arrays. A warning names the attributes that are left out.

    Args:
        edge_features: whether a `Data`'s `edge_attr` is read as features. Otherwise it is the
            weights, if it is a real number for each edge.
        node_type: the type of a `HeteroData` whose `y` are the labels, if several have one.
    """
    if hasattr(data, "node_items"):
        typed = from_hetero_data(data, node_type)
        return _with_warnings(assemble_typed(typed, target, split_index))
    if node_type is not None:
        raise InputError(f"`node_type` is for a HeteroData, not a {type(data).__name__}")
    attributes = _Attributes(data.to_dict())
    if "edge_index" not in attributes:
        names = ", ".join(map(str, data.to_dict()))
        raise InputError(f"the data needs an edge_index, but has {names}")
    attributes.skip("num_nodes")
    is_sized = "x" in attributes or "y" in attributes
    nodes = None if is_sized else data.num_nodes
    found = npz.from_arrays("pyg", attributes, nodes, edge_features=edge_features)
    if isinstance(found, GraphArrays):
        return _with_warnings(assemble_graphs(found, target, split_index))
    return _with_warnings(assemble(found, target, split_index))


class _Attributes(NamedArrays):
    def __init__(self, values: dict[Any, Any]) -> None:
        self._values = {str(name): value for name, value in values.items()}
        super().__init__(self._values)

    def _load(self, key: str) -> np.ndarray:
        return as_array(self._values[key])


def to_pyg(dataset: Dataset) -> Any:
    """A `Data`, or a `HeteroData`. A set of graphs is one graph, with `batch` and `ptr`.

    It has the splits as masks, and `y_kind`, `y_metric` and `class_names` as strings. PyG's
    samplers take no strings for each node, so ids and texts are left out, with a warning.
    """
    if isinstance(dataset, HeteroDataset):
        return to_hetero_data(dataset)
    import torch
    from torch_geometric.data import Data

    arrays: dict[str, Any] = npz.to_arrays(dataset)
    tensors = {
        name: torch.tensor(array.astype(np.int64) if array.dtype.kind == "i" else array)
        for name, array in arrays.items()
        if array.dtype.kind != "U"
    }
    if unused := [name for name in ("ids", "texts") if getattr(dataset, name) is not None]:
        warnings.warn(
            f"left out: {', '.join(unused)}. The data set has them in the order of the nodes",
            stacklevel=2,
        )
    return Data(
        **tensors,
        y_kind=dataset.target,
        y_metric=dataset.metric,
        class_names=None if dataset.class_names is None else list(dataset.class_names),
        num_nodes=int(np.sum(np.asarray(dataset.graph.n_node))),
    )


def _of_one_type(dataset: Dataset, function: str) -> Dataset:
    if isinstance(dataset, HeteroDataset):
        raise InputError(f"{function} has no place for the types of {dataset.name}; to_pyg has")
    return dataset


def _with_warnings(dataset: Dataset) -> Dataset:
    """No command prints a converter's notes, so those on what was not taken are warnings too."""
    for note in dataset.notes:
        if "left out" in note or "no label" in note:
            warnings.warn(note, stacklevel=3)
    return dataset


def save(dataset: Dataset, path: str | os.PathLike[str]) -> None:
    """As a new .npz file, which `load` and `--data` take. Sparse features stay sparse."""
    arrays: dict[str, Any] = npz.to_arrays(_of_one_type(dataset, "save"), keeps_sparse=True)
    with open(path, "xb") as file:
        np.savez(file, **arrays)
