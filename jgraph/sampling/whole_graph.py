"""A whole graph on the host, typed or not, from which parts with its ids and degrees are cut."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from jgraph.data import Dataset, HeteroDataset
from jgraph.data.collate import starts
from jgraph.data.in_edges import Degrees, InEdges, count_degrees, in_edges
from jgraph.data.io.mapped import StoredEdges, stored_edges
from jgraph.graph import Graph, Sampled, Tiling
from jgraph.rows import rows_for
from jgraph.sharding import hetero
from jgraph.sharding.hetero import Key, NodeSetTiling, ShardedHeteroGraph
from jgraph.sharding.layout import Edges, narrow_ids

_ONLY_TYPE = ""


@dataclass(frozen=True, eq=False)
class EdgeSet:
    """All edges of a graph of one type, of a relation, or between two types."""

    edges: Edges
    values: PyTree
    """With a row for each edge."""
    stored: StoredEdges | None = None
    times: np.ndarray | None = None
    """As int32 ranks, from when each edge and both its ends exist."""

    @property
    def weights(self) -> np.ndarray | None:
        is_weight = getattr(self.values, "ndim", None) == 1 and self.values.dtype.kind == "f"
        return self.values if is_weight else None

    @cached_property
    def in_edges(self) -> InEdges:
        return self.stored.in_edges if self.stored else in_edges(*self.edges[:3])

    @cached_property
    def degrees(self) -> Degrees:
        if self.stored:
            return self.stored.degrees
        return count_degrees(*self.edges[:3], None, self.edges.sources)

    @cached_property
    def weighted_degrees(self) -> Degrees | None:
        if self.stored:
            return self.stored.weighted_degrees
        if self.weights is None:
            return None
        return count_degrees(*self.edges[:3], self.weights, self.edges.sources)

    @cached_property
    def _histories(self) -> Degrees:
        """For each kind of degree: sorted keys of node and time, and running sums of weights."""
        (senders, receivers), times = self.edges[:2], self.times
        assert times is not None
        is_loop = self.edges.is_loop()

        def history(ends: np.ndarray, counted: Any) -> tuple[np.ndarray, np.ndarray | None]:
            keys = ends[counted].astype(np.int64) << 32 | times[counted]
            order = np.argsort(keys)
            if self.weights is None:
                return keys[order], None
            return keys[order], np.append(0, self.weights[counted][order].cumsum(dtype=np.float64))

        everything = slice(None)
        return Degrees(
            history(receivers, everything), history(senders, everything), history(senders, is_loop)
        )

    def _degree(self, kind: int, ids: np.ndarray, times: Any, weighted: bool) -> np.ndarray:
        """One kind of `Degrees` of these nodes, each as of its time if there are `times`."""
        if self.times is None:
            whole: Any = self.weighted_degrees if weighted else self.degrees
            return rows_for(ids, whole[kind])
        (keys, sums), own = self._histories[kind], ids.astype(np.int64) << 32
        first, last = np.searchsorted(keys, own), np.searchsorted(keys, own | times, "right")
        counted = sums[last] - sums[first] if weighted else last - first
        return counted.astype(np.float32 if weighted else np.int32)

    def between(
        self,
        source: Graph,
        target: Graph,
        edge_ids: np.ndarray,
        tiling: Tiling,
        times: Sequence[Any] = (None, None),
    ) -> Graph:
        """The part with these edges, in NumPy. Its gain says that it has all in-edges of its rows.

        `source` and `target` are from `WholeGraph.node_set`, and may be one and the same. `times`
        are those of their rows.
        """
        is_square = self.edges.sources is None

        def with_degrees(rows: Graph, at: Any, sends: bool, receives: bool) -> Graph:
            ids: Any = rows.node_ids

            def of_rows(weighted: bool) -> Degrees:
                kinds = enumerate([receives, sends, receives])
                own = (
                    self._degree(i, ids if has else -np.ones_like(ids), at, weighted)
                    for i, has in kinds
                )
                return Degrees(*own)

            own = of_rows(weighted=False)
            assert rows.sampled is not None
            sampled = replace(
                rows.sampled,
                gain=(own.incoming > 0).astype(np.float32),
                weighted_degrees=None if self.weights is None else of_rows(weighted=True),
            )
            degrees = {"in_degree": own[0], "out_degree": own[1], "loop_count": own[2]}
            return rows.replace(**degrees, sampled=sampled)

        is_one = is_square and source is target
        return with_degrees(target, times[1], is_square, True).replace(
            source=None if is_one else with_degrees(source, times[0], True, is_square),
            edges=jax.tree.map(lambda rows: rows_for(edge_ids, rows), self.values),
            edge_ids=narrow_ids(edge_ids),
            tiling=tiling,
            num_edges=len(self.edges.senders),
        )


class WholeGraph:
    """A graph of one type is here one of a single type and relation."""

    def __init__(self, dataset: Dataset) -> None:
        self.edge_sets: dict[Key, EdgeSet] = {}
        self.relations: tuple[Any, ...] = ((_ONLY_TYPE,) * 3,)
        self.is_typed, self._globals = isinstance(dataset, HeteroDataset), None
        if isinstance(dataset, HeteroDataset):
            typed, self.target = dataset.graph, dataset.node_type
            self.counts = {name: typed.num_nodes(name) for name in typed.nodes}
            self.features = {name: typed.features(name) for name in typed.nodes}
            self.relations = tuple(typed.edges)
            self.relation_sizes = np.array([len(ends[0]) for ends in typed.edges.values()], int)
            features: Mapping[Any, PyTree] = typed.edge_features
            for key, edges, types in hetero.edge_sets(typed):
                self.edge_sets[key] = EdgeSet(edges, types or features.get(key))
        else:
            graph, self.target = dataset.graph, _ONLY_TYPE
            self.counts = {_ONLY_TYPE: len(dataset.labels)}
            self.features, self._globals = {_ONLY_TYPE: graph.nodes}, graph.globals
            ends = np.asanyarray(graph.senders), np.asanyarray(graph.receivers)
            edges = Edges(*ends, len(dataset.labels))
            self.edge_sets[self.relations[0]] = EdgeSet(edges, graph.edges, stored_edges(dataset))

    @cached_property
    def first_ids(self) -> dict[Key, np.ndarray]:
        """In each edge set of a typed graph, where each relation's edges begin, or -1."""
        found = {}
        for key in self.edge_sets:
            is_in = np.array([key in (one, one[::2]) for one in self.relations])
            found[key] = np.where(is_in, starts(self.relation_sizes * is_in), -1)
        return found

    def node_set(self, name: str, ids: np.ndarray, tiling: NodeSetTiling, seeds: int = 0) -> Graph:
        """The rows of a type's nodes `ids`, of which each device's first so many may be `seeds`."""
        rows = hetero.node_set(ids, self.counts[name], tiling)
        return rows.replace(sampled=Sampled(None, seed_rows=seeds))

    def assembled(
        self, node_sets: dict[str, Graph], linked: dict[Key, Graph], features: dict[str, PyTree]
    ) -> Any:
        """What a model is called on."""
        if self.is_typed:
            return ShardedHeteroGraph(node_sets, linked, self.relations).replace(features)
        (graph,) = linked.values()
        return graph.replace(nodes=features[_ONLY_TYPE], globals=self._globals)
