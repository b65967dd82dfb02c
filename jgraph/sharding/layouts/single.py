"""The layout for one device."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jgraph.graph import Kernel, Merge, Tiling
from jgraph.sharding.layout import Edges, Layout, Placement, fill_blocks
from jgraph.sharding.partition import partitioners
from jgraph.tile import Tile, host_tile


@dataclass(frozen=True)
class Single(Layout):
    """The whole graph on the default device.

    Args:
        reorder: renumber the nodes cluster by cluster, which makes aggregation faster once the
            features outgrow the cache. By default that is done for graphs of 32,768 to 4
            million nodes.
    """

    reorder: bool | None = None

    def _place(self, edges: Edges) -> Placement:
        node_ids, edge_ids, tile = one_tile(edges, self.reorder)
        return Placement(node_ids, edge_ids, SingleTiling(tile))

    def _members(self, edges: Edges) -> list[np.ndarray]:
        order = _cache_order(edges, self.reorder)
        return [np.arange(edges.nodes) if order is None else order]

    def _tile(self, edges: Edges, source_ids: np.ndarray, node_ids: np.ndarray) -> Placement:
        ends, shape = edges.in_rows(source_ids, node_ids), (len(node_ids), len(source_ids))
        tile, held = host_tile(*ends, edges.is_loop(), shape, edges.slots(len(edges.senders)) + 1)
        return Placement(node_ids, fill_blocks([held], tile.slot_count), SingleTiling(tile))


def _cache_order(edges: Edges, reorder: bool | None) -> np.ndarray | None:
    is_wanted = partitioners.worth_clustering(edges) if reorder is None else reorder
    return partitioners.cluster_order(edges) if edges.order is None and is_wanted else edges.order


def fields_of(tile: Tile) -> dict[str, Any]:
    """The fields of a Graph that follow from its one tile, which may be traced."""
    bounds = tile.by_receiver.bounds
    return {
        "in_degree": jnp.diff(bounds[::2]),
        "out_degree": jnp.diff(tile.by_sender.bounds[::2]),
        "loop_count": bounds[2::2] - bounds[1::2],
        "tiling": SingleTiling(tile),
    }


def one_tile(
    edges: Edges, reorder: bool | None, multiple: int = 1
) -> tuple[np.ndarray, np.ndarray, Tile]:
    """The node ids, edge ids and tile of the whole graph, with a `multiple` of so many rows."""
    senders, receivers, order = edges.senders, edges.receivers, _cache_order(edges, reorder)
    # After reordering, a spare row gives an array that never went through `put` the wrong length.
    length = max(edges.rows(edges.nodes) + (order is not None), 1)
    length += -length % multiple
    node_ids = fill_blocks([np.arange(edges.nodes) if order is None else order], length)
    if order is not None:
        senders, receivers = edges.in_rows(node_ids, node_ids)
    slots = edges.slots(len(senders)) + 1
    tile, held = host_tile(senders, receivers, senders == receivers, (length, length), slots)
    return node_ids, fill_blocks([held], slots), tile


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SingleTiling(Tiling):
    tile: Tile

    node_sharding = None
    edge_sharding = None

    def tile_sizes(self) -> np.ndarray:
        return self.tile.sizes()

    def whole_graphs(self, graphs: int, operation: str) -> int:
        return graphs

    def over_tiles(
        self,
        kernel: Kernel,
        merge: Merge,
        sender_rows: PyTree,
        receiver_rows: PyTree,
        edge_values: PyTree,
    ) -> tuple[PyTree, PyTree]:
        return kernel(self.tile, sender_rows, receiver_rows, edge_values)
