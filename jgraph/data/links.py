"""Links to be predicted, with what their files say of them."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from jgraph.data.dataset import Dataset, hash_of
from jgraph.data.hetero import HeteroGraph, Relation, spelled
from jgraph.data.hetero_dataset import HeteroDataset
from jgraph.errors import InputError

ENTITY = "entity"
"""The one type of a knowledge graph's nodes."""
_BY_LINK = "relations", "owners", "times", "is_wanted"


@dataclass(frozen=True, eq=False)
class Links:
    """The pairs of a plain graph, users' items, or the triples of a knowledge graph.

    The arrays have an entry for each link, and a link may be repeated.
    """

    dataset: Dataset
    """The nodes. For triples it has no edges, and its `class_names` name the relations."""
    ends: np.ndarray
    """[2, links]"""
    relation: Relation | None = None
    """The one that leads from users to items."""
    relations: np.ndarray | None = None
    """Each triple's."""
    owners: np.ndarray | None = None
    """If a split is given: each link's place in `SPLITS`, or -1."""
    times: np.ndarray | None = None
    is_wanted: np.ndarray | None = None
    """False for an item that its user has seen, but rated too low."""
    negatives: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Those that are published for a split. For pairs they are ends, as [2, any number] or as
    [2, its links, any number]. For triples they are tails and heads, in that second shape."""

    @classmethod
    def of_graph(cls, dataset: Dataset) -> Self:
        if dataset.level == "graphs":
            raise InputError(f"links takes one graph, and {dataset.name} is a set of many")
        return cls(dataset, np.stack([dataset.graph.senders, dataset.graph.receivers]))

    @classmethod
    def of_relation(cls, dataset: HeteroDataset, name: str | None) -> Self:
        relation = chosen_relation(list(dataset.graph.edges), name)
        return cls(dataset, np.stack(dataset.graph.edges[relation]), relation)

    @classmethod
    def of_triples(
        cls, name: str, entities: Any, relations: list[str], triples: np.ndarray, notes: list[str]
    ) -> Self:
        """`entities` are names or a number. `triples` has rows of heads, relations and tails."""
        ids = None if isinstance(entities, int) else entities
        count = entities if ids is None else len(ids)
        dataset = HeteroDataset(
            name,
            HeteroGraph({ENTITY: count}, {}),
            np.zeros(count, np.int32),
            {},
            ids=ids,
            class_names=relations,
            notes=notes,
            node_type=ENTITY,
            ids_by_type={} if ids is None else {ENTITY: ids},
        )
        return cls(dataset, triples[::2], relations=triples[1])

    def in_order(self) -> Self:
        """In one that does not depend on that of the files' rows."""
        arrays = {name: getattr(self, name) for name in _BY_LINK if getattr(self, name) is not None}
        order = np.lexsort((*arrays.values(), *self.ends))
        by_link = {name: values[order] for name, values in arrays.items()}
        return replace(self, ends=self.ends[:, order], **by_link)

    def digest(self) -> str:
        """That of the data set, if it tells all."""
        more = {name: getattr(self, name) for name in _BY_LINK} | dict(self.negatives)
        if self.relation is None and all(values is None for values in more.values()):
            return self.dataset.digest()
        parts = self.dataset.digest(), self.relation, hash_of(self.ends), hash_of(more)
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def describe(self) -> str:
        dataset = self.dataset
        if not isinstance(dataset, HeteroDataset):
            nodes, edges = dataset.graph.n_node.sum(), len(dataset.graph.senders)
            lines = [
                f"{dataset.name}: {nodes:,} nodes, {edges:,} edges, {dataset.width:,} features"
            ]
        elif self.relation is None:
            sizes = (
                f"{len(dataset.labels):,} entities, {len(dataset.class_names or ()):,} relations"
            )
            lines = [f"{dataset.name}: {sizes}, {self.ends.shape[1]:,} triples"]
        else:
            lines = [f"{dataset.name}: {self.ends.shape[1]:,} rows of {spelled(self.relation)}"]
            for name, nodes, width in dataset.metadata.node_types:
                lines.append(f"{name}: {nodes:,} nodes, {f'{width:,}' if width else 'no'} features")
        notes = [note for note in dataset.notes if not note.startswith(("labels: none", "split: "))]
        return "\n  ".join([*lines, *notes])


def chosen_relation(relations: list[Relation], name: str | None) -> Relation:
    """By its name, or as user__rates__item. Without a `name`, the only one between two types."""
    between = [one for one in relations if one[0] != one[2] and not one[1].startswith("rev_")]
    found = [one for one in between if name is None or name.casefold() in (one[1], "__".join(one))]
    if len(found) == 1:
        return found[0]
    if not between:
        raise InputError("recommendations need a relation between two types, and there is none")
    choices = " or ".join("__".join(one) for one in found or between)
    raise InputError(f"say which relation leads from users to items: --relation takes {choices}")
