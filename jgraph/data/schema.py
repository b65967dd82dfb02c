"""What a run records of its data, so that other data can be given to its model in the same way."""

import hashlib
import json
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from jgraph.data import Dataset, transforms
from jgraph.data.dataset import MOLECULES, has_weights, input_width, same_encodings, was_read_from
from jgraph.data.hetero import Metadata, NodeType
from jgraph.data.hetero_dataset import HeteroDataset, conformed
from jgraph.data.in_edges import in_runs
from jgraph.data.io.mapped import stored_edges
from jgraph.errors import InputError


@dataclass(frozen=True)
class Signature:
    """What a model's shape takes from its data."""

    level: str
    width: int | tuple[int, ...]
    """0 if each node's input is learned."""
    outputs: int
    nodes: int
    edge_width: int | tuple[int, ...] | None
    max_degree: int
    moments: tuple[tuple[float, ...], ...] | None
    """For regression, the training targets' means and deviations."""
    metadata: Metadata | None = None
    """Of a typed graph."""
    label_paths: int = 0
    """Along how many metapaths the training labels are inputs."""

    def __post_init__(self) -> None:
        if isinstance(stored := self.metadata, dict):
            types = tuple(NodeType(*one) for one in stored["node_types"])
            metadata = Metadata(types, tuple(map(tuple, stored["relations"])), stored["target"])
            object.__setattr__(self, "metadata", metadata)

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        graph = dataset.graph
        moments = None
        if dataset.target == "values":
            moments = tuple(
                tuple(row.tolist())
                for row in transforms.moments(dataset.labels[dataset.splits["train"]])
            )
        if isinstance(dataset, HeteroDataset):
            sizes = dataset.width, dataset.classes, len(dataset.labels)
            return cls(dataset.level, *sizes, None, 0, moments, dataset.metadata)
        return cls(
            dataset.level,
            input_width(graph.nodes) if dataset.width else 0,
            dataset.classes,
            int(graph.n_node.sum()),
            _edge_width(dataset),
            _largest_degree(dataset),
            moments,
        )


@dataclass(frozen=True, kw_only=True)
class DataSchema:
    """What model.json holds."""

    signature: Signature | None = None
    target: str = "classes"
    class_names: list[str] | None = None
    encodings: list[dict[str, Any]] | None = None
    features: str = ""
    """What the data came with, in words. Empty for none."""
    scaling: list[list[float]] | None = None
    """The means and deviations that features or pixels were standardised by."""
    is_weighted: bool = False
    nodes_digest: str = ""
    learned_types: Sequence[str] = ()
    """Those of a typed graph for whose nodes the model has a row each."""
    attention: str | None = None
    """That which is scored with, which --check-pattern may have changed."""
    started_in: str = field(default_factory=os.getcwd)
    """The folder that the run's relative paths start from."""

    @classmethod
    def of(
        cls,
        source: Dataset,
        prepared: Dataset,
        signature: Signature,
        attention: str | None = None,
        learned_types: Sequence[str] = (),
    ) -> Self:
        return cls(
            signature=signature,
            target=source.target,
            class_names=None if source.class_names is None else list(source.class_names),
            encodings=source.encodings,
            features=_features(source),
            scaling=None if prepared.scaling is None else np.stack(prepared.scaling).tolist(),
            is_weighted=has_weights(source),
            nodes_digest=_nodes_digest(source, learned_types),
            learned_types=list(learned_types),
            attention=attention,
        )

    def difference_from(self, stored: dict[str, Any]) -> str | None:
        """What sets apart two data sets that have one digest. An array file may name nothing."""
        names, encodings = stored["class_names"], stored["encodings"]
        if names and self.class_names and names != self.class_names:
            return "classes' names"
        if encodings and self.encodings and not same_encodings(encodings, self.encodings):
            return "columns' names, scales or categories"
        if self.is_by_node and stored["nodes_digest"] != self.nodes_digest:
            return "ids"
        return None

    def admit(self, dataset: Dataset, takes_features: bool, remedy: str = "") -> Dataset:
        """`dataset` with the stored scaling, if the model can take it. Its labels are its rows.

        `remedy` is what to advise if it has other nodes than the model has rows for.
        """
        signature = self.signature
        assert signature is not None
        if (dataset.level == "graphs") != (signature.level == "graphs"):
            wanted = "a set of graphs" if signature.level == "graphs" else "one graph"
            raise InputError(f"the model takes {wanted}, unlike {dataset}")
        if isinstance(dataset, HeteroDataset) != (signature.metadata is not None):
            wanted = "a graph of one type" if signature.metadata is None else "a typed graph"
            raise InputError(f"the model takes {wanted}, unlike {dataset}")
        if isinstance(dataset, HeteroDataset) and signature.metadata is not None:
            dataset = conformed(dataset, signature.metadata, takes_features)
        elif not (self.features and takes_features):
            dataset = transforms.with_features(dataset, None)
        elif _features(dataset) != self.features:
            given = _features(dataset) or "none"
            raise InputError(f"the model takes {self.features}, but {dataset.name} has {given}")
        if signature.level != "graphs" and signature.edge_width not in (None, _edge_width(dataset)):
            raise InputError(
                f"the model takes {signature.edge_width} edge features, but {dataset.name} has "
                f"{_edge_width(dataset) or 'none'}"
            )
        if has_weights(dataset) != self.is_weighted:
            had, has = ("with", "none") if self.is_weighted else ("without", "some")
            message = f"the model was trained {had} edge weights, and {dataset.name} has {has}"
            warnings.warn(message, stacklevel=1)
        if self.is_by_node and _nodes_digest(dataset, self.learned_types) != self.nodes_digest:
            whose = f" of {', '.join(self.learned_types)}" * bool(self.learned_types)
            advice = "" if whose else " or on degrees"
            advice = ", and with another model than sehgnn" if signature.label_paths else advice
            advice = f"For new nodes, train on features{advice}"
            raise InputError(
                f"the model learned a row for each of its nodes{whose}, and the data "
                f"{dataset.name} has others. {remedy or advice}"
            )
        rows = np.arange(count_rows(dataset), dtype=np.int32)
        return replace(
            dataset,
            labels=rows,
            splits={"train": rows >= 0, "val": rows < 0, "test": rows < 0},
            level="graphs" if signature.level == "graphs" else "nodes",
            scaling=self.moments,
        )

    @property
    def output_names(self) -> list[str] | None:
        """The classes, or the columns of labels of a table of molecules."""
        if self.target != "classes" and self.encodings and was_read_from(self.encodings, MOLECULES):
            return self.encodings[0]["labels"]
        return self.class_names

    @property
    def is_by_node(self) -> bool:
        """Whether the model learns a row for each node."""
        signature = self.signature
        if signature is None or signature.level != "nodes" or not self.nodes_digest:
            return False
        if signature.metadata is not None:
            return bool(self.learned_types)
        return signature.width in (0, (signature.nodes,))

    @property
    def moments(self) -> Any:
        return None if self.scaling is None else tuple(np.array(self.scaling, np.float32))


def _largest_degree(dataset: Dataset) -> int:
    ends, stored = (dataset.graph.senders, dataset.graph.receivers), stored_edges(dataset)
    degrees = map(np.bincount, ends) if stored is None else stored.degrees
    return max(int(own.max(initial=1)) for own in degrees)


def _features(dataset: Dataset) -> str:
    nodes = dataset.graph.nodes
    if not dataset.width or isinstance(dataset, HeteroDataset):
        return ""
    return f"{dataset.width:,} {'real' if nodes.dtype.kind == 'f' else 'integer'} features"


def _edge_width(dataset: Dataset) -> int | tuple[int, ...] | None:
    edges = dataset.graph.edges
    has_features = (
        edges is not None if dataset.level == "graphs" else getattr(edges, "ndim", 0) == 2
    )
    return input_width(edges) if has_features else None


def count_rows(dataset: Dataset) -> int:
    """Its graphs, or its nodes of the labelled type."""
    if isinstance(dataset, HeteroDataset):
        return dataset.graph.num_nodes(dataset.node_type)
    sizes = np.asarray(dataset.graph.n_node)
    return len(sizes) if dataset.level == "graphs" else int(sizes.sum())


def _nodes_digest(dataset: Dataset, types: Sequence[str]) -> str:
    nodes: Any = dataset.ids
    if isinstance(dataset, HeteroDataset):
        nodes = [dataset.ids_by_type.get(name, dataset.graph.num_nodes(name)) for name in types]
    elif nodes is None:
        nodes = int(np.sum(np.asarray(dataset.graph.n_node)))
    else:
        digest = hashlib.sha256()
        for piece in json_pieces(nodes):
            digest.update(piece.encode())
        return digest.hexdigest()
    return hashlib.sha256(json.dumps(nodes).encode()).hexdigest()


def json_pieces(ids: Sequence[str]) -> Iterator[str]:
    """The text of `json.dumps(ids)`, without a list of them all."""
    yield "["
    for run in in_runs(len(ids), 2**16):
        yield ", " * bool(run.start) + json.dumps(list(ids[run]))[1:-1]
    yield "]"
