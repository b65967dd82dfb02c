"""A drawn neighbourhood as a padded graph on Single or Halo.

A node belongs to the device of the seed that reached it first. Each device's rows are in the order
of their hops, so the rows and edges that a later layer needs are always the leading ones.
"""

import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import PyTree

from jgraph.data import sparse, timeline
from jgraph.data.sparse import is_sparse
from jgraph.distributed.arrays import to_devices
from jgraph.graph import Graph, Tiling
from jgraph.rows import put_from_host, put_sparse_rows, rows_for
from jgraph.sampling.lengths import Lengths
from jgraph.sampling.neighbors import Neighborhood, NeighborSampler
from jgraph.sharding.hetero import EdgeTypes, Key, NodeSetTiling
from jgraph.sharding.layout import Edges, Layout, fill_blocks, groups
from jgraph.sharding.mesh import count_blocks
from jgraph.sharding.shard import on_devices
from jgraph.tile import Tile


class SampleOnHost:
    """The tables of one batch, padded to `lengths`.

    Args:
        batch_size: the most seeds in any batch.
        in_blocks: whether to cut a block for each hop too.
    """

    def __init__(
        self,
        sampler: NeighborSampler,
        sample: Neighborhood,
        layout: Layout,
        lengths: Lengths,
        batch_size: int,
        in_blocks: bool,
    ) -> None:
        self._sampler, self._sample, self._layout, self._lengths = sampler, sample, layout, lengths
        self._whole = whole = sampler.whole
        self._tiling = NodeSetTiling(layout._node_sharding(), type(layout).__name__)
        self._parts = count_blocks(self._tiling.node_sharding)
        self._seed_rows = -(-batch_size // self._parts)
        self._places = {name: self._rows_of(name) for name in whole.counts}
        """For each type, [devices, rows] of places in the sample, or -1."""
        self._node_sets = {name: self._node_set(name, own) for name, own in self._places.items()}
        self._linked = {key: self._edge_set(key) for key in whole.edge_sets}
        self._entries = {name: self._sparse_entries(name) for name in whole.counts}
        if in_blocks:
            ((key, graph),) = self._linked.items()
            sampled: Any = graph.sampled
            self._linked[key] = graph.replace(sampled=replace(sampled, blocks=self._blocks(key)))

    def seed_ids(self) -> np.ndarray:
        """For each row of the labelled type: its node if that is a seed, or -1."""
        places = self._places[self._whole.target]
        return self._ids(np.where(places < self._sample.drawn.node_ends[0], places, -1))

    def on_devices(self, feature_dtype: DTypeLike | None) -> Any:
        """A process reads only the features of its own devices' rows."""
        sharding, features = self._tiling.node_sharding, {}
        for name, rows in self._whole.features.items():
            ids: Any = self._node_sets[name].node_ids
            if self._sampler.timeline is not None and name in self._sampler.timeline.dates:
                rows, ids = self._with_ages(name), np.arange(len(ids), dtype=np.int32)
            ids = to_devices(ids, sharding)

            def put(leaf: Any, ids: Any = ids, entries: int = self._entries[name]) -> Any:
                if is_sparse(leaf):
                    return put_sparse_rows(leaf, ids, sharding, entries)
                return put_from_host(leaf, ids, sharding, feature_dtype)

            features[name] = jax.tree.map(put, rows)
        node_sets = self._node_sets if self._whole.is_typed else {}
        placed: list[Any] = [
            {key: on_devices(graph) for key, graph in graphs.items()}
            for graphs in (node_sets, self._linked)
        ]
        return self._whole.assembled(placed[0], placed[1], features)

    def _with_ages(self, name: str) -> np.ndarray:
        """A type's features in this batch, with its dates as each row's seed sees them."""
        sampler, places = self._sampler, self._places[name].ravel()
        assert sampler.timeline is not None and self._sample.times is not None
        own = places[places >= 0]
        nodes, now = self._sample.drawn.nodes[own], sampler.ranked_times[self._sample.times[own]]
        ages = timeline.seen_at(sampler.timeline.dates[name][nodes], now)
        features: Any = self._whole.features[name]
        taken = sparse.dense(features[nodes])
        taken[:, -ages.shape[1] :] = ages
        rows = np.zeros((len(places), taken.shape[1]), np.float32)
        rows[places >= 0] = taken
        return rows

    def _rows_of(self, name: str) -> np.ndarray:
        own = np.flatnonzero(self._sample.node_types == list(self._whole.counts).index(name))
        members = [own]
        if self._parts > 1:
            owners = self._sample.drawn.origins[own] % self._parts
            members = [own[places] for places in groups(owners, self._parts)]
        rows = self._row_count(name, name, max(map(len, members)))
        return fill_blocks(members, rows).reshape(self._parts, rows)

    def _row_count(self, key: Any, name: str, needed: int) -> int:
        """There is always a spare row, as on every layout."""
        needed = max(needed, self._seed_rows if name == self._whole.target else 0)
        most = math.inf if self._sampler.is_temporal else self._whole.counts[name]
        return self._lengths(("rows", key), needed, most) + 1

    def _ids(self, places: np.ndarray) -> np.ndarray:
        return np.where(places < 0, -1, self._sample.drawn.nodes[places]).ravel()

    def _node_set(self, name: str, places: np.ndarray) -> Graph:
        return self._whole.node_set(name, self._ids(places), self._tiling, self._seed_rows)

    def _sparse_entries(self, name: str) -> int:
        rows: Any = self._whole.features[name]
        if not is_sparse(rows):
            return 0
        ids = np.asarray(self._node_sets[name].node_ids).reshape(self._parts, -1)
        counts = np.where(ids < 0, 0, rows.indptr[ids + 1] - rows.indptr[ids])
        most = math.inf if self._sampler.is_temporal else rows.nnz
        return self._lengths(("entries", name), int(counts.sum(1).max()), most)

    def _edge_set(self, key: Key) -> Graph:
        sample, whole, edge_set = self._sample, self._whole, self._whole.edge_sets[key]
        chosen: Any = slice(None)
        ids = sample.edge_ids
        if whole.is_typed:
            first = whole.first_ids[key][sample.relations]
            chosen = np.flatnonzero(first >= 0)
            ids = first[chosen] + ids[chosen]
        places = self._places[key[0]], self._places[key[-1]]
        held, tiling = self._tiled(key, key, chosen, *places)
        rows = self._node_sets[key[0]], self._node_sets[key[-1]]
        times = [None if sample.times is None else sample.times[own.ravel()] for own in places]
        graph = edge_set.between(*rows, np.concatenate([ids, [-1]])[held], tiling, times)
        graph, gains = self._with_gain(graph, chosen, places[1])
        if isinstance(graph.edges, EdgeTypes):
            pairs = sample.drawn.receivers[chosen] * np.int64(len(whole.relations))
            _, inverse, counts = np.unique(
                pairs + sample.relations[chosen], return_inverse=True, return_counts=True
            )
            shares = 1 / (counts[inverse] * gains[sample.drawn.receivers[chosen]])
            return graph.replace(edges=graph.edges._replace(share=_in_slots(held, shares)))
        if self._sampler.is_weighted and edge_set.weights is not None:
            weights = sample.drawn.weights[chosen] / gains[sample.drawn.receivers[chosen]]
            return graph.replace(edges=_in_slots(held, weights))
        return graph

    def _tiled(
        self, name: Any, key: Key, chosen: Any, sources: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, Any]:
        """Which of the `chosen` edges each slot holds, and the tiling."""
        drawn, whole = self._sample.drawn, self._whole.edge_sets[key].edges
        most = math.inf if self._sampler.is_temporal else len(whole.senders)
        edges = Edges(
            drawn.senders[chosen],
            drawn.receivers[chosen],
            len(drawn.nodes),
            sources=whole.sources and len(drawn.nodes),
            length_for=lambda what, needed: self._lengths((what, name), needed, most + 1),
        )
        placed = self._layout._tile(edges, sources.ravel(), targets.ravel())
        return placed.edge_ids, placed.tiling

    def _with_gain(
        self, graph: Graph, chosen: Any, targets: np.ndarray
    ) -> tuple[Graph, np.ndarray]:
        """And the gain of each place in the sample."""
        drawn, places = self._sample.drawn, targets.ravel()
        receivers = drawn.receivers[chosen]
        counts = rows_for(places, np.bincount(receivers, minlength=len(drawn.nodes)))
        gain = np.where(counts > 0, graph.in_degree / np.maximum(counts, 1), 0).astype(np.float32)
        gains = np.zeros(len(drawn.nodes) + 1, np.float32)
        gains[places] = gain
        sampled: Any = graph.sampled
        return graph.replace(sampled=replace(sampled, gain=gain)), gains

    def _blocks(self, key: Key) -> tuple[Graph, ...]:
        """The first layer's first. A block's rows beyond its hop count as padding."""
        drawn, name, graph = self._sample.drawn, key[0], self._linked[key]
        sources = self._places[name]
        blocks: list[Graph] = []
        source = _leading_rows(graph, sources, self._tiling)
        for hop in reversed(range(len(drawn.edge_ends))):
            targets = np.where(sources < drawn.node_ends[hop], sources, -1)
            rows = self._row_count(hop, name, int((targets >= 0).sum(1).max()))
            targets = targets[:, : rows if hop else self._seed_rows + 1]
            if blocks:
                held, tiling = self._tiled(hop, key, slice(drawn.edge_ends[hop]), sources, targets)
            else:  # It has all the edges.
                held = np.asarray(graph.edge_ids)
                tiling = _with_receivers(graph.tiling, targets.shape[1])
            target = _leading_rows(graph, targets, self._tiling)
            edge_ids = np.asarray(graph.edge_ids).reshape(self._parts, -1)
            edge_ids = np.where(held < 0, -1, edge_ids[:, : len(held) // self._parts].ravel())
            sampled: Any = target.sampled
            blocks.append(
                target.replace(
                    source=source,
                    edge_ids=edge_ids,
                    tiling=tiling,
                    sampled=replace(sampled, is_block=True),
                )
            )
            source, sources = target, targets
        return tuple(blocks)


def _leading_rows(graph: Graph, places: np.ndarray, tiling: NodeSetTiling) -> Graph:
    """Without edges, and with as many rows on each device as `places`, and their padding."""

    def cut(rows: PyTree, padding: int = 0) -> np.ndarray:
        leading = rows.reshape(len(places), -1)[:, : places.shape[1]]
        return np.where(places < 0, padding, leading).ravel()

    names = "in_degree", "out_degree", "loop_count", "sampled"
    return graph.replace(
        **{name: jax.tree.map(cut, getattr(graph, name)) for name in names},
        node_ids=cut(graph.node_ids, -1),
        graph_ids=cut(graph.graph_ids, -1),
        edges=None,
        edge_ids=graph.edge_ids[:0],
        tiling=tiling,
    )


def _with_receivers(tiling: Tiling, rows: int) -> Tiling:
    """For tiles whose edges all end in so many leading `rows`."""

    def cut(tile: Any) -> Any:
        if not isinstance(tile, Tile):
            return tile
        by_receiver = replace(tile.by_receiver, bounds=tile.by_receiver.bounds[..., : 2 * rows + 1])
        owned: Any = np.full_like(tile.owned, rows)
        return replace(tile, by_receiver=by_receiver, owned=owned)

    return jax.tree.map(cut, tiling, is_leaf=lambda one: isinstance(one, Tile))


def _in_slots(held: np.ndarray, values: np.ndarray) -> Any:
    return rows_for(held, values.astype(np.float32))
