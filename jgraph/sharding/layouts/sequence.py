"""The Sequence layout of TorchGT: nodes are split outside an operation, and heads inside it."""

from dataclasses import KW_ONLY, dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from jgraph.errors import InputError
from jgraph.graph import Kernel, Merge, Tiling, as_pytree
from jgraph.sharding import collectives
from jgraph.sharding.layout import Edges, Layout, Placement
from jgraph.sharding.layouts.single import one_tile
from jgraph.sharding.mesh import settle_axes
from jgraph.tile import Tile


@dataclass(frozen=True)
class Sequence(Layout):
    """Each device holds a run of the nodes, and all the edges.

    For an operation, an all-to-all gives each device all nodes with its share of the heads or
    columns, and another turns the result back. Nodes and heads are padded to divide.

    Args:
        mesh: the devices.
        axis: the mesh axis to split over, if there are several. The others hold copies.
        reorder: as for `Single`.
    """

    mesh: Mesh
    _: KW_ONLY
    axis: str | None = None
    reorder: bool | None = None

    def __post_init__(self) -> None:
        settle_axes(self, "axis", 1)

    def _place(self, edges: Edges) -> Placement:
        node_ids, edge_ids, tile = one_tile(edges, self.reorder, self.mesh.shape[self.axis])
        tiling = SequenceTiling(tile, NamedSharding(self.mesh, PartitionSpec(self.axis)))
        return Placement(node_ids, edge_ids, tiling)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SequenceTiling(Tiling):
    tile: Tile
    node_sharding: NamedSharding = field(metadata={"static": True})

    @property
    def edge_sharding(self) -> NamedSharding:
        return NamedSharding(self.node_sharding.mesh, PartitionSpec())

    @property
    def column_parts(self) -> int:
        return self.node_sharding.mesh.shape[self.node_sharding.spec[0]]

    def tile_sizes(self) -> np.ndarray:
        return self.tile.sizes()

    def whole_graphs(self, graphs: int, operation: str) -> int:
        return graphs

    def turn(self, x: Array, split: int, join: int) -> Array:
        return collectives.all_to_all(x, self.node_sharding.spec[0], split, join)

    def over_tiles(
        self,
        kernel: Kernel,
        merge: Merge,
        sender_rows: PyTree,
        receiver_rows: PyTree,
        edge_values: PyTree,
    ) -> tuple[PyTree, PyTree]:
        mesh, by_row = self.node_sharding.mesh, self.node_sharding.spec
        axis, width = by_row[0], jax.tree.leaves(sender_rows)[0].shape[1]
        leaves, tree = jax.tree.flatten((as_pytree(kernel), edge_values))

        def padded(x: Array) -> Array:
            return jnp.pad(x, [(0, 0), (0, -width % self.column_parts), *[(0, 0)] * (x.ndim - 2)])

        def on_device(tile: Tile, leaves: list[Array], rows: PyTree) -> PyTree:
            kernel, edge_values = jax.tree.unflatten(tree, leaves)
            columns = jax.tree.map(lambda x: self.turn(padded(x), 1, 0), rows)
            partials, _ = kernel(tile, *columns, edge_values)
            return jax.tree.map(lambda x: self.turn(x, 0, 1)[:, :width], partials)

        by_column = [PartitionSpec(None, None if x.shape[1] == 1 else axis) for x in leaves]
        leaves = [x if x.shape[1] == 1 else padded(x) for x in leaves]
        specs = PartitionSpec(), by_column, by_row
        run = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=by_row)
        return run(self.tile, leaves, (sender_rows, receiver_rows)), None

    def check_whole_rows(self, operation: str) -> None:
        raise InputError(
            f"{operation} cannot run on Sequence, where every device would hold a row for every "
            "edge. Take Halo or Grid"
        )
