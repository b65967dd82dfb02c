"""`HeteroGraph`: a graph with several types of node and of edge, on the host."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jgraph.data import sparse
from jgraph.data.checks import check_size
from jgraph.errors import InputError

Relation = tuple[str, str, str]
"""The senders' type, the relation's name, and the receivers' type."""

MOST_SEPARATE_RELATIONS = 64
"""With more, a sharded graph has tiles only for each pair of types, and not for each relation."""


class NodeType(NamedTuple):
    name: str
    nodes: int
    width: int
    """The number of its features, which may be 0."""


@dataclass(frozen=True)
class Metadata:
    """What a model needs to know of a typed graph: `graph.metadata()` or `dataset.metadata`."""

    node_types: tuple[NodeType, ...]
    relations: tuple[Relation, ...]
    target: str | None = None
    """The type whose nodes get outputs."""

    def pairs(self) -> dict[tuple[str, str], list[int]]:
        """For each two linked types, the numbers of the relations from one to the other."""
        found: dict[tuple[str, str], list[int]] = {}
        for number, (source, _, target) in enumerate(self.relations):
            found.setdefault((source, target), []).append(number)
        return found


@dataclass(frozen=True, eq=False, repr=False)
class HeteroGraph:
    """Typed nodes and edges in NumPy arrays, which `jgraph.shard` lays out.

    Each type numbers its own nodes from 0. Types and relations are kept in alphabetical order.

    Args:
        nodes: for each type its features, as an array or a SciPy sparse matrix with a row for each
            node. A type without features gives its number of nodes.
        edges: for each `(source type, name, target type)`, its senders and its receivers.
        edge_features: for any of the relations, an array with a row for each edge.
    """

    nodes: Mapping[str, Any]
    edges: Mapping[Relation, Any]
    edge_features: Mapping[Relation, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.nodes or not all(isinstance(name, str) for name in self.nodes):
            raise InputError("`nodes` must be a dict from the name of each type to its features")
        nodes = {name: _checked_nodes(name, self.nodes[name]) for name in sorted(self.nodes)}
        object.__setattr__(self, "nodes", nodes)
        edges = {relation: self._checked_ends(relation) for relation in self.edges}
        object.__setattr__(self, "edges", dict(sorted(edges.items())))
        check_size(sum(map(self.num_nodes, nodes)), sum(len(one) for one, _ in edges.values()))
        for relation, values in self.edge_features.items():
            if relation not in edges:
                raise InputError(
                    f"`edge_features` has the relation {relation}, and `edges` has not"
                )
            for shape in map(np.shape, jax.tree.leaves(values)):
                if shape[:1] != edges[relation][0].shape:
                    raise InputError(
                        f"the relation {spelled(relation)} has {len(edges[relation][0]):,} edges, "
                        f"but features of shape {list(shape)}"
                    )

    def num_nodes(self, node_type: str) -> int:
        """How many nodes a type has."""
        rows = self.nodes[node_type]
        return rows if isinstance(rows, int) else rows.shape[0]

    def features(self, node_type: str) -> sparse.Features | None:
        """A type's features, or None."""
        rows = self.nodes[node_type]
        return None if isinstance(rows, int) else rows

    def metadata(self, target: str | None = None) -> Metadata:
        """For a model that gives a row for each node of the type `target`."""
        if target is not None and target not in self.nodes:
            raise InputError(f"`target` is {target!r}, but the types are {', '.join(self.nodes)}")
        types = (
            NodeType(name, self.num_nodes(name), 0 if isinstance(rows, int) else rows.shape[1])
            for name, rows in self.nodes.items()
        )
        return Metadata(tuple(types), tuple(self.edges), target)

    def with_reverse_relations(self) -> Self:
        """With `(target, "rev_" + name, source)` for each relation whose reverse is not there yet.

        A reverse is known by its edges, whatever its name. A symmetric relation is its own.
        """
        edges, features = dict(self.edges), dict(self.edge_features)
        present = {(one[0], one[2], _as_set(*ends)) for one, ends in self.edges.items()}
        for (source, name, target), (senders, receivers) in self.edges.items():
            reverse = target, f"rev_{name}", source
            if reverse in edges or (target, source, _as_set(receivers, senders)) in present:
                continue
            edges[reverse] = receivers, senders
            if (source, name, target) in features:
                features[reverse] = features[source, name, target]
        return replace(self, edges=edges, edge_features=features)

    def __repr__(self) -> str:
        nodes, edges = sum(map(self.num_nodes, self.nodes)), sum(self._edge_counts())
        return (
            f"HeteroGraph({nodes:,} nodes of {len(self.nodes)} type(s), "
            f"{edges:,} edges of {len(self.edges)} relation(s))"
        )

    def _edge_counts(self) -> Iterator[int]:
        return (len(senders) for senders, _ in self.edges.values())

    def _checked_ends(self, relation: Any) -> tuple[np.ndarray, np.ndarray]:
        is_triple = isinstance(relation, tuple) and len(relation) == 3
        if not (is_triple and all(isinstance(part, str) for part in relation)):
            raise InputError(f"a relation is (source type, name, target type), not {relation!r}")
        name, ends = spelled(relation), [np.asarray(end) for end in self.edges[relation]]
        if len(ends) != 2 or ends[0].ndim != 1 or ends[0].shape != ends[1].shape:
            raise InputError(f"the relation {name} needs senders and receivers of one length")
        for node_type, ids in zip(relation[::2], ends, strict=True):
            if node_type not in self.nodes:
                raise InputError(
                    f"the relation {name} names the unknown type {node_type!r}; the types are "
                    + ", ".join(self.nodes)
                )
            if ids.size and ids.dtype.kind not in "iu":
                raise InputError(
                    f"the ids of the relation {name} must be integers, not {ids.dtype}"
                )
            count = self.num_nodes(node_type)
            if len(wrong := np.flatnonzero((ids < 0) | (ids >= count))):
                raise InputError(
                    f"edge {wrong[0]} of the relation {name} has the {node_type} {ids[wrong[0]]}, "
                    f"but that type has {count:,} node(s), numbered from 0"
                )
        return ends[0].astype(np.int32, copy=False), ends[1].astype(np.int32, copy=False)


def spelled(relation: tuple[str, ...]) -> str:
    """As PyG and OGB's folders write it."""
    return "__".join(relation)


def _checked_nodes(name: str, rows: Any) -> int | sparse.Features:
    if sparse.is_sparse(rows):
        rows = sparse.checked(rows)
    elif isinstance(rows, int | np.integer):
        rows = int(rows)
    elif (rows := np.asarray(rows)).dtype.kind not in "biufV" or not rows.ndim:
        raise InputError(f"the type {name} needs an array of features, or its number of nodes")
    elif rows.ndim == 1:
        rows = rows[:, None]
    if (rows if isinstance(rows, int) else rows.shape[0]) < 1:
        raise InputError(f"the type {name} has no nodes")
    return rows if isinstance(rows, int) or rows.shape[1] else rows.shape[0]


def _as_set(senders: np.ndarray, receivers: np.ndarray) -> bytes:
    return np.unique(senders.astype(np.int64) << 32 | receivers).tobytes()
