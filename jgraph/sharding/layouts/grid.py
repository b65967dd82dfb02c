"""The Grid layout: CAGNET's 1.5D multiplication, with the adjacency cut into tiles.

Devices form R rows and c columns. Every device of row i holds node block i. Together they share
that row's tiles: the diagonal tile's edges are dealt out, and in stage k column j takes the tile
whose senders are in block (i + 1 + j·stages + k) mod R. An all-reduce along the row ends it.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Literal, get_args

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
from jgraph.sharding.mesh import mapped, settle_axes
from jgraph.sharding.partition import partitioners
from jgraph.tile import Tile
from jgraph.varying import vary

Exchange = Literal["dense", "sparse"]
Permutation = Literal["none", "random", "metis", "streaming"]


@dataclass(frozen=True)
class Grid(Layout):
    """The adjacency split over a (P / c) × c mesh, with c copies of each block of nodes.

    Args:
        mesh: the devices.
        axes: the mesh axes for the rows and for the c copies, if there are more than two.
        exchange: send whole blocks (`dense`), or only the rows that a tile reads (`sparse`).
        permutation: how nodes are dealt to blocks. `random` evens out the tiles, and `metis`
            or `streaming` empties those off the diagonal. The default is `random`, or `metis` if
            sparse.
        seed: the permutation's seed.
    """

    mesh: Mesh
    _: KW_ONLY
    axes: tuple[str, str] | None = None
    exchange: Exchange = "dense"
    permutation: Permutation | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        settle_axes(self, "axes", 2)
        if self.permutation is None:
            default = "metis" if self.exchange == "sparse" else "random"
            object.__setattr__(self, "permutation", default)
        check_option("exchange", self.exchange, get_args(Exchange))
        check_option("permutation", self.permutation, get_args(Permutation))

    def _node_sharding(self) -> NamedSharding:
        assert self.axes is not None
        return NamedSharding(self.mesh, PartitionSpec(self.axes[0]))

    def _members(self, edges: Edges) -> list[np.ndarray]:
        assert self.axes is not None
        count = self.mesh.shape[self.axes[0]]
        if self.permutation is None or self.permutation == "none":
            return np.array_split(np.arange(edges.nodes), count)
        parts = partitioners.parts_by(self.permutation, edges, count, "volume", self.seed)
        return groups(parts, count)

    def _place(self, edges: Edges) -> Placement:
        members = self._members(edges)
        rows = len(members)
        # A spare row gives an array that never went through `put` the wrong length.
        block = max(edges.rows(edges.nodes) // rows + 1, edges.rows(max(map(len, members)), rows))
        node_ids = fill_blocks(members, block)
        return self._tile(edges, node_ids, node_ids)

    def _tile(self, edges: Edges, source_ids: np.ndarray, node_ids: np.ndarray) -> Placement:
        assert self.axes is not None
        rows, copies = (self.mesh.shape[axis] for axis in self.axes)
        devices, stages = rows * copies, -(-(rows - 1) // copies)
        block, receiver_block = len(source_ids) // rows, len(node_ids) // rows
        sender_rows, receiver_rows = edges.in_rows(source_ids, node_ids)
        source, senders = np.divmod(sender_rows, block)
        target, receivers = np.divmod(receiver_rows, receiver_block)
        del sender_rows, receiver_rows
        is_loop = edges.is_loop()
        offset = (source - target) % rows

        own = np.flatnonzero(offset == 0)
        shares = [
            own[in_row[j::copies]] for in_row in groups(target[own], rows) for j in range(copies)
        ]
        diagonal, edge_ids = stacked_tiles(
            shares,
            senders,
            receivers,
            is_loop,
            (receiver_block, block),
            edges.slots,
            lambda device: device % copies == 0,
        )

        staged = send_list = None
        far = np.flatnonzero(offset)
        if stages and (len(far) or self.exchange == "dense"):
            turn = offset[far] - 1  # Equal to column × stages + stage.
            received = block
            if self.exchange == "sparse":
                lists = source[far] * copies * stages + turn
                needed = distinct_rows(lists, senders[far], devices * stages, block)
                received = edges.rows(int(needed.lengths.max()), devices * stages)
                send_list = np.full((devices * stages, received), block, np.int32)
                send_list[needed.lists, needed.positions] = needed.rows
                senders[far] = needed.of_given
            by_stage = groups(target[far] * copies * stages + turn, devices * stages)
            staged, staged_ids = stacked_tiles(
                [far[one] for one in by_stage],
                senders,
                receivers,
                is_loop,
                (receiver_block, received),
                edges.slots,
                lambda _: False,
            )
            edge_ids = np.concatenate([edge_ids, staged_ids.reshape(devices, -1)], axis=1)

        tiles, sent_rows = jax.tree.map(
            lambda x: x.reshape(devices, stages, *x.shape[1:]), (staged, send_list)
        )
        sharding = NamedSharding(self.mesh, PartitionSpec(self.axes))
        tiling = GridTiling(diagonal, tiles, sent_rows, sharding)
        return Placement(node_ids, edge_ids.ravel(), tiling)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GridTiling(Tiling):
    """A device's edge slots are those of its diagonal share, then those of each stage."""

    diagonal: Tile
    """Stacked by device."""
    staged: Tile | None
    """Stacked by device and stage. None if nothing is exchanged."""
    send_list: Int[Array, "devices stages longest"] | None
    """The rows that a device sends in each stage. None for whole blocks."""
    edge_sharding: NamedSharding = field(metadata={"static": True})

    @property
    def axes(self) -> tuple[str, str]:
        return self.edge_sharding.spec[0]

    @property
    def node_sharding(self) -> NamedSharding:
        return NamedSharding(self.edge_sharding.mesh, PartitionSpec(self.axes[0]))

    def tile_sizes(self) -> np.ndarray:
        """[R, R]: by block of receivers, and by offset from the diagonal."""
        rows = self.edge_sharding.mesh.shape[self.axes[0]]
        sizes = np.zeros((rows, rows), np.int64)
        sizes[:, 0] = self.diagonal.sizes().reshape(rows, -1).sum(1)
        if self.staged is not None:
            sizes[:, 1:] = self.staged.sizes().reshape(rows, -1)[:, : rows - 1]
        return sizes

    def moves(self, stages: int) -> list[Callable[[PyTree], PyTree]]:
        """A permutation has to be static, so the loop picks its stage's from a list.

        Unrolling the loop instead would keep every stage's block alive.
        """
        return [partial(_move, axes=self.axes, stage=k, stages=stages) for k in range(stages)]

    def over_tiles(
        self,
        kernel: Kernel,
        merge: Merge,
        sender_rows: PyTree,
        receiver_rows: PyTree,
        edge_values: PyTree,
    ) -> tuple[PyTree, PyTree]:
        nodes, edges = self.node_sharding.spec, self.edge_sharding.spec
        specs = PartitionSpec(), edges, nodes, nodes, edges
        run = mapped(partial(_on_device, merge), self.edge_sharding, specs, (nodes, edges))
        return run(as_pytree(kernel), self, sender_rows, receiver_rows, edge_values)


def _on_device(
    merge: Merge,
    kernel: Kernel,
    tiling: GridTiling,
    senders: PyTree,
    receivers: PyTree,
    edge_values: PyTree,
) -> tuple[PyTree, PyTree]:
    tiling = jax.tree.map(lambda table: table[0], tiling)
    # Done once here, this transposes to a single all-reduce of the gradients along the row.
    kernel, senders, receivers = vary((kernel, senders, receivers), tiling.axes)
    share = tiling.diagonal.slot_count
    own_values = jax.tree.map(lambda values: values[:share], edge_values)
    partials, outputs = kernel(tiling.diagonal, senders, receivers, own_values)

    if tiling.staged is not None:
        stages, slots = tiling.staged.by_receiver.columns.shape
        moves = tiling.moves(stages)

        def multiply(stage: Array, tile: Tile, send_list: Array | None, values: PyTree) -> PyTree:
            sent = senders
            if send_list is not None:
                sent = jax.tree.map(lambda rows: collectives.listed_rows(rows, send_list), senders)
            return kernel(tile, jax.lax.switch(stage, moves, sent), receivers, values)

        # A gradient that needs the blocks, as that of edge weights does, fetches them again.
        product = jax.checkpoint(multiply, prevent_cse=False) if stages > 1 else multiply

        def step(so_far: PyTree, inputs: PyTree) -> tuple[PyTree, PyTree]:
            more, stage_outputs = product(*inputs)
            return merge.pair(so_far, more), stage_outputs

        values = jax.tree.map(lambda x: x[share:].reshape(stages, slots, *x.shape[1:]), edge_values)
        inputs = jnp.arange(stages), tiling.staged, tiling.send_list, values
        partials, later = jax.lax.scan(step, partials, inputs)
        outputs = jax.tree.map(
            lambda first, rest: jnp.concatenate([first, jax.lax.collapse(rest, 0, 2)]),
            outputs,
            later,
        )
    return None if partials is None else merge.across(partials, tiling.axes[1]), outputs


def _move(sent: PyTree, *, axes: tuple[str, str], stage: int, stages: int) -> PyTree:
    """Bring each device its block for this stage. Columns that have run out get zeros."""
    rows, copies = map(jax.lax.axis_size, axes)
    # ppermute numbers the devices in the mesh's order of axes, whichever order it is given.
    names = jax.sharding.get_abstract_mesh().axis_names
    in_mesh_order = tuple(sorted(axes, key=names.index))
    rank = np.arange(rows * copies).reshape(
        rows, copies, order="C" if in_mesh_order == axes else "F"
    )
    pairs = [
        (int(rank[(i + offset) % rows, j]), int(rank[i, j]))
        for j in range(copies)
        if (offset := 1 + j * stages + stage) < rows
        for i in range(rows)
    ]
    return collectives.permute(sent, in_mesh_order, pairs)
