"""From and to SciPy, NetworkX and PyTorch Geometric. The last two are imported only when used."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from jgraph.data.assemble import Arrays, assemble
from jgraph.data.dataset import Dataset, Target, labelled
from jgraph.data.graph_sets import GraphArrays, assemble_graphs
from jgraph.data.io import npz
from jgraph.data.io.matrices import dense, links_of
from jgraph.errors import InputError


def from_scipy(
    adjacency: Any, features: Any = None, labels: Any = None, *, target: Target | None = None
) -> Dataset:
    """Entry [i, j] is an edge from i to j, with that weight."""
    adjacency = scipy.sparse.coo_array(adjacency)
    senders, receivers, weights = links_of(adjacency)
    rows = None if features is None else np.asarray(dense(features))
    labels = np.full(adjacency.shape[0], -1) if labels is None else _labels(list(labels))
    if len(labels) != adjacency.shape[0]:
        raise InputError(f"there are {adjacency.shape[0]} nodes but {len(labels)} labels")
    return assemble(Arrays("matrix", rows, senders, receivers, labels, {}, weights), target)


def to_scipy(dataset: Dataset) -> scipy.sparse.csr_array:
    """The adjacency, with senders as rows. The weights of repeated edges add up."""
    graph = dataset.graph
    is_weighted = graph.edges is not None and dataset.level != "graphs"
    weights = graph.edges if is_weighted else np.ones(len(graph.senders), np.float32)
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
    labels = _labels([own.get(label or "y") for own in attributes])
    place = {node: index for index, node in enumerate(nodes)}
    edges = graph.to_directed(as_view=True).edges(data=True)
    table = np.array([(place[a], place[b], own.get(weight, 1)) for a, b, own in edges], float)
    senders, receivers, weights = table.reshape(-1, 3).T
    arrays = Arrays(
        graph.name or "graph",
        np.array(rows) if names else None,
        senders.astype(np.int64),
        receivers.astype(np.int64),
        labels,
        {},
        None if np.all(weights == 1) else weights,
        ids=ids,
        target=None if label else graph.graph.get("target"),
    )
    return assemble(arrays, target)


def to_networkx(dataset: Dataset) -> Any:
    """A DiGraph with `x`, `y` and `weight`; or a MultiDiGraph, if an edge is repeated."""
    import networkx

    if dataset.level != "nodes":
        raise InputError(f"to_networkx takes one graph with labels for its nodes, not {dataset}")
    own = dataset.graph
    graph, nodes = (
        networkx.MultiDiGraph(name=dataset.name, target=dataset.target),
        dataset.ids or range(own.n_node[0]),
    )
    for index, has_label in enumerate(labelled(dataset.labels)):
        label = dataset.labels[index]
        attributes = {"y": dataset.class_names[label] if dataset.class_names else label}
        attributes = attributes if has_label else {}
        graph.add_node(
            nodes[index], **attributes, **{"x": own.nodes[index]} if dataset.width else {}
        )
    for index, (sender, receiver) in enumerate(zip(own.senders, own.receivers, strict=True)):
        weight = {} if own.edges is None else {"weight": float(own.edges[index])}
        graph.add_edge(nodes[sender], nodes[receiver], **weight)
    simple = networkx.DiGraph(graph)
    return simple if simple.number_of_edges() == len(own.senders) else graph


def from_pyg(data: Any, *, target: Target | None = None, split_index: int = 0) -> Dataset:
    """From a `Data`, or a `Batch` of graphs with a label each."""
    tensors = {name: value for name, value in data.items() if hasattr(value, "detach")}
    arrays = {name: one.detach().cpu().to_dense().numpy() for name, one in tensors.items()}
    if "edge_index" not in arrays:
        raise InputError(f"the data needs an edge_index, but has {', '.join(arrays)}")
    found = npz.from_arrays("pyg", arrays, data.num_nodes)
    if isinstance(found, GraphArrays):
        return assemble_graphs(found, target, split_index)
    return assemble(found, target, split_index)


def to_pyg(dataset: Dataset) -> Any:
    """A `Data`. A set of graphs is one disconnected graph, with `batch` and `ptr`."""
    import torch
    from torch_geometric.data import Data

    arrays: dict[str, Any] = npz.to_arrays(dataset)
    tensors = {
        name: torch.tensor(array.astype(np.int64) if array.dtype.kind == "i" else array)
        for name, array in arrays.items()
        if array.dtype.kind != "U"
    }
    return Data(**tensors, num_nodes=int(np.sum(np.asarray(dataset.graph.n_node))))


def _labels(given: list[Any]) -> np.ndarray:
    """Numbers or strings, among which None and NaN are no label."""
    known = [one for one in given if one is not None and not (np.isscalar(one) and one != one)]
    if any(isinstance(one, str) for one in known):
        return np.array(["" if one is None or one != one else str(one) for one in given])
    blank = np.full(np.shape(known[0]) if known else (), np.nan)
    return np.array([blank if one is None else one for one in given])


def save(dataset: Dataset, path: str | os.PathLike[str]) -> None:
    """As a new .npz file, which `load` and `--data` take."""
    arrays: dict[str, Any] = npz.to_arrays(dataset)
    with open(path, "xb") as file:
        np.savez(file, **arrays)
