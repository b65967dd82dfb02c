"""Making a Halo graph's first exchange once, for models that transform before they aggregate."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jgraph.graph import Graph
from jgraph.sharding.layouts.halo import HaloTiling
from jgraph.tile import Tile


def overlapped(graph: Graph) -> Graph:
    """A graph in which each part also holds copies of its halo rows, and so exchanges nothing.

    The copies have no in-edges, so results are right in `own_rows` only. On another layout, or
    with no edge cut, this is `graph` itself.
    """
    tiling = graph.tiling.exact()
    if not isinstance(tiling, HaloTiling) or tiling.send_list is None:
        return graph

    def widen(rows: Array, padding: int = 0) -> Array:
        halo = tiling.halo_rows(rows - padding) + padding
        return tiling.on_each_part(lambda *blocks: jnp.concatenate(blocks), rows, halo)

    def square(tiles: Tile) -> Tile:
        added = 2 * (tiles.by_sender.count - tiles.by_receiver.count)
        bounds = jnp.pad(tiles.by_receiver.bounds, ((0, 0), (0, added)), mode="edge")
        return replace(tiles, by_receiver=replace(tiles.by_receiver, bounds=bounds))

    by_node = ("nodes", "in_degree", "out_degree", "loop_count")
    return graph.replace(
        **{name: jax.tree.map(widen, getattr(graph, name)) for name in by_node},
        node_ids=widen(graph.node_ids, -1),
        graph_ids=widen(graph.graph_ids, -1),
        edges=None,
        tiling=replace(tiling, tiles=tiling.on_each_part(square, tiling.tiles), send_list=None),
    )


def own_rows(graph: Graph, rows: Array) -> Array:
    """The rows of `graph`, out of those of `overlapped(graph)` or of `graph` itself."""
    tiling = graph.tiling
    if not isinstance(tiling, HaloTiling) or len(rows) == len(graph.node_ids):
        return rows
    return tiling.on_each_part(lambda block: block[: tiling.tiles.by_receiver.count], rows)
