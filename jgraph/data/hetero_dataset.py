"""A typed graph with labels for one of its types."""

import hashlib
import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Self

import jax
import numpy as np

from jgraph.data import sparse
from jgraph.data.assemble import Arrays, assemble, checked_features
from jgraph.data.dataset import Dataset, Target, hash_arrays
from jgraph.data.hetero import HeteroGraph, Metadata, spelled
from jgraph.data.timeline import Timeline
from jgraph.errors import InputError

_MOST_LISTED = 16


@dataclass(frozen=True, eq=False, repr=False)
class HeteroDataset(Dataset):
    """A `Dataset` whose `graph` is a `HeteroGraph`. Labels, splits and `ids` are `node_type`'s."""

    graph: HeteroGraph  # type: ignore[assignment]
    node_type: str = field(kw_only=True)
    """The type that has the labels."""
    ids_by_type: Mapping[str, Sequence[str]] = field(default_factory=dict, kw_only=True)
    """What the files call each type's nodes, if not by their positions."""
    timeline: Timeline | None = field(default=None, kw_only=True)
    """The times of a database whose labels have times. Only `NeighborLoader` takes such a set."""

    @property
    def metadata(self) -> Metadata:
        """What a typed model takes as its first argument."""
        return self.graph.metadata(self.node_type)

    @property
    def width(self) -> int:
        """The number of features of the labelled type."""
        return next(one.width for one in self.metadata.node_types if one.name == self.node_type)

    def with_reverse_relations(self) -> Self:
        """With the reverses that `HeteroGraph.with_reverse_relations` adds."""
        return replace(self, graph=self.graph.with_reverse_relations())

    def digest(self) -> str:
        """Identifies the content, wherever it was read from."""
        graph, metadata = self.graph, self.metadata
        names = metadata.node_types, metadata.relations, metadata.target, [*graph.edge_features]
        digest = hashlib.sha256(json.dumps(names).encode())
        features = [graph.features(name) for name in graph.nodes]
        arrays = features, dict(graph.edges), dict(graph.edge_features), self.labels
        hash_arrays(digest, jax.tree.leaves((*arrays, dict(self.splits), self.timeline)))
        return digest.hexdigest()

    def describe(self) -> str:
        """Its sizes, each type's and relation's, and then the notes."""
        types = [
            f"{one.name}: {one.nodes:,} nodes, {f'{one.width:,}' if one.width else 'no'} features"
            for one in self.metadata.node_types
        ]
        relations = [
            f"{spelled(key)}: {edges:,} edges" for key, edges in self._edge_counts().items()
        ]
        if len(relations) > _MOST_LISTED:
            relations[_MOST_LISTED:] = [f"and {len(relations) - _MOST_LISTED:,} more relations"]
        return "\n  ".join([repr(self), *types, *relations, *self.notes])

    def _edge_counts(self) -> dict[tuple[str, str, str], int]:
        return {relation: len(ends[0]) for relation, ends in self.graph.edges.items()}

    def __repr__(self) -> str:
        nodes, edges = sum(map(self.graph.num_nodes, self.graph.nodes)), self._edge_counts()
        return (
            f"{self.name}: {nodes:,} nodes of {len(self.graph.nodes)} type(s), "
            f"{sum(edges.values()):,} edges of {len(edges):,} relation(s); {self.node_type} has "
            f"{self._labels_in_words()}"
        )


@dataclass(frozen=True)
class HeteroArrays:
    """A reader's result for a typed graph."""

    graph: HeteroGraph
    node_type: str
    labelled: Arrays
    """The name, the labels, the splits and the notes, as if that type were a graph of its own."""
    adds_reverses: bool = True
    ids_by_type: Mapping[str, Sequence[str]] = field(default_factory=dict)
    timeline: Timeline | None = None


def of_labels(name: str, labels: np.ndarray, splits: Mapping[str, np.ndarray]) -> Arrays:
    none = np.zeros(0, np.int32)
    return Arrays(name, None, none, none, labels, splits)


def assemble_typed(
    found: HeteroArrays, target: Target | None, split_index: int = 0
) -> HeteroDataset:
    """Features that are mostly zeros become sparse, which all typed models take."""
    graph, notes = found.graph, []
    if len(found.labelled.labels) != (count := graph.num_nodes(found.node_type)):
        raise InputError(
            f"the type {found.node_type} has {count:,} nodes, "
            f"but {len(found.labelled.labels):,} labels"
        )
    nodes = {}
    for name, rows in graph.nodes.items():
        try:
            nodes[name] = rows if isinstance(rows, int) else sparse.compact(checked_features(rows))
        except InputError as error:
            raise InputError(f"the type {name}: {error}") from error
    graph = replace(graph, nodes=nodes)
    if found.adds_reverses:
        given, graph = len(graph.edges), graph.with_reverse_relations()
        if added := len(graph.edges) - given:
            notes.append(f"direction: {added:,} relation(s) had no reverse, which is added as rev_")
    labelled = assemble(found.labelled, target, split_index)
    own = {one.name: getattr(labelled, one.name) for one in fields(Dataset)}
    own |= {"graph": graph, "notes": [*labelled.notes, *notes]}
    own["timeline"] = found.timeline
    return HeteroDataset(**own, node_type=found.node_type, ids_by_type=found.ids_by_type)


def timeline_of(dataset: Dataset) -> Timeline | None:
    return dataset.timeline if isinstance(dataset, HeteroDataset) else None


def conformed(dataset: HeteroDataset, metadata: Metadata, takes_features: bool) -> HeteroDataset:
    """With the types and relations of a model's `metadata`, and its target as the `node_type`.

    A relation that the data lacks has no edges, and reverses are added as they were in training.
    """
    graph, edges = dataset.graph, {}
    widths = {one.name: one.width for one in dataset.metadata.node_types}
    if different := set(widths) ^ {one.name for one in metadata.node_types}:
        owner = dataset.name if min(different) in widths else "the model"
        raise InputError(f"only {owner} has the type {min(different)}")
    for name, _, width in metadata.node_types:
        if width and takes_features and widths[name] != width:
            raise InputError(
                f"the model takes {width:,} features for the type {name}, but {dataset.name} has "
                f"{widths[name]:,}"
            )
    for source, name, target in set(graph.edges) - set(metadata.relations):
        if (target, name.removeprefix("rev_"), source) not in metadata.relations:
            raise InputError(
                f"the model does not know the relation {spelled((source, name, target))}"
            )
    for source, name, target in metadata.relations:
        forward = target, name.removeprefix("rev_"), source
        is_reverse = name.startswith("rev_") and forward in graph.edges
        reverse = graph.edges[forward][::-1] if is_reverse else ((), ())
        if not (name.startswith("rev_") or (source, name, target) in graph.edges):
            relation = spelled((source, name, target))
            warnings.warn(f"{dataset.name} lacks the model's relation {relation}", stacklevel=1)
        edges[source, name, target] = graph.edges.get((source, name, target), reverse)
    nodes = {
        name: graph.nodes[name] if width else graph.num_nodes(name)
        for name, _, width in metadata.node_types
    }
    by_edge = {key: rows for key, rows in graph.edge_features.items() if key in edges}
    node_type = str(metadata.target)
    ids = dataset.ids if node_type == dataset.node_type else dataset.ids_by_type.get(node_type)
    return replace(dataset, graph=HeteroGraph(nodes, edges, by_edge), node_type=node_type, ids=ids)
