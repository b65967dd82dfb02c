"""From and to PyTorch Geometric's `HeteroData`."""

import warnings
from typing import Any

import numpy as np

from jgraph.data import sparse
from jgraph.data.containers import as_array
from jgraph.data.hetero import HeteroGraph, spelled
from jgraph.data.hetero_dataset import HeteroArrays, HeteroDataset, of_labels
from jgraph.data.io.matrices import edge_ends
from jgraph.data.labels import SPLIT_WORDS
from jgraph.errors import InputError

_ABOUT_LABELS = "y_kind", "y_metric", "class_names"


def from_hetero_data(data: Any, node_type: str | None) -> HeteroArrays:
    """Its relations are taken as they are, with no reverses added."""
    labelled = [name for name in data.node_types if "y" in data[name]]
    if node_type is None and len(labelled) > 1:
        raise InputError(f"the types {', '.join(labelled)} all have a y; choose one by `node_type`")
    node_type = node_type or next(iter(labelled or data.node_types), None)
    if node_type not in data.node_types:
        raise InputError(f"`node_type` must be one of {data.node_types}, not {node_type!r}")
    nodes, edges, edge_features, unused = {}, {}, {}, []
    masks = {f"{word}_mask": split for word, split in SPLIT_WORDS.items()}
    for name, store in data.node_items():
        if "x" not in store and "num_nodes" not in store and "y" not in store:
            raise InputError(f"the type {name} needs an x or a num_nodes")
        count = store["num_nodes"] if "num_nodes" in store else len(store.get("y", ()))
        nodes[name] = as_array(store["x"]) if "x" in store else int(count)
        taken = {"x", "num_nodes", *(["y", *masks] if name == node_type else [])}
        unused += [f"{name}.{key}" for key in sorted(set(store) - taken)]
    for relation, store in data.edge_items():
        if "edge_index" not in store:
            raise InputError(f"the relation {spelled(relation)} has no edge_index")
        edges[relation] = edge_ends(as_array(store["edge_index"]), "edge_index")
        by_edge = [key for key in ("edge_attr", "edge_weight") if key in store][:1]
        if by_edge:
            edge_features[relation] = as_array(store[by_edge[0]])
        unused += [f"{spelled(relation)}.{key}" for key in set(store) - {"edge_index", *by_edge}]
    assert node_type is not None
    graph, store = HeteroGraph(nodes, edges, edge_features), data[node_type]
    labels = as_array(store["y"]) if "y" in store else np.full(graph.num_nodes(node_type), -1)
    splits = {split: as_array(store[key]) for key, split in masks.items() if key in store}
    shared = data.to_dict().get("_global_store", {})
    unused += sorted(set(shared) - set(_ABOUT_LABELS))
    kind, metric, class_names = map(shared.get, _ABOUT_LABELS)
    arrays = of_labels("pyg", labels, splits)._replace(
        target=kind,
        metric=metric,
        class_names=class_names,
        notes=[f"left out: {', '.join(unused)}"] if unused else [],
    )
    return HeteroArrays(graph, node_type, arrays, adds_reverses=False)


def to_hetero_data(dataset: HeteroDataset) -> Any:
    import torch
    from torch_geometric.data import HeteroData

    def tensor(array: Any) -> Any:
        array = np.asarray(array)
        return torch.tensor(array.astype(np.int64) if array.dtype.kind == "i" else array)

    data, graph = HeteroData(), dataset.graph
    for name in graph.nodes:
        if (features := graph.features(name)) is None:
            data[name].num_nodes = graph.num_nodes(name)
        else:
            data[name].x = tensor(sparse.dense(features))
    for relation, ends in graph.edges.items():
        data[relation].edge_index = tensor(ends)
        if relation in graph.edge_features:
            data[relation].edge_attr = tensor(graph.edge_features[relation])
    data[dataset.node_type].y = tensor(dataset.labels)
    for split, mask in dataset.splits.items():
        data[dataset.node_type][f"{split}_mask"] = tensor(mask)
    names = None if dataset.class_names is None else list(dataset.class_names)
    data.y_kind, data.y_metric, data.class_names = dataset.target, dataset.metric, names
    if dataset.ids_by_type:
        message = "left out: ids. The data set's ids_by_type has them in the order of the nodes"
        warnings.warn(message, stacklevel=3)
    return data
