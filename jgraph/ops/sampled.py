"""What operations and layers do differently on a sample of a larger graph."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding
from jaxtyping import Array, Bool, PyTree

from jgraph.graph import Graph, by_row, is_block
from jgraph.sharding.mesh import count_blocks, on_each_block


def estimated(graph: Graph, sums: Array) -> Array:
    """Sums over the in-edges that the graph has, as estimates of those over all."""
    if graph.sampled is None:
        return sums
    return (sums * by_row(graph.sampled.gain, sums)).astype(sums.dtype)


def has_edges(graph: Graph) -> Bool[Array, "rows"]:
    return graph.in_degree > 0 if graph.sampled is None else graph.sampled.gain > 0


def receiver_rows(graph: Any, rows: PyTree) -> PyTree:
    """Of the senders' `rows`, those of a block's receivers. Any other graph has them all."""
    if not is_block(graph):
        return rows
    return _with_length(graph.tiling.node_sharding, rows, len(graph.node_ids))


def block_edges(block: Graph, values: PyTree) -> PyTree:
    """Of a sample's edge `values`, those of one of its blocks."""
    return _with_length(block.tiling.edge_sharding, values, len(block.edge_ids))


def seed_rows(graph: Graph, rows: PyTree) -> PyTree:
    """Those that may hold a sample's seeds."""
    assert graph.sampled is not None
    sharding = graph.tiling.node_sharding
    return _with_length(sharding, rows, graph.sampled.seed_rows * count_blocks(sharding))


def all_rows(graph: Graph, rows: Array) -> Array:
    """A block's `rows` as those of its sample, with zeros for the others."""
    return _with_length(graph.tiling.node_sharding, rows, len(graph.node_ids))


def _with_length(sharding: NamedSharding | None, values: PyTree, length: int) -> PyTree:
    """Each device's rows are cut or padded at their end."""
    own = length // count_blocks(sharding)

    def resized(rows: Array) -> Array:
        if own <= len(rows):
            return rows[:own]
        return jnp.pad(rows, [(0, own - len(rows)), *[(0, 0)] * (rows.ndim - 1)])

    return jax.tree.map(partial(on_each_block, sharding, resized), values)
