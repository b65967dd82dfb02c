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

from jgraph.data import HeteroGraph, sparse
from jgraph.graph import Graph, Kernel, Merge, Tiling, as_pytree
from jgraph.sharding import collectives, hetero
from jgraph.sharding.layout import Edges, fill_blocks, rows_of
from jgraph.sharding.layouts.grid import Grid, GridTiling
from jgraph.sharding.layouts.halo import Halo, HaloTiling
from jgraph.sharding.layouts.halo_schedule import HaloSchedule, Round
from jgraph.sharding.layouts.sequence import Sequence, SequenceTiling
from jgraph.sharding.layouts.single import SingleTiling
from jgraph.sharding.mesh import count_blocks
from jgraph.sharding.partition import partitioners
from jgraph.sparse_rows import SparseRows
from jgraph.tile import Rows, Tile


class AbstractShare(NamedTuple):
    graph: Any
    """A `Graph` or a `ShardedHeteroGraph`, without features."""
    mesh_shape: dict[str, int]
    permuting: float
    """The share of the devices that send in each of its `ppermute`s."""
    imbalance: float
    """The edges of the fullest tile over those of the mean one."""
    is_clustered: bool


def abstract_share(edges: Edges, layout: Any) -> AbstractShare:
    """For Single, Halo, Sequence, or Grid with a dense exchange. The mesh may be abstract."""
    shape, mesh = _meshes(layout)
    if isinstance(layout, Halo | Grid):
        blocks = _blocks(edges, layout)
        tiling, slots, permuting, sizes = _share_of_edges(edges, layout, mesh, blocks, blocks)
        rows, imbalance, is_clustered = blocks.rows, _imbalance(sizes), _is_clustered(layout)
    else:
        parts, is_clustered = max(shape.values(), default=1), partitioners.worth_clustering(edges)
        rows, slots = -(-(edges.nodes + is_clustered) // parts), len(edges.senders) + 1
        tile, permuting, imbalance = _tile((), rows * parts, rows * parts, slots), 0, 1.0
        tiling = SingleTiling(tile)
        if isinstance(layout, Sequence):
            tiling = _OneSequenceShare(tile, NamedSharding(mesh, PartitionSpec(layout.axis)), parts)
    graph = _graph(rows, slots, tiling, edges.nodes, len(edges.senders))
    return AbstractShare(graph, shape, permuting, imbalance, is_clustered)


def abstract_typed_share(typed: HeteroGraph, layout: Any) -> AbstractShare:
    """The same for a typed graph. Its `permuting` is the mean of its relations', by their edges."""
    (shape, mesh), sharding = _meshes(layout), None
    if by_row := layout._node_sharding():
        sharding = NamedSharding(mesh, by_row.spec)
    blocks, node_sets, count = {}, {}, count_blocks(by_row)
    for name, ids in hetero.assign(typed, layout).items():
        rows, nodes = len(ids) // count, typed.num_nodes(name)
        blocks[name] = _Blocks(rows_of(ids, nodes) // rows, rows)
        without_edges = hetero.NodeSetTiling(sharding, type(layout).__name__)
        node_sets[name] = _graph(rows, 0, without_edges, nodes, 0)
    linked, permuting, sizes = {}, [1.0], [np.zeros(1)]
    for key, edges, types in hetero.edge_sets(typed):
        source, target, slots = blocks[key[0]], blocks[key[-1]], len(edges.senders) + 1
        tiling: Tiling = SingleTiling(_tile((), target.rows, source.rows, slots))
        if sharding is not None:
            tiling, slots, share, own = _share_of_edges(edges, layout, mesh, source, target)
            permuting.append(share)
            sizes.append(own)
        graph = _graph(target.rows, slots, tiling, edges.nodes, len(edges.senders))
        linked[key] = graph.replace(
            source=None if edges.sources is None else node_sets[key[0]],
            edges=abstract_rows(types, graph.edge_ids, None),
        )
    mean = float(np.average(permuting, weights=[own.sum() + 1e-9 for own in sizes]))
    whole = hetero.ShardedHeteroGraph(node_sets, linked, tuple(typed.edges))
    return AbstractShare(whole, shape, mean, _imbalance(sum(sizes)), _is_clustered(layout))


def _meshes(layout: Any) -> tuple[dict[str, int], Mesh]:
    """The shape of the layout's, and one of a single device with the same axes."""
    shape = dict(layout.mesh.shape) if hasattr(layout, "mesh") else {}
    return shape, Mesh(np.reshape(jax.local_devices()[:1], [1] * len(shape)), tuple(shape))


def _imbalance(sizes: Any) -> float:
    return float(sizes.max() / sizes.mean()) if sizes.any() else 1.0


def _is_clustered(layout: Any) -> bool:
    return getattr(layout, "partitioner", None) in ("metis", "streaming")


def _graph(rows: int, slots: int, tiling: Tiling, nodes: int, edges: int) -> Graph:
    by_node: dict[str, Any] = dict.fromkeys(
        ["node_ids", "graph_ids", "in_degree", "out_degree", "loop_count"], _ints(rows)
    )
    mask = jax.ShapeDtypeStruct((1,), bool)
    others: dict[str, Any] = {"edge_ids": _ints(slots), "graph_mask": mask, "tiling": tiling}
    return Graph(None, None, None, **by_node | others, num_nodes=nodes, num_edges=edges)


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


class _Blocks(NamedTuple):
    owners: np.ndarray
    """The block of each node."""
    rows: int
    """Those of a block."""


def _blocks(edges: Edges, layout: Halo | Grid) -> _Blocks:
    if isinstance(layout, Halo):
        parts = layout.mesh.size
        owners = partitioners.parts_by(
            layout.partitioner, edges, parts, layout.objective, layout.seed
        )
        return _Blocks(owners, 1 + int(np.bincount(owners).max()))
    members = layout._members(edges)
    rows = max(edges.nodes // len(members) + 1, *map(len, members))
    return _Blocks(rows_of(fill_blocks(members, rows), edges.nodes) // rows, rows)


def _share_of_edges(
    edges: Edges, layout: Any, mesh: Mesh, sending: _Blocks, receiving: _Blocks
) -> tuple[Tiling, int, float, np.ndarray]:
    """The tiling, its slots, the share of the devices that permute, and each tile's edges."""
    return (_halo if isinstance(layout, Halo) else _grid)(edges, layout, mesh, sending, receiving)


def _halo(edges: Edges, layout: Any, mesh: Mesh, sending: _Blocks, receiving: _Blocks) -> Any:
    parts, owners, target = layout.mesh.size, sending.owners, receiving.owners[edges.receivers]
    cut = owners[edges.senders] != target
    senders, targets = np.divmod(
        np.unique(edges.senders[cut] * np.int64(parts) + target[cut]), parts
    )
    lengths = np.bincount(owners[senders] * np.int64(parts) + targets, minlength=parts * parts)
    wiring, sizes = (
        HaloSchedule.of(lengths.reshape(parts, parts)),
        np.bincount(target, minlength=parts),
    )
    slots = 1 + int(sizes.max())
    tiling = HaloTiling(
        _tile((1,), receiving.rows, sending.rows + wiring.rows, slots),
        _ints(1, wiring.rows) if wiring.rows else None,
        NamedSharding(mesh, PartitionSpec(layout.axis)),
        HaloSchedule(1, wiring.rows, (Round(wiring.rows, ((0, 0),)),)),
    )
    return tiling, slots, wiring.sent / max(parts * wiring.rows, 1), sizes


def _grid(edges: Edges, layout: Any, mesh: Mesh, sending: _Blocks, receiving: _Blocks) -> Any:
    blocks, copies = layout.mesh.axis_sizes
    stages, shape = -(-(blocks - 1) // copies), (receiving.rows, sending.rows)
    pairs = receiving.owners[edges.receivers] * np.int64(blocks) + sending.owners[edges.senders]
    sizes = np.bincount(pairs, minlength=blocks * blocks).reshape(blocks, blocks)
    own = 1 + -(-int(sizes.diagonal().max()) // copies)
    far = 1 + int((sizes - np.diag(sizes.diagonal())).max())
    staged = _tile((1, stages), *shape, far) if stages else None
    sharding = NamedSharding(mesh, PartitionSpec(layout.axes))
    tiling = _OneGridShare(_tile((1,), *shape, own), staged, None, sharding)
    return tiling, own + stages * far, (blocks - 1) / max(stages * copies, 1), sizes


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
