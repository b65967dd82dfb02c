"""One device's share of a layout, as shapes on a mesh of one device.

Tracing or compiling a step on it tells what the step would cost on a mesh of any size. It is never
run, and no table is built for it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from jgraph.data import sparse
from jgraph.graph import Graph, Kernel, Merge, Tiling, as_pytree
from jgraph.sharding import collectives
from jgraph.sharding.layout import Edges, fill_blocks, rows_of
from jgraph.sharding.layouts.grid import Grid, GridTiling
from jgraph.sharding.layouts.halo import Halo, HaloTiling
from jgraph.sharding.layouts.halo_schedule import HaloSchedule, Round
from jgraph.sharding.layouts.sequence import Sequence, SequenceTiling
from jgraph.sharding.layouts.single import SingleTiling
from jgraph.sharding.partition import partitioners
from jgraph.sparse_rows import SparseRows
from jgraph.tile import Rows, Tile


class AbstractShare(NamedTuple):
    graph: Graph
    """Without features."""
    mesh_shape: dict[str, int]
    permuting: float
    """The share of the devices that send in each of its `ppermute`s."""
    imbalance: float
    """The edges of the fullest tile over those of the mean one."""
    is_clustered: bool


def abstract_share(edges: Edges, layout: Any) -> AbstractShare:
    """For Single, Halo, Sequence, or Grid with a dense exchange. The mesh may be abstract."""
    shape = dict(layout.mesh.shape) if hasattr(layout, "mesh") else {}
    mesh = Mesh(np.reshape(jax.local_devices()[:1], [1] * len(shape)), tuple(shape))
    if isinstance(layout, Halo | Grid):
        tiling, rows, slots, permuting, sizes = (
            _halo(edges, layout, mesh) if isinstance(layout, Halo) else _grid(edges, layout, mesh)
        )
        imbalance = float(sizes.max() / sizes.mean()) if sizes.any() else 1.0
        is_clustered = getattr(layout, "partitioner", None) in ("metis", "streaming")
    else:
        parts, is_clustered = max(shape.values(), default=1), partitioners.worth_clustering(edges)
        rows, slots = -(-(edges.nodes + is_clustered) // parts), len(edges.senders) + 1
        tile, permuting, imbalance = _tile((), rows * parts, rows * parts, slots), 0, 1.0
        tiling = SingleTiling(tile)
        if isinstance(layout, Sequence):
            tiling = _OneSequenceShare(tile, NamedSharding(mesh, PartitionSpec(layout.axis)), parts)
    by_node: dict[str, Any] = dict.fromkeys(
        ["node_ids", "graph_ids", "in_degree", "out_degree", "loop_count"], _ints(rows)
    )
    mask = jax.ShapeDtypeStruct((1,), bool)
    counts: dict[str, Any] = {"num_nodes": edges.nodes, "num_edges": len(edges.senders)}
    others: dict[str, Any] = {"edge_ids": _ints(slots), "graph_mask": mask, "tiling": tiling}
    graph = Graph(None, None, None, **by_node | others | counts)
    return AbstractShare(graph, shape, permuting, imbalance, is_clustered)


def abstract_rows(values: PyTree, ids: Any, sharding: NamedSharding | None) -> PyTree:
    """The shapes that `put` would give. Each row of a sparse matrix counts as the mean one."""

    def one(leaf: Any) -> Any:
        if not sparse.is_sparse(leaf):
            return jax.ShapeDtypeStruct(ids.shape + leaf.shape[1:], leaf.dtype)
        (rows,), (nodes, width) = ids.shape, leaf.shape
        slots = 1 + leaf.nnz * min(rows, nodes) // nodes
        entries: Any = jax.ShapeDtypeStruct((1, slots), leaf.dtype)
        return SparseRows(_tile((1,), rows, width, slots), entries, _ints(1, slots), sharding)

    return jax.tree.map(one, values)


def _ints(*shape: int) -> Any:
    return jax.ShapeDtypeStruct(tuple(map(int, shape)), np.int32)


def _tile(stack: tuple[int, ...], receivers: int, senders: int, slots: int) -> Tile:
    entries = _ints(*stack, slots)
    by_receiver = Rows(_ints(*stack, 2 * receivers + 1), entries, None)
    return Tile(by_receiver, Rows(_ints(*stack, 2 * senders + 1), entries, entries), _ints(*stack))


def _halo(edges: Edges, layout: Halo, mesh: Mesh) -> tuple[Tiling, int, int, float, np.ndarray]:
    parts = layout.mesh.size
    owners = partitioners.parts_by(layout.partitioner, edges, parts, layout.objective, layout.seed)
    target = owners[edges.receivers]
    cut = owners[edges.senders] != target
    senders, targets = np.divmod(
        np.unique(edges.senders[cut] * np.int64(parts) + target[cut]), parts
    )
    lengths = np.bincount(owners[senders] * np.int64(parts) + targets, minlength=parts * parts)
    wiring, sizes = (
        HaloSchedule.of(lengths.reshape(parts, parts)),
        np.bincount(target, minlength=parts),
    )
    rows, slots = 1 + int(np.bincount(owners).max()), 1 + int(sizes.max())
    tiling = HaloTiling(
        _tile((1,), rows, rows + wiring.rows, slots),
        _ints(1, wiring.rows) if wiring.rows else None,
        NamedSharding(mesh, PartitionSpec(layout.axis)),
        HaloSchedule(1, wiring.rows, (Round(wiring.rows, ((0, 0),)),)),
    )
    return tiling, rows, slots, wiring.sent / max(parts * wiring.rows, 1), sizes


def _grid(edges: Edges, layout: Grid, mesh: Mesh) -> tuple[Tiling, int, int, float, np.ndarray]:
    blocks, copies = layout.mesh.axis_sizes
    members, stages = layout._blocks(edges, blocks), -(-(blocks - 1) // copies)
    rows = max(edges.nodes // blocks + 1, *map(len, members))
    owners = rows_of(fill_blocks(members, rows), edges.nodes).astype(np.int64) // rows
    pairs = owners[edges.receivers] * blocks + owners[edges.senders]
    sizes = np.bincount(pairs, minlength=blocks * blocks).reshape(blocks, blocks)
    own = 1 + -(-int(sizes.diagonal().max()) // copies)
    far = 1 + int((sizes - np.diag(sizes.diagonal())).max())
    staged = _tile((1, stages), rows, rows, far) if stages else None
    sharding = NamedSharding(mesh, PartitionSpec(layout.axes))
    tiling = _OneGridShare(_tile((1,), rows, rows, own), staged, None, sharding)
    return tiling, rows, own + stages * far, (blocks - 1) / max(stages * copies, 1), sizes


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _OneGridShare(GridTiling):
    def moves(self, stages: int) -> list[Callable[[PyTree], PyTree]]:
        """Two stand for all. JAX would lift a single one out of the loop."""
        return [partial(collectives.permute, axes=self.axes, pairs=[(0, 0)])] * min(stages, 2)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _OneSequenceShare(SequenceTiling):
    parts: int = field(metadata={"static": True})

    @property
    def column_parts(self) -> int:
        return self.parts

    def turn(self, x: Array, split: int, join: int) -> Array:
        shape = list(x.shape)
        shape[split], shape[join] = shape[split] // self.parts, shape[join] * self.parts
        return super().turn(x, split, join).reshape(shape)

    def over_tiles(self, kernel: Kernel, merge: Merge, *arrays: PyTree) -> Any:  # type: ignore[override]
        def on_share(kernel: Kernel, tile: Tile, senders: Any, receivers: Any, edges: Any) -> Any:
            share = partial(jax.tree.map, lambda x: x[:, : -(-x.shape[1] // self.parts)])
            return share(kernel)(tile, senders, receivers, share(edges))

        return super().over_tiles(
            jax.tree_util.Partial(on_share, as_pytree(kernel)), merge, *arrays
        )
