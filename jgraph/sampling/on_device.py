"""Batches and views of a set of graphs, made on the device inside a compiled step."""

from dataclasses import replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int
from jraph import GraphsTuple

from jgraph.data.collate import starts
from jgraph.graph import Graph
from jgraph.sharding.layouts.single import Single, SingleTiling, fields_of
from jgraph.sharding.shard import shard
from jgraph.tile import Rows, Tile


class OnDeviceGraphs(NamedTuple):
    """A whole set, laid out once. A graph's rows stand together, and so do its sorted edges."""

    whole: Graph
    sizes: Int[Array, "graphs 2"]
    """The nodes and the edges of each graph."""
    firsts: Int[Array, "graphs 2"]

    @classmethod
    def of(cls, graphs: GraphsTuple) -> Self:
        sizes = np.stack([np.asarray(graphs.n_node), np.asarray(graphs.n_edge)], 1)
        firsts = np.stack([starts(column) for column in sizes.T], 1)
        whole = shard(graphs, Single(reorder=False))
        return cls(whole, jnp.asarray(sizes, jnp.int32), jnp.asarray(firsts, jnp.int32))

    def take(
        self,
        members: Int[Array, "size"],
        mask: Bool[Array, "size"],
        budget: tuple[int, int],
        as_listed: bool = False,
    ) -> tuple[Graph, Int[Array, "rows"]]:
        """The batch, padded to `budget` nodes and edges, and each of its rows' place in the set.

        Nothing is sorted: the set's tables are cut and shifted. Edges are numbered by their slots,
        or with `as_listed` as in a batch that is made on the host.
        """
        sizes = jnp.where(mask[:, None], self.sizes[members], 0)
        ends = sizes.cumsum(0)
        shifts = self.firsts[members] - (ends - sizes)
        whole, (nodes, edges) = self.whole, ends[-1]
        rows, slots = (jnp.arange(length, dtype=jnp.int32) for length in (budget[0], budget[1] + 1))
        graph_of_row, graph_of_slot = (
            jnp.repeat(jnp.arange(len(members)), sizes[:, i], total_repeat_length=len(places))
            for i, places in enumerate((rows, slots))
        )
        is_node, is_edge = rows < nodes, slots < edges
        row_shift, slot_shift = shifts[graph_of_row], shifts[graph_of_slot]
        from_row = jnp.where(is_node, rows + row_shift[:, 0], 0)
        from_slot = jnp.where(is_edge, slots + slot_shift[:, 1], 0)

        def cut(table: Rows) -> Rows:
            bounds = table.bounds[:-1].reshape(-1, 2)[from_row] - row_shift[:, 1:]
            bounds = jnp.append(jnp.where(is_node[:, None], bounds, edges), edges)
            columns = jnp.where(is_edge, table.columns[from_slot] - slot_shift[:, 0], 0)
            if table.slots is None:
                return Rows(bounds, columns, None)
            places = jnp.where(is_edge, table.slots[from_slot] - slot_shift[:, 1], slots)
            return Rows(bounds, columns, places)

        tile = _tile_of(whole)
        edge_ids = whole.edge_ids[from_slot] - slot_shift[:, 1] if as_listed else slots
        # Padding repeats the set's first row, which is finite and which no result depends on.
        batch = replace(
            whole,
            nodes=jax.tree.map(lambda values: values[from_row], whole.nodes),
            edges=jax.tree.map(lambda values: values[from_slot], whole.edges),
            node_ids=jnp.where(is_node, rows, -1),
            edge_ids=jnp.where(is_edge, edge_ids, -1),
            graph_ids=jnp.where(is_node, graph_of_row, -1),
            graph_mask=mask,
            num_nodes=budget[0],
            num_edges=budget[1],
        )
        tile = Tile(cut(tile.by_receiver), cut(tile.by_sender), jnp.int32(budget[0]))
        return batch.replace(**fields_of(tile)), from_row


def without_edges(graph: Graph, dropped: Bool[Array, "slots"]) -> Graph:
    """A batch with fewer edges, and with the degrees of those that are left. Self-loops stay."""
    tile = _tile_of(graph)
    senders, receivers, counts = tile.ends()
    stays = counts & (~dropped | (senders == receivers))

    def closed_up(table: Rows, stays: Array) -> tuple[Array, Array, Array]:
        """The new bounds, each entry's new place, and each place's old entry."""
        before = jnp.cumulative_sum(stays, dtype=jnp.int32, include_initial=True)
        entries = jnp.arange(len(stays), dtype=jnp.int32)
        places = jnp.where(stays, before[:-1], before[-1] + entries - before[:-1])
        return before[table.bounds], places, entries.at[places].set(entries, unique_indices=True)

    bounds, places, order = closed_up(tile.by_receiver, stays)
    slots = tile.by_sender.slots
    assert slots is not None
    sender_bounds, _, sender_order = closed_up(tile.by_sender, stays[slots])
    by_sender = Rows(
        sender_bounds, tile.by_sender.columns[sender_order], places[slots[sender_order]]
    )
    fewer = graph.replace(
        edges=jax.tree.map(lambda values: values[order], graph.edges),
        edge_ids=jnp.where(stays, graph.edge_ids, -1)[order],
    )
    by_receiver = Rows(bounds, senders[order], None)
    return fewer.replace(**fields_of(Tile(by_receiver, by_sender, tile.owned)))


def _tile_of(graph: Graph) -> Tile:
    assert isinstance(graph.tiling, SingleTiling)
    return graph.tiling.tile
