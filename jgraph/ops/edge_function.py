"""Running a user's function on rows, so that padding can neither spoil nor feed a gradient."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from jgraph.graph import Graph, Item, by_row, check_rows
from jgraph.sharding.merge import Add
from jgraph.sharding.mesh import on_each_block
from jgraph.tile import Tile


def on_real_rows(
    graph: Graph, item: Item, function: Callable[..., PyTree], *inputs: PyTree
) -> PyTree:
    """`function(*inputs)`, in which padding repeats its device's first real row and gives zeros."""
    tiling = graph.tiling
    real = graph.node_mask if item == "nodes" else graph.edge_mask

    def filled(real: Array, inputs: PyTree) -> PyTree:
        def one(rows: Array) -> Array:
            return jnp.where(by_row(real, rows), rows, jax.lax.stop_gradient(rows[real.argmax()]))

        return jax.tree.map(one, inputs) if len(real) else inputs

    sharding = tiling.node_sharding if item == "nodes" else tiling.edge_sharding
    outputs = function(*on_each_block(sharding, filled, real, inputs))
    check_rows(graph, outputs, item, f"the update of the {item}")
    return _zeroed(real, outputs)


def in_chunks(
    graph: Graph, function: Callable[..., PyTree], senders: PyTree, receivers: PyTree, size: int
) -> PyTree:
    """`function(graph.edges, senders' rows, receivers' rows)`, on `size` slots at a time."""
    graph.tiling.check_whole_rows("an edge function")

    def kernel(tile: Tile, senders: PyTree, receivers: PyTree, edges: PyTree) -> tuple[None, Any]:
        *ends, real = tile.ends()
        chunks = -(-len(real) // size)
        slots = jnp.where(real, jnp.arange(len(real)), real.argmax())
        slots = jnp.pad(slots, (0, -len(real) % chunks), mode="edge").reshape(chunks, -1)

        @jax.checkpoint
        def of_chunk(slots: Array) -> PyTree:
            def rows(values: PyTree, index: Array) -> PyTree:
                return jax.tree.map(lambda whole: whole[index], values)

            sender, receiver = (end[slots] for end in ends)
            return function(rows(edges, slots), rows(senders, sender), rows(receivers, receiver))

        outputs = jax.lax.map(of_chunk, slots)
        return None, _zeroed(
            real, jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[: len(real)], outputs)
        )

    return graph.tiling.over_tiles(kernel, Add(), senders, receivers, graph.edges)[1]


def _zeroed(real: Array, outputs: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jnp.where(by_row(real, x), x, jnp.zeros((), x.dtype)), outputs)
