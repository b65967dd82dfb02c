"""A Halo or Grid graph as named arrays and a JSON record, and back onto devices."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jgraph.graph import BY_NODE, Graph
from jgraph.sharding.hetero import EdgeTypes, NodeSetTiling, ShardedHeteroGraph, node_set
from jgraph.sharding.layouts.grid import Grid, GridTiling
from jgraph.sharding.layouts.halo import Halo, HaloTiling
from jgraph.sharding.layouts.halo_schedule import HaloSchedule, Round
from jgraph.sharding.shard import on_devices
from jgraph.tile import Rows, Tile

_ARRAYS = *BY_NODE, "edges", "edge_ids", "graph_mask"


def as_arrays(graph: Graph) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """An array's name is its path in the graph, such as `tiling.tiles.by_sender.bounds`."""
    record: dict[str, Any] = {"num_nodes": graph.num_nodes, "num_edges": graph.num_edges}
    if isinstance(graph.tiling, HaloTiling):
        record["wiring"] = graph.tiling.wiring
    leaves = jax.tree.leaves_with_path(graph)
    return record, {jax.tree_util.keystr(at, simple=True, separator="."): x for at, x in leaves}


def from_arrays(record: dict[str, Any], read: Callable[[str], Any], layout: Halo | Grid) -> Graph:
    """`read` gives None for an array that is absent. Only this process's rows are touched."""
    return on_devices(_on_host(record, read, layout))


def typed_as_arrays(graph: ShardedHeteroGraph) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Types and sets of edges are numbered, since their names need not suit a file."""
    arrays: dict[str, Any] = {
        f"type{number}.node_ids": graph[name].node_ids
        for number, name in enumerate(graph.node_types)
    }
    records = []
    for number, (key, edges) in enumerate(graph._linked.items()):
        record, own = as_arrays(edges.replace(source=None, node_ids=None, graph_ids=None))
        own["source_degree"] = np.asarray(edges.source_rows.out_degree)
        arrays |= {f"edges{number}.{name}": array for name, array in own.items()}
        records.append(record | {"key": key})
    return {"edge_sets": records}, arrays


def typed_from_arrays(
    record: dict[str, Any], read: Callable[[str], Any], layout: Halo | Grid
) -> ShardedHeteroGraph:
    tiling, node_sets, linked = (
        NodeSetTiling(layout._node_sharding(), type(layout).__name__),
        {},
        {},
    )
    for number, (name, count, *_) in enumerate(record["types"]):
        node_sets[name] = node_set(read(f"type{number}.node_ids"), count, tiling)
    for number, own in enumerate(record["edge_sets"]):

        def read_own(name: str, number: int = number) -> Any:
            return read(f"edges{number}.{name}")

        key = tuple(own["key"])
        source, target = node_sets[key[0]], node_sets[key[-1]]
        types = EdgeTypes(read_own("edges.relation"), read_own("edges.share"))
        linked[key] = _on_host(own, read_own, layout).replace(
            node_ids=target.node_ids,
            graph_ids=target.graph_ids,
            edges=None if types.relation is None else types,
            source=None
            if source is target
            else source.replace(out_degree=read_own("source_degree")),
        )
    relations: Any = tuple(tuple(one[:3]) for one in record["relations"])
    return ShardedHeteroGraph(node_sets, linked, relations)._map(lambda _, own: on_devices(own))


def _on_host(record: dict[str, Any], read: Callable[[str], Any], layout: Halo | Grid) -> Graph:
    def tile(name: str) -> Any:
        if (owned := read(f"tiling.{name}.owned")) is None:
            return None
        by_receiver, by_sender = (
            Rows(*(read(f"tiling.{name}.{side}.{own}") for own in ("bounds", "columns", "slots")))
            for side in ("by_receiver", "by_sender")
        )
        return Tile(by_receiver, by_sender, owned)

    axes = layout.axis if isinstance(layout, Halo) else layout.axes
    send_list = read("tiling.send_list")
    sharding = NamedSharding(layout.mesh, PartitionSpec(axes))
    tiling: GridTiling | HaloTiling = GridTiling(
        tile("diagonal"), tile("staged"), send_list, sharding
    )
    if isinstance(layout, Halo):
        parts, rows, rounds = record["wiring"]
        rounds = rounds and tuple(Round(size, tuple(map(tuple, pairs))) for size, pairs in rounds)
        tiling = HaloTiling(tile("tiles"), send_list, sharding, HaloSchedule(parts, rows, rounds))
    sizes = {name: record[name] for name in ("num_nodes", "num_edges")}
    arrays = {name: read(name) for name in _ARRAYS}
    return Graph(**arrays, **sizes, globals=None, tiling=tiling)
