"""A typed graph on a layout: one order for each type's nodes, which all its relations share."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding
from jaxtyping import Array, Float, Int, PyTree

from jgraph.data.hetero import MOST_SEPARATE_RELATIONS, HeteroGraph, Relation, spelled
from jgraph.errors import InputError
from jgraph.graph import Graph, Kernel, Merge, Tiling, check_graph_first
from jgraph.rows import rows_for
from jgraph.sharding.layout import Edges, Layout, fill_blocks, groups
from jgraph.sharding.layouts.single import Single
from jgraph.sharding.reductions import Add

_MOST_IMBALANCE = 1.05
"""A block's share of a type, over the mean block's."""

Key = tuple[str, ...]
"""A relation, or a pair of types for all relations from the first to the second."""


class EdgeTypes(NamedTuple):
    """The `edges` of a graph that joins the relations between two types."""

    relation: Int[Array, "slots"]
    """Each edge's place in `relations`."""
    share: Float[Array, "slots"]
    """One over the number of its receiver's in-edges of that relation."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class ShardedHeteroGraph:
    """A `HeteroGraph` on a layout, made by `jgraph.shard`. Pass it to jitted functions.

    `graph[type]` is a `Graph` without edges, with that type's `nodes`, `put` and `get`.
    `graph[relation]` is a `Graph` whose rows are the receivers, and whose `source` has the senders
    if they are of another type. Only graphs of at most 64 relations have those.
    `graph[source, target]` joins all relations between two types. Its `edges.relation` has each
    edge's place in `relations`, and `edges.share` the weight that makes a sum each relation's mean.
    """

    _node_sets: dict[str, Graph]
    _linked: dict[Key, Graph]
    relations: tuple[Relation, ...] = field(metadata={"static": True})
    """In alphabetical order."""

    @property
    def node_types(self) -> tuple[str, ...]:
        """In alphabetical order."""
        return tuple(self._node_sets)

    @property
    def nodes(self) -> dict[str, PyTree]:
        """Each type's features, or None."""
        return {name: rows.nodes for name, rows in self._node_sets.items()}

    def __getitem__(self, key: str | Key) -> Graph:
        if isinstance(key, str):
            if key not in self._node_sets:
                raise InputError(f"there is no type {key!r}, only {', '.join(self.node_types)}")
            return self._node_sets[key]
        graph = self._linked[key] if key in self._linked else self._of_one_relation(key)
        source = graph.source and graph.source.replace(nodes=self[key[0]].nodes)
        return graph.replace(nodes=self[key[-1]].nodes, source=source)

    def replace(
        self,
        nodes: Mapping[str, PyTree] | None = None,
        edges: Mapping[Relation, PyTree] | None = None,
    ) -> Self:
        """A copy in which some types have other `nodes`, or some relations other `edges`."""
        node_sets = {name: self[name].replace(nodes=rows) for name, rows in (nodes or {}).items()}
        linked = {key: _bare(self[key]).replace(edges=rows) for key, rows in (edges or {}).items()}
        return dataclasses.replace(
            self, _node_sets=self._node_sets | node_sets, _linked=self._linked | linked
        )

    def _map(self, change: Callable[[Any, Graph], Graph]) -> Self:
        """With `change(key, graph)` in place of each type's graph and of each that has edges."""
        node_sets = {name: change(name, graph) for name, graph in self._node_sets.items()}
        linked = {key: change(key, graph) for key, graph in self._linked.items()}
        return dataclasses.replace(self, _node_sets=node_sets, _linked=linked)

    def _of_one_relation(self, key: Key) -> Graph:
        """A pair of types with a single relation shares its tiles."""
        if key in self.relations:
            raise InputError(
                f"this graph has {len(self.relations)} relations, and only up to "
                f"{MOST_SEPARATE_RELATIONS} get a graph each. Take graph[{key[0]!r}, {key[2]!r}], "
                "as RGCN and SimpleHGN do"
            )
        relation = next((one for one in self.relations if one[::2] == key), None)
        if relation is None:
            known = ", ".join(map(spelled, self.relations[:20])) or "none"
            raise InputError(f"there is no relation {key!r}. The graph has {known}")
        graph = self._linked[relation]

        def shares(tile: Any, _: None, degrees: Array, __: None) -> tuple[None, Array]:
            _, receivers, counts = tile.ends()
            return None, jnp.where(counts, 1 / jnp.maximum(degrees[receivers], 1), 0)

        share = graph.tiling.over_tiles(shares, Add(), None, graph.in_degree, None)[1]
        numbers = jnp.full_like(graph.edge_ids, self.relations.index(relation))
        return graph.replace(edges=EdgeTypes(numbers, share))

    def __repr__(self) -> str:
        layout = next(iter(self._node_sets.values())).tiling.name
        types = ", ".join(self.node_types)
        return f"ShardedHeteroGraph({types}; {len(self.relations)} relation(s), on {layout})"


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NodeSetTiling(Tiling):
    """That of a type's nodes, which have rows and no edges."""

    node_sharding: NamedSharding | None = field(metadata={"static": True})
    layout: str = field(metadata={"static": True})

    edge_sharding = None

    @property
    def name(self) -> str:
        return self.layout

    def tile_sizes(self) -> np.ndarray:
        return np.zeros(1, int)

    def over_tiles(self, kernel: Kernel, merge: Merge, *arrays: PyTree) -> Any:  # type: ignore[override]
        raise InputError("graph[type] has no edges; take graph[source, relation, target]")


def check_typed(graph: Any) -> None:
    check_graph_first(graph)
    if not isinstance(graph, ShardedHeteroGraph):
        raise InputError(f"this model takes a HeteroGraph from jgraph.shard, not {graph!r:.60}")


def _bare(graph: Graph) -> Graph:
    return graph.replace(nodes=None, source=graph.source and graph.source.replace(nodes=None))


def on_host(typed: HeteroGraph, layout: Layout) -> ShardedHeteroGraph:
    """With NumPy arrays and no features of the data's, for which the mesh may be abstract."""
    ids = assign(typed, layout)
    tiling = NodeSetTiling(layout._node_sharding(), type(layout).__name__)
    node_sets = {name: node_set(ids[name], typed.num_nodes(name), tiling) for name in ids}
    linked = {}
    for key, edges, types in edge_sets(typed):
        source, target = node_sets[key[0]], node_sets[key[-1]]
        placed: Any = layout._tile(edges, ids[key[0]], ids[key[-1]])
        sending = source.replace(out_degree=_degrees(edges.senders, source))
        linked[key] = (sending if edges.sources is None else target).replace(
            source=None if edges.sources is None else sending,
            edges=jax.tree.map(lambda rows, at=placed.edge_ids: rows_for(at, rows), types),
            edge_ids=placed.edge_ids,
            in_degree=_degrees(edges.receivers, target),
            loop_count=_degrees(edges.receivers[edges.is_loop()], target),
            tiling=placed.tiling,
            num_edges=len(edges.senders),
        )
    return ShardedHeteroGraph(node_sets, linked, tuple(typed.edges))


def node_set(ids: Any, count: int, tiling: NodeSetTiling) -> Graph:
    zeros: Any = np.zeros(len(ids), np.int32)
    others: dict[str, Any] = {"edge_ids": zeros[:0], "graph_mask": np.ones(1, bool)}
    others |= dict.fromkeys(["in_degree", "out_degree", "loop_count"], zeros)
    others |= {"node_ids": ids, "graph_ids": np.minimum(ids, 0), "tiling": tiling}
    return Graph(None, None, None, **others, num_nodes=count, num_edges=0)


def edge_sets(typed: HeteroGraph) -> Iterator[tuple[Key, Edges, EdgeTypes | None]]:
    """Those that get tiles: the relations if they are few, and each pair of types with several."""
    relations = list(typed.edges)
    for (source, target), numbers in typed.metadata().pairs().items():
        nodes = typed.num_nodes(target)
        sources = None if source == target else typed.num_nodes(source)
        ends = [typed.edges[relations[number]] for number in numbers]
        if len(numbers) == 1 or len(relations) <= MOST_SEPARATE_RELATIONS:
            for number, own in zip(numbers, ends, strict=True):
                yield relations[number], Edges(own[0], own[1], nodes, sources=sources), None
        if len(numbers) > 1:
            senders, receivers = np.concatenate(ends, 1)
            relation: Any = np.repeat(np.array(numbers, np.int32), [len(own) for own, _ in ends])
            degrees = np.concatenate([np.bincount(own)[own] for _, own in ends])
            share: Any = 1 / degrees.astype(np.float32)
            edges = Edges(senders, receivers, nodes, sources=sources)
            yield (source, target), edges, EdgeTypes(relation, share)


def assign(typed: HeteroGraph, layout: Layout) -> dict[str, np.ndarray]:
    """For each type, the node in each row. All types are partitioned together, and then evened."""
    counts = {name: typed.num_nodes(name) for name in typed.nodes}
    first = dict(zip(counts, np.cumsum([0, *counts.values()], dtype=np.int32), strict=False))
    shifted = [
        (one + first[at[0]], other + first[at[2]]) for at, (one, other) in typed.edges.items()
    ]
    senders, receivers = np.concatenate([np.zeros((2, 0), np.int32), *shifted], 1)
    union = Edges(senders, receivers, sum(counts.values()))
    blocks = layout._members(union)
    order = np.concatenate(blocks)
    owners = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])
    degrees = np.bincount(np.append(senders, receivers), minlength=union.nodes)[order]
    # A spare row gives an array that never went through `put` the wrong length.
    spare = not isinstance(layout, Single) or bool(np.any(np.diff(order) < 0))
    ids = {}
    for name, count in counts.items():
        is_own = (order >= first[name]) & (order < first[name] + count)
        evened = _evened(owners[is_own], degrees[is_own], len(blocks))
        own = order[is_own] - first[name]
        members = [own[places] for places in groups(evened, len(blocks))]
        ids[name] = fill_blocks(members, max(map(len, members)) + spare)
    return ids


def _evened(owners: np.ndarray, degrees: np.ndarray, blocks: int) -> np.ndarray:
    """Blocks with too many of a type's nodes hand those with the fewest edges to the emptiest."""
    most = int(np.ceil(_MOST_IMBALANCE * len(owners) / blocks))
    sizes = np.bincount(owners, minlength=blocks)
    ranked = np.lexsort((-degrees, owners))
    rank = np.arange(len(owners)) - (sizes.cumsum() - sizes)[owners[ranked]]
    moving, emptiest = ranked[rank >= most], np.argsort(sizes, kind="stable")
    owners = owners.copy()
    owners[moving] = np.repeat(emptiest, np.maximum(most - sizes[emptiest], 0))[: len(moving)]
    return owners


def _degrees(ends: np.ndarray, nodes: Graph) -> np.ndarray:
    counts = np.bincount(ends, minlength=nodes.num_nodes).astype(np.int32)
    return rows_for(np.asarray(nodes.node_ids), counts)


def tilings(graph: Graph | ShardedHeteroGraph) -> list[Tiling]:
    """Those of its edges."""
    graphs = graph._linked.values() if isinstance(graph, ShardedHeteroGraph) else [graph]
    return [one.tiling for one in graphs]
