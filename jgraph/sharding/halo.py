"""The Halo layout: each device owns a part of the nodes, and fetches the boundary rows it needs."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int, PyTree

from jgraph.errors import check_option
from jgraph.graph import Kernel, Merge, Tiling, as_pytree
from jgraph.sharding import partition, wire
from jgraph.sharding.layout import (
    Edges,
    Layout,
    Placement,
    distinct_rows,
    fill_blocks,
    groups,
    rows_of,
    stacked_tiles,
)
from jgraph.sharding.mesh import auto_mesh, choose_axes, on_each_block
from jgraph.tile import Tile

Partitioner = Literal["metis", "random"]


@dataclass(frozen=True)
class Halo(Layout):
    """Nodes split by a partitioner. A part owns its nodes and their in-edges.

    Args:
        mesh: the devices.
        axis: the mesh axis to split over, if there are several. The others hold copies.
        partitioner: `metis` or `random`.
        objective: what METIS minimises: the rows sent (`volume`) or the edges cut (`cut`).
        seed: the partitioner's seed.
    """

    mesh: Mesh
    _: KW_ONLY
    axis: str | None = None
    partitioner: Partitioner = "metis"
    objective: partition.Objective = "volume"
    seed: int = 0

    def __post_init__(self) -> None:
        (axis,) = choose_axes("Halo", self.mesh, None if self.axis is None else (self.axis,), 1)
        object.__setattr__(self, "axis", axis)
        object.__setattr__(self, "mesh", auto_mesh(self.mesh))
        check_option("partitioner", self.partitioner, get_args(Partitioner))
        check_option("objective", self.objective, get_args(partition.Objective))

    def _place(self, edges: Edges) -> Placement:
        parts = self.mesh.shape[self.axis]
        if self.partitioner == "metis":
            owners = partition.metis_parts(edges, parts, self.objective, self.seed)
        else:
            owners = partition.random_parts(edges.nodes, parts, self.seed)
        return place_parts(edges, groups(owners, parts), self.mesh, self.axis, HaloTiling)


def place_parts(
    edges: Edges, members: list[np.ndarray], mesh: Mesh, axis: str | None, kind: type["HaloTiling"]
) -> Placement:
    """Give each device the nodes of its list of `members`, in that order, and their in-edges."""
    parts = len(members)
    # The spare row gives an array that never went through `put` the wrong length.
    block = 1 + edges.rows(max(map(len, members)), parts)
    node_ids = fill_blocks(members, block)
    rows = rows_of(node_ids, edges.nodes)
    source, senders = np.divmod(rows[edges.senders], block)
    target, receivers = np.divmod(rows[edges.receivers], block)

    # A part's senders are its own block, followed by one list of halo rows from each part.
    cut = np.flatnonzero(source != target)
    pairs = source[cut] * parts + target[cut]
    send_list, positions = distinct_rows(pairs, senders[cut], parts * parts, block, edges.rows)
    longest = send_list.shape[1]
    senders[cut] = block + source[cut] * longest + positions

    is_loop = edges.senders == edges.receivers
    shape = block, block + parts * longest
    tiles, edge_ids = stacked_tiles(
        groups(target, parts), senders, receivers, is_loop, shape, edges.slots
    )
    sharding = NamedSharding(mesh, PartitionSpec(axis))
    lists: Any = send_list.reshape(parts, parts, longest) if longest else None
    tiling = kind(tiles, lists, sharding)
    return Placement(node_ids, edge_ids.ravel(), jax.device_put(tiling, sharding))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class HaloTiling(Tiling):
    tiles: Tile
    """One for each part, stacked."""
    send_list: Int[Array, "parts parts longest"] | None
    """The rows that each part sends to each part. None if no edge is cut."""
    node_sharding: NamedSharding = field(metadata={"static": True})

    @property
    def edge_sharding(self) -> NamedSharding:
        return self.node_sharding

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
            lambda block, lists: wire.listed_rows(block, lists.ravel()), rows, self.send_list
        )
        return self.deliver(listed)

    def deliver(self, sent: Array) -> Array:
        axis = self.node_sharding.spec[0]
        return self.on_each_part(lambda lists: wire.all_to_all(lists, axis), sent)

    def on_each_part(
        self, function: Callable[..., PyTree], *arguments: PyTree, whole: tuple[PyTree, ...] = ()
    ) -> PyTree:
        return on_each_block(self.node_sharding, function, *arguments, whole=whole)
