"""The Halo layout: each device owns a part of the nodes, and fetches the boundary rows it needs."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int, PyTree

from jgraph.errors import check_option
from jgraph.graph import Kernel, Merge, Tiling, as_pytree
from jgraph.sharding import collectives
from jgraph.sharding.layout import (
    Edges,
    Layout,
    Placement,
    distinct_rows,
    fill_blocks,
    groups,
    stacked_tiles,
)
from jgraph.sharding.layouts.halo_schedule import HaloSchedule
from jgraph.sharding.mesh import on_each_block, settle_axes
from jgraph.sharding.partition import partitioners
from jgraph.tile import Tile


@dataclass(frozen=True)
class Halo(Layout):
    """Nodes split by a partitioner. A part owns its nodes and their in-edges.

    Args:
        mesh: the devices.
        axis: the mesh axis to split over, if there are several. The others hold copies.
        partitioner: `metis`, `random`, or `streaming` for graphs too large for METIS.
        objective: what METIS minimises: the rows sent (`volume`) or the edges cut (`cut`).
        seed: the partitioner's seed.
    """

    mesh: Mesh
    _: KW_ONLY
    axis: str | None = None
    partitioner: partitioners.Method = "metis"
    objective: partitioners.Objective = "volume"
    seed: int = 0

    def __post_init__(self) -> None:
        settle_axes(self, "axis", 1)
        check_option("partitioner", self.partitioner, get_args(partitioners.Method))
        check_option("objective", self.objective, get_args(partitioners.Objective))

    def _place(self, edges: Edges) -> Placement:
        return place_parts(edges, self._members(edges), self.mesh, self.axis, HaloTiling)

    def _members(self, edges: Edges) -> list[np.ndarray]:
        parts = self.mesh.shape[self.axis]
        owners = partitioners.parts_by(self.partitioner, edges, parts, self.objective, self.seed)
        order = np.arange(edges.nodes)
        if self.partitioner == "metis" and partitioners.worth_clustering(edges):
            order = partitioners.cluster_order(edges)
        return [order[places] for places in groups(owners[order], parts)]

    def _tile(self, edges: Edges, source_ids: np.ndarray, node_ids: np.ndarray) -> Placement:
        return _tile_parts(edges, source_ids, node_ids, self._node_sharding(), HaloTiling)

    def _node_sharding(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(self.axis))


def place_parts(
    edges: Edges, members: list[np.ndarray], mesh: Mesh, axis: str | None, kind: type["HaloTiling"]
) -> Placement:
    """Give each device the nodes of its list of `members`, in that order, and their in-edges."""
    # The spare row gives an array that never went through `put` the wrong length.
    node_ids = fill_blocks(members, 1 + edges.rows(max(map(len, members)), len(members)))
    return _tile_parts(edges, node_ids, node_ids, NamedSharding(mesh, PartitionSpec(axis)), kind)


def _tile_parts(
    edges: Edges,
    source_ids: np.ndarray,
    node_ids: np.ndarray,
    sharding: NamedSharding,
    kind: type["HaloTiling"],
) -> Placement:
    parts = sharding.mesh.shape[sharding.spec[0]]
    block, receiver_block = len(source_ids) // parts, len(node_ids) // parts
    sender_rows, receiver_rows = edges.in_rows(source_ids, node_ids)
    source, senders = np.divmod(sender_rows, block)
    target, receivers = np.divmod(receiver_rows, receiver_block)
    del sender_rows, receiver_rows

    # A part's senders are its own block, followed by the buffer of halo rows that it receives.
    cut = np.flatnonzero(source != target)
    pairs = source[cut] * parts + target[cut]
    needed = distinct_rows(pairs, senders[cut], parts * parts, block)
    wiring = HaloSchedule.of(needed.lengths.reshape(parts, parts))
    if edges.budget is not None and len(cut):  # Rounds would differ from batch to batch.
        wiring = HaloSchedule(parts, parts * edges.rows(int(needed.lengths.max()), parts * parts))
    if edges.length_for is not None and parts > 1:
        wiring = HaloSchedule(parts, parts * edges.length_for("halo", int(needed.lengths.max())))
    at_sender, at_receiver, _ = map(np.ravel, wiring.lists())
    send_list: Any = np.full((parts, wiring.rows), block, np.int32)
    send_list[needed.lists // parts, at_sender[needed.lists] + needed.positions] = needed.rows
    senders[cut] = block + at_receiver[pairs] + needed.of_given

    shape = receiver_block, block + wiring.rows
    tiles, edge_ids = stacked_tiles(
        groups(target, parts), senders, receivers, edges.is_loop(), shape, edges.slots
    )
    tiling = kind(tiles, send_list if wiring.rows else None, sharding, wiring)
    return Placement(node_ids, edge_ids.ravel(), tiling)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class HaloTiling(Tiling):
    tiles: Tile
    """One for each part, stacked."""
    send_list: Int[Array, "parts halo_rows"] | None
    """The rows that each part sends, list after list. None if no edge is cut."""
    node_sharding: NamedSharding = field(metadata={"static": True})
    wiring: HaloSchedule = field(metadata={"static": True})

    @property
    def edge_sharding(self) -> NamedSharding:
        return self.node_sharding

    @property
    def own_rows(self) -> int:
        """How many of a tile's senders are its part's own."""
        return self.tiles.by_sender.count - self.wiring.rows

    def tile_sizes(self) -> np.ndarray:
        return self.tiles.sizes()

    def over_tiles(
        self,
        kernel: Kernel,
        merge: Merge,
        sender_rows: PyTree,
        receiver_rows: PyTree,
        edge_values: PyTree,
    ) -> tuple[PyTree, PyTree]:
        halo = None if self.send_list is None else jax.tree.map(self.halo_rows, sender_rows)

        def on_device(
            kernel: Kernel, tiles: Tile, own: PyTree, halo: PyTree, *others: PyTree
        ) -> PyTree:
            if halo is not None:
                own = jax.tree.map(lambda *blocks: jnp.concatenate(blocks), own, halo)
            return kernel(jax.tree.map(lambda table: table[0], tiles), own, *others)

        arguments = self.tiles, sender_rows, halo, receiver_rows, edge_values
        return self.on_each_part(on_device, *arguments, whole=(as_pytree(kernel),))

    def halo_rows(self, rows: Array) -> Array:
        """For each part, the other parts' rows that it reads, list after list."""
        listed = self.on_each_part(
            lambda block, lists: collectives.listed_rows(block, lists.ravel()), rows, self.send_list
        )
        return self.deliver(listed)

    def deliver(self, sent: Array) -> Array:
        axis = self.node_sharding.spec[0]
        return self.on_each_part(lambda lists: self.wiring.deliver(lists, axis), sent)

    def on_each_part(
        self, function: Callable[..., PyTree], *arguments: PyTree, whole: tuple[PyTree, ...] = ()
    ) -> PyTree:
        return on_each_block(self.node_sharding, function, *arguments, whole=whole)
