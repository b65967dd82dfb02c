"""Running a user's function on rows, so that padding can neither spoil nor feed a gradient."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from jgraph.graph import Graph, Item, by_row, check_rows
from jgraph.sharding.mesh import mapped, on_each_block
from jgraph.sharding.reductions import Add
from jgraph.tile import Tile

Function = Callable[..., PyTree]


def on_real_rows(graph: Graph, item: Item, function: Function, *inputs: PyTree) -> PyTree:
    """`function(*inputs)`, in which padding repeats a real row and gives zeros."""
    tiling = graph.tiling
    real = graph.node_mask if item == "nodes" else graph.edge_mask
    sharding = tiling.node_sharding if item == "nodes" else tiling.edge_sharding
    if len(real):
        inputs = _filled(real, inputs, _real_row(sharding, real, _rows, inputs))
    check_rows(graph, outputs := function(*inputs), item, f"the update of the {item}")
    return _zeroed(real, outputs)


def on_real_graphs(graph: Graph, function: Function, *inputs: PyTree) -> PyTree:
    """The same for inputs with a row for each graph."""
    real = graph.graph_mask
    return function(*_filled(real, inputs, _real_row(None, real, _rows, inputs)))


def in_chunks(
    graph: Graph, function: Function, senders: PyTree, receivers: PyTree, size: int
) -> PyTree:
    """`function(graph.edges, senders' rows, receivers' rows)`, on `size` slots a device at a time.

    Only picking the rows happens inside `shard_map`. JAX 0.10 cannot differentiate a loop there
    by parameters that the function closes over.
    """
    graph.tiling.check_whole_rows("an edge function")
    sharding, real = graph.tiling.edge_sharding, graph.edge_mask
    if not len(real):
        return on_real_rows(graph, "edges", function, graph.edges, *_rows((senders, receivers), []))
    tables, ends = _tables(graph, senders, receivers)

    def picked(tables: PyTree, ends: PyTree, edges: PyTree) -> PyTree:
        return edges, *map(_rows, tables, ends)

    def at_slot(inputs: PyTree, slot: Array) -> PyTree:
        return picked(inputs[0], *_rows(inputs[1:], slot))

    spare = _real_row(sharding, real, at_slot, (tables, ends, graph.edges))

    @jax.checkpoint
    def of_chunk(chunk: PyTree) -> PyTree:
        real, *by_slot = chunk
        outputs = function(*_filled(real, on_each_block(sharding, picked, tables, *by_slot), spare))
        for leaf in jax.tree.leaves(outputs):
            if jnp.shape(leaf)[:1] != real.shape:
                raise ValueError(
                    f"the update of the edges must give a row for each of a chunk's {len(real)} "
                    f"edges, not shape {jnp.shape(leaf)}"
                )
        return _zeroed(real, outputs)

    def cut(rows: Array) -> Array:
        chunks = -(-len(rows) // size)
        padded = jnp.pad(rows, [(0, -len(rows) % chunks), *[(0, 0)] * (rows.ndim - 1)])
        return padded.reshape(chunks, len(padded) // chunks, *rows.shape[1:])

    def all_cut(tree: PyTree) -> PyTree:
        return jax.tree.map(cut, tree)

    def joined(real: Array, tree: PyTree) -> PyTree:
        return jax.tree.map(lambda rows: jax.lax.collapse(rows, 0, 2)[: len(real)], tree)

    into: Function = all_cut
    back: Function = joined
    if sharding is not None:
        by_slot, by_chunk = sharding.spec, PartitionSpec(None, *sharding.spec)
        into = mapped(all_cut, sharding, by_slot, by_chunk)
        back = mapped(joined, sharding, (by_slot, by_chunk), by_slot)
    return back(real, jax.lax.map(of_chunk, into((real, ends, graph.edges))))


def _tables(graph: Graph, senders: PyTree, receivers: PyTree) -> tuple[PyTree, PyTree]:
    """For both ends: the rows that a device's tiles read, tile after tile, and each slot's row."""

    def kernel(tile: Tile, senders: PyTree, receivers: PyTree, _: None) -> tuple[None, Any]:
        ends, counts = tile.ends()[:2], (tile.by_sender.count, tile.by_receiver.count)
        lengths = tuple(jnp.zeros_like(ends[0]).at[-1].set(count) for count in counts)
        return None, ((senders, receivers), ends, lengths)

    def shifted(end: Array, lengths: Array) -> Array:
        return end + lengths.cumsum() - lengths

    tables, ends, lengths = graph.tiling.over_tiles(kernel, Add(), senders, receivers, None)[1]
    sharding = graph.tiling.edge_sharding
    return tables, [
        on_each_block(sharding, shifted, *pair) for pair in zip(ends, lengths, strict=True)
    ]


def _real_row(
    sharding: NamedSharding | None, real: Array, pick: Function, inputs: PyTree
) -> PyTree:
    """`pick(a device's inputs, [position])` at a real position, of any device that has one."""

    def first(real: Array, inputs: PyTree) -> PyTree:
        return real.any()[None], pick(inputs, real.argmax()[None])

    has_one, rows = on_each_block(sharding, first, real, jax.lax.stop_gradient(inputs))
    return _rows(rows, has_one.argmax()[None])


def _rows(values: PyTree, index: Any) -> PyTree:
    return jax.tree.map(lambda whole: jnp.asarray(whole)[jnp.asarray(index, int)], values)


def _filled(real: Array, inputs: PyTree, spare: PyTree) -> PyTree:
    return jax.tree.map(lambda rows, row: jnp.where(by_row(real, rows), rows, row), inputs, spare)


def _zeroed(real: Array, outputs: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jnp.where(by_row(real, x), x, jnp.zeros((), x.dtype)), outputs)
