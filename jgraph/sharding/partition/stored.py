"""A Halo or Grid graph as named arrays and a JSON record, and back onto devices."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jgraph.graph import BY_NODE, Graph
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
    return on_devices(Graph(**arrays, **sizes, globals=None, tiling=tiling))
