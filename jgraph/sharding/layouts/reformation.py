"""TorchGT's reformation: the edges of sparse cluster pairs give way to a few dense blocks."""

from typing import Any, Literal, NamedTuple

import numpy as np

from jgraph.data.collate import starts
from jgraph.distributed.arrays import to_devices
from jgraph.graph import Graph
from jgraph.sharding.layout import Edges, doubled, groups, rows_of
from jgraph.tile import Blocks, pad_to

Choice = Literal["densest", "random"]


class Reformed(NamedTuple):
    stays: np.ndarray
    """For each edge, whether it is still one."""
    blocks: np.ndarray
    """[blocks, 2, size]: the senders and the receivers of each, with -1 past a cluster's end."""
    covered: int
    """How many of the edges stay or lie in a block."""


def reform(
    edges: Edges,
    clusters: np.ndarray,
    threshold: float,
    size: int,
    choice: Choice,
    rng: np.random.Generator,
) -> Reformed:
    """Replace the edges of each cluster pair whose density is at most `threshold`.

    Self-loops stay, as do the edges of clusters under `size` nodes and of nodes in cluster -1.
    """
    count = int(clusters.max(initial=0)) + 1
    members = groups(np.where(clusters < 0, count, clusters), count + 1)[:count]
    sizes = np.array([len(one) for one in members])
    # Each cluster is cut into runs of `size` nodes. A block is a pair of runs.
    run_counts = -(-sizes // size)
    first_run, total_runs = starts(run_counts), int(run_counts.sum())
    padded = [pad_to(one, n * size, -1) for one, n in zip(members, run_counts, strict=True)]
    runs = np.concatenate(padded)
    run_of = rows_of(runs, edges.nodes).astype(np.int64) // size

    source, target = clusters[edges.senders], clusters[edges.receivers]
    movable = np.flatnonzero((source >= 0) & (target >= 0) & (edges.senders != edges.receivers))
    pairs = source[movable].astype(np.int64) * count + target[movable]
    found, pair_of = np.unique(pairs, return_inverse=True)
    stays, covered, chosen = np.ones(len(source), bool), len(source), [np.zeros(0, np.int64)]
    for pair, positions in zip(found, groups(pair_of, len(found)), strict=False):
        (i, j), own = divmod(pair, count), movable[positions]
        if len(own) / (sizes[i] * sizes[j]) > threshold or min(sizes[i], sizes[j]) < size:
            continue
        cells = run_of[edges.senders[own]] * total_runs + run_of[edges.receivers[own]]
        if choice == "densest":
            held, counts = np.unique(cells, return_counts=True)
            picks = held[np.argsort(-counts, kind="stable")[: -(-len(own) // size**2)]]
        else:
            room = run_counts[i] * run_counts[j]
            drawn = rng.choice(room, min(len(own) // size**2 + 1, room), replace=False)
            down, across = np.divmod(drawn, run_counts[j])
            picks = (first_run[i] + down) * total_runs + first_run[j] + across
        stays[own] = False
        covered -= int(np.count_nonzero(~np.isin(cells, picks)))
        chosen.append(picks)
    ends = np.stack(np.divmod(np.concatenate(chosen), max(total_runs, 1)), 1)
    return Reformed(stays, runs.reshape(-1, size)[ends].astype(np.int32), covered)


def lay_out_blocks(graph: Graph, blocks: np.ndarray, least: int) -> Blocks:
    """`Reformed.blocks` on the graph's layout, padded to `least` of them or a doubling of that.

    With several processes, give the graph that `on_host` made.
    """
    tiling, node_ids = graph.tiling, np.asarray(graph.node_ids)
    tiling.whole_graphs(len(graph.graph_mask), "block attention")
    tile_rows = tiling.rows_in_tile(len(node_ids))
    parts = len(node_ids) // tile_rows
    owners, rows = np.divmod(rows_of(node_ids, graph.num_nodes)[blocks], tile_rows)
    rows = np.where(blocks < 0, -1, rows)
    members = groups(owners[:, 0, 0], parts)
    room = doubled(-(-least // parts), max(map(len, members)))
    stacked: Any = np.concatenate([pad_to(rows[one], room, -1) for one in members])
    return to_devices(Blocks(stacked[:, :1], stacked[:, 1:]), tiling.edge_sharding)
