"""From a data set as it was read to what a built-in model takes, in training and in prediction.

The statistics that a pipeline fits on the training rows become the data set's `scaling`. A run
stores them, and a data set that has them already is scaled by those.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from jgraph.data import sparse, transforms
from jgraph.data.dataset import SPLITS, Dataset
from jgraph.data.hetero_dataset import HeteroDataset
from jgraph.data.io.typed_parts import HeteroOutline
from jgraph.data.transforms import encodings, sequences
from jgraph.data.transforms.features import ROW_LENGTH, common_scale, unit_rows
from jgraph.errors import InputError


@dataclass(frozen=True, kw_only=True)
class NodePipeline:
    """For one graph. The flags of the `nodes` task describe the fields of their names."""

    keeps_features: bool = True
    without_features: Literal["degrees", "ids", "ones", "nothing"] = "nothing"
    """What a node's input is if it has no features."""
    undirected: bool = False
    add_self_loops: bool = False
    unit_rows: bool = False
    standardize: bool = False
    rescale: bool = False
    sparse_above: int | None = None
    """Features that are wider than this and mostly zeros become sparse, and all others dense."""
    inductive: bool = False
    seq_len: int | None = None
    seed: int = 0

    def __call__(self, dataset: Dataset) -> Dataset:
        """All of `dataset` as the model takes it."""
        return replace(self, inductive=False).parts(self.transform(dataset))[0]

    def transform(self, dataset: Dataset) -> Dataset:
        if self.undirected:
            dataset = transforms.with_both_directions(dataset)
        if self.add_self_loops:
            dataset = transforms.with_self_loops(dataset)
        if not self.keeps_features:
            dataset = transforms.with_features(dataset, None)
        if not dataset.width and (self.unit_rows or self.standardize):
            raise InputError("--unit-rows and --standardize need features that come with the data")
        if self.sparse_above is None or dataset.width <= self.sparse_above:
            dataset = transforms.with_dense_features(dataset)
        else:
            dataset = transforms.with_compact_features(dataset)
        if self.unit_rows:
            dataset = transforms.with_unit_rows(dataset)
        if self.rescale and dataset.width and dataset.graph.nodes.dtype.kind == "f":
            if self.inductive and dataset.scaling is None:
                trained = dataset.graph.nodes[dataset.splits["train"]]
                dataset = replace(dataset, scaling=common_scale(trained))
            dataset = transforms.rescaled(dataset)
        return transforms.standardised(dataset) if self.standardize else dataset

    def parts(self, transformed: Dataset) -> list[Dataset]:
        """The graph to train on first, then any others. Each keeps the splits scored on it."""
        parts = _inductive_parts(transformed) if self.inductive else [transformed]
        if not transformed.width and self.without_features == "degrees":
            parts = [transforms.with_degree_features(part) for part in parts]
        elif not transformed.width and self.without_features == "ids":
            ids = np.arange(len(transformed.labels), dtype=np.int32)[:, None]
            parts = [transforms.with_features(transformed, ids)]
        elif not transformed.width and self.without_features == "ones":
            ones = np.ones((len(transformed.labels), 1), np.float32)
            parts = [transforms.with_features(transformed, ones)]
        return parts if self.seq_len is None else [sequences.cut(parts[0], self.seq_len, self.seed)]


def _inductive_parts(dataset: Dataset) -> list[Dataset]:
    train, val = dataset.splits["train"], dataset.splits["val"]
    subgraphs, parts = {"train": train, "val": train | val}, []
    for name in SPLITS:
        if dataset.splits[name].any():
            part = replace(dataset, splits={name: dataset.splits[name]})
            parts.append(transforms.induced(part, subgraphs[name]) if name in subgraphs else part)
    return parts


@dataclass(frozen=True, kw_only=True)
class HeteroPipeline(NodePipeline):
    """For a typed graph. Each type is scaled by itself, so `scaling` has a column for each."""

    def transform(self, dataset: Dataset) -> Dataset:
        if not isinstance(dataset, HeteroDataset):
            raise InputError("this --model is for the nodes of a typed graph")
        graph, nodes, divisors = dataset.graph, dict(dataset.graph.nodes), []
        for number, name in enumerate(graph.nodes):
            rows, divisor = graph.features(name), 1.0
            if rows is not None and not self.keeps_features:
                nodes[name] = rows.shape[0]
            elif rows is not None:
                nodes[name] = rows = unit_rows(rows) if self.unit_rows else rows
                if self.rescale and dataset.scaling is not None:
                    divisor = dataset.scaling[1][number]
                elif self.rescale and isinstance(dataset, HeteroOutline):
                    divisor = dataset.folder.record["types"][number][3] / ROW_LENGTH or 1
                elif self.rescale:
                    divisor = common_scale(rows)[1][0]
                if self.rescale and not isinstance(dataset, HeteroOutline):  # Its loader divides.
                    nodes[name] = sparse.rows_divided(rows, np.full(rows.shape[0], divisor))
            divisors.append(divisor)
        scaling = np.zeros(len(divisors), np.float32), np.array(divisors, np.float32)
        return replace(dataset, graph=replace(graph, nodes=nodes), scaling=scaling)

    def parts(self, transformed: Dataset) -> list[Dataset]:
        return [transformed]


@dataclass(frozen=True, kw_only=True)
class GraphSetPipeline:
    """For a set of graphs. The flags of the `graphs` task describe the fields of their names."""

    node_inputs: Literal["auto", "degrees", "profile"] = "auto"
    undirected: bool = False
    keeps_edge_features: bool = False

    @property
    def keeps_features(self) -> bool:
        return self.node_inputs == "auto"

    def __call__(self, dataset: Dataset) -> Dataset:
        graph = dataset.graph if self.keeps_edge_features else dataset.graph._replace(edges=None)
        nodes = int(graph.n_node.sum())
        if self.undirected:
            senders, receivers = transforms.undirected(graph.senders, graph.receivers, nodes)
            n_edge = np.diff(np.searchsorted(receivers, graph.n_node.cumsum()), prepend=0)
            graph = graph._replace(senders=senders, receivers=receivers, n_edge=n_edge, edges=None)
        dataset = replace(dataset, graph=graph)
        if self.node_inputs == "profile":
            profile = encodings.degree_profile(graph.senders, graph.receivers, nodes)
            return transforms.with_features(dataset, profile)
        if self.node_inputs == "degrees" or not dataset.width:
            return transforms.with_degree_features(dataset)
        is_trained = np.repeat(dataset.splits["train"], graph.n_node)
        if graph.nodes.dtype.kind != "f" or not is_trained.any():
            return dataset
        return transforms.scaled(dataset, dataset.scaling or _scaling(graph.nodes, is_trained))


def _scaling(features: np.ndarray, is_trained: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Real columns get mean 0 and deviation 1 over the training graphs, unless they are 0 or 1."""
    trained = features[is_trained]
    mean, deviation = transforms.moments(trained)
    is_flag = ((trained == 0) | (trained == 1)).all(0)
    return np.where(is_flag, 0, mean), np.where(is_flag, 1, deviation)
