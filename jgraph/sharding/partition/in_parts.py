"""Writing Halo's tables for a mapped graph, with one part's edges in memory at a time."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jgraph.data.checks import check_size
from jgraph.data.collate import in_batches, runs
from jgraph.data.in_edges import AT_ONCE
from jgraph.data.io.array_files import ArrayWriter, filled, write_pieces
from jgraph.data.io.mapped import MappedDataset, stored_edges
from jgraph.rows import rows_for
from jgraph.sharding.layout import Edges, fill_blocks, narrow_ids, rows_of
from jgraph.sharding.layouts.halo import Halo
from jgraph.sharding.layouts.halo_schedule import HaloSchedule
from jgraph.tile import host_tile, pad_to


class Written(NamedTuple):
    record: dict[str, Any]
    cut_edges: int
    tile_sizes: list[int]


class _Part(NamedTuple):
    entries: np.ndarray
    sender_rows: np.ndarray
    """Among those of all parts."""
    receivers: np.ndarray
    is_cut: np.ndarray
    halo: np.ndarray
    """The distinct rows that it reads of other parts, in order."""


def write_halo(dataset: MappedDataset, layout: Halo, folder: Path) -> Written:
    """The arrays that `stored.as_arrays` gives of the same graph and layout, with the features."""
    graph, nodes, stored = dataset.graph, len(dataset.labels), stored_edges(dataset)
    assert stored is not None
    members = layout._members(Edges(graph.senders, graph.receivers, nodes))
    parts, block, bounds = len(members), 1 + max(map(len, members)), stored.in_edges.bounds
    node_ids = fill_blocks(members, block)
    rows, sizes = rows_of(node_ids, nodes), [int(stored.degrees[0][own].sum()) for own in members]
    check_size(block, max(sizes))

    def each_part() -> Iterator[_Part]:
        for part, own in enumerate(members):
            degrees = bounds[own + 1] - bounds[own]
            entries = runs(bounds[own], degrees)
            sent = rows[graph.senders[entries]]
            receivers = np.repeat(np.arange(len(own), dtype=np.int32), degrees)
            is_cut = sent // block != part
            yield _Part(entries, sent, receivers, is_cut, np.unique(sent[is_cut]))

    lengths = np.stack([np.bincount(one.halo // block, minlength=parts) for one in each_part()], 1)
    wiring, slots, cut_edges = HaloSchedule.of(lengths), 1 + max(sizes), 0
    at_sender, at_receiver, _ = wiring.lists()
    if wiring.rows:
        send_list = filled(folder / "tiling.send_list.npy", (parts, wiring.rows), np.int32(block))
    with contextlib.ExitStack() as stack:
        writers: dict[str, ArrayWriter] = {}
        for part, one in enumerate(each_part()):
            sources, listed = np.divmod(one.halo, block)
            positions = np.arange(len(sources)) - np.searchsorted(sources, sources)
            if wiring.rows:
                send_list[sources, at_sender[sources, part] + positions] = listed
            senders, arriving = (
                one.sender_rows % block,
                block + at_receiver[sources, part] + positions,
            )
            senders[one.is_cut] = arriving[np.searchsorted(one.halo, one.sender_rows[one.is_cut])]
            is_loop, shape = senders == one.receivers, (block, block + wiring.rows)
            tile, order = host_tile(senders, one.receivers, is_loop, shape, slots)
            held, cut_edges = (
                pad_to(one.entries[order], slots, -1),
                cut_edges + int(one.is_cut.sum()),
            )
            arrays = {"edge_ids": narrow_ids(held)}
            if graph.edges is not None:
                arrays["edges"] = rows_for(held, graph.edges)
            for path, leaf in jax.tree.leaves_with_path(tile):
                arrays[f"tiling.tiles{jax.tree_util.keystr(path)}"] = np.asarray(leaf)[None]
            for name, array in arrays.items():
                if name not in writers:
                    writer = ArrayWriter(folder / f"{name}.npy", array.dtype, array.shape[1:])
                    writers[name] = stack.enter_context(writer)
                writers[name].add(array)
    by_row = dict(zip(("in_degree", "out_degree", "loop_count"), stored.degrees, strict=True))
    for name, values in (by_row | ({"nodes": graph.nodes} if dataset.width else {})).items():
        batches = in_batches(node_ids, max(AT_ONCE // values[0].size, 1))
        pieces = (rows_for(ids, values) for ids in batches)
        write_pieces(folder / f"{name}.npy", pieces, values.dtype, values.shape[1:])
    small = {"node_ids": node_ids, "graph_ids": np.minimum(node_ids, 0), "graph_mask": [True]}
    for name, values in small.items():
        np.save(folder / f"{name}.npy", values)
    record = {"num_nodes": nodes, "num_edges": len(graph.senders), "wiring": wiring}
    return Written(record, cut_edges, sizes)
