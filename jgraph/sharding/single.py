"""The layout for one device."""

from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import PyTree

from jgraph.graph import Kernel, Merge, Tiling
from jgraph.sharding import partition
from jgraph.sharding.layout import Edges, Layout, Placement, fill_blocks, rows_of
from jgraph.tile import Tile, host_tile


@dataclass(frozen=True)
class Single(Layout):
    """The whole graph on the default device.

    Args:
        reorder: renumber the nodes cluster by cluster, which makes aggregation faster once the
            features outgrow the cache. By default that is done for graphs of over 32,768 nodes
            and up to 20 million edges.
    """

    reorder: bool | None = None

    def _place(self, edges: Edges) -> Placement:
        senders, receivers, nodes = edges
        node_ids = fill_blocks([np.arange(nodes)], max(nodes, 1))
        if partition.worth_clustering(edges) if self.reorder is None else self.reorder:
            # The spare row gives an array that never went through `put` the wrong length.
            node_ids = fill_blocks([partition.cluster_order(edges)], nodes + 1)
            rows = rows_of(node_ids, nodes)
            senders, receivers = rows[senders], rows[receivers]
        shape, slots = (len(node_ids), len(node_ids)), len(senders) + 1
        tile, order = host_tile(senders, receivers, senders == receivers, shape, slots)
        return Placement(node_ids, fill_blocks([order], slots), SingleTiling(jax.device_put(tile)))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SingleTiling(Tiling):
    tile: Tile

    node_sharding = None
    edge_sharding = None

    def tile_sizes(self) -> np.ndarray:
        return self.tile.sizes()

    def over_tiles(
        self,
        kernel: Kernel,
        merge: Merge,
        sender_rows: PyTree,
        receiver_rows: PyTree,
        edge_values: PyTree,
    ) -> tuple[PyTree, PyTree]:
        return kernel(self.tile, sender_rows, receiver_rows, edge_values)
