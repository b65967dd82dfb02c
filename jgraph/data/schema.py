"""What a run records of its data, so that other data can be given to its model in the same way."""

import hashlib
import json
import os
import warnings
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from jgraph.data import Dataset, transforms
from jgraph.data.dataset import input_width, same_encodings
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

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        graph = dataset.graph
        has_edge_features = dataset.level == "graphs" and graph.edges is not None
        moments = None
        if dataset.target == "values":
            moments = tuple(
                tuple(row.tolist())
                for row in transforms.moments(dataset.labels[dataset.splits["train"]])
            )
        return cls(
            dataset.level,
            input_width(graph.nodes) if dataset.width else 0,
            dataset.classes,
            int(graph.n_node.sum()),
            input_width(graph.edges) if has_edge_features else None,
            max(int(np.bincount(end).max(initial=1)) for end in (graph.senders, graph.receivers)),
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
    attention: str | None = None
    """That which is scored with, which --check-pattern may have changed."""
    started_in: str = field(default_factory=os.getcwd)
    """The folder that the run's relative paths start from."""

    @classmethod
    def of(
        cls, source: Dataset, prepared: Dataset, signature: Signature, attention: str | None = None
    ) -> Self:
        return cls(
            signature=signature,
            target=source.target,
            class_names=None if source.class_names is None else list(source.class_names),
            encodings=source.encodings,
            features=_features(source),
            scaling=None if prepared.scaling is None else np.stack(prepared.scaling).tolist(),
            is_weighted=_is_weighted(source),
            nodes_digest=_nodes_digest(source),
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

    def admit(self, dataset: Dataset, takes_features: bool) -> Dataset:
        """`dataset` with the stored scaling, if the model can take it. Its labels are its rows."""
        signature = self.signature
        assert signature is not None
        if (dataset.level == "graphs") != (signature.level == "graphs"):
            wanted = "a set of graphs" if signature.level == "graphs" else "one graph"
            raise InputError(f"the model takes {wanted}, unlike {dataset}")
        if not (self.features and takes_features):
            dataset = transforms.with_features(dataset, None)
        elif _features(dataset) != self.features:
            given = _features(dataset) or "none"
            raise InputError(f"the model takes {self.features}, but {dataset.name} has {given}")
        if _is_weighted(dataset) != self.is_weighted:
            had, has = ("with", "none") if self.is_weighted else ("without", "some")
            message = f"the model was trained {had} edge weights, and {dataset.name} has {has}"
            warnings.warn(message, stacklevel=1)
        if self.is_by_node and _nodes_digest(dataset) != self.nodes_digest:
            raise InputError(
                f"the model learned a row for each of its nodes, and {dataset.name} has others. "
                "For new nodes, train on features or on degrees"
            )
        sizes = np.asarray(dataset.graph.n_node)
        rows = np.arange(len(sizes) if dataset.level == "graphs" else sizes.sum(), dtype=np.int32)
        return replace(
            dataset,
            labels=rows,
            splits={"train": rows >= 0, "val": rows < 0, "test": rows < 0},
            level="graphs" if signature.level == "graphs" else "nodes",
            scaling=self.moments,
        )

    @property
    def is_by_node(self) -> bool:
        """Whether the model learns a row for each node."""
        signature = self.signature
        if signature is None or signature.level != "nodes" or not self.nodes_digest:
            return False
        return signature.width in (0, (signature.nodes,))

    @property
    def moments(self) -> Any:
        return None if self.scaling is None else tuple(np.array(self.scaling, np.float32))


def _features(dataset: Dataset) -> str:
    nodes = dataset.graph.nodes
    if not dataset.width:
        return ""
    return f"{dataset.width:,} {'real' if nodes.dtype.kind == 'f' else 'integer'} features"


def _is_weighted(dataset: Dataset) -> bool:
    return dataset.level != "graphs" and dataset.graph.edges is not None


def _nodes_digest(dataset: Dataset) -> str:
    nodes = int(np.sum(np.asarray(dataset.graph.n_node))) if dataset.ids is None else dataset.ids
    return hashlib.sha256(json.dumps(nodes).encode()).hexdigest()
