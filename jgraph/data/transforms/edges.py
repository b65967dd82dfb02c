"""Changes to a graph's edges."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from jgraph.data.checks import check_ids
from jgraph.data.dataset import Dataset


def undirected(
    senders: np.ndarray, receivers: np.ndarray, nodes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each linked pair once in both directions, without self-loops, sorted by receiver."""
    check_ids(senders, receivers, nodes)
    # Read as one little-endian integer, a row sorts by its receiver and then by its sender.
    rows, count = np.empty((2 * len(senders), 2), "<i4"), len(senders)
    rows[:count, 0] = rows[count:, 1] = senders
    rows[:count, 1] = rows[count:, 0] = receivers
    keys = rows.view("<i8").ravel()
    if count:
        keys.partition(count)

    def half(own: slice) -> np.ndarray:
        keys[own].sort()
        kept = rows[own, 0] != rows[own, 1]
        kept[1:] &= keys[own][1:] != keys[own][:-1]
        return keys[own][kept]

    with ThreadPoolExecutor(2) as pool:
        low, high = pool.map(half, [slice(count), slice(count, None)])
    high = high[
        np.array_equal(low[-1:], high[:1]) :
    ]  # The same edge may end one and start the other.
    halves = [own.view("<i4").reshape(-1, 2) for own in (low, high)]
    return np.concatenate([own[:, 0] for own in halves]), np.concatenate(
        [own[:, 1] for own in halves]
    )


def undirected_weights(
    senders: np.ndarray, receivers: np.ndarray, weights: np.ndarray, both_ways: Any, nodes: int
) -> np.ndarray:
    """For the edges that `undirected` gave, the largest weight of each pair."""

    def keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return second.astype(np.int64) * nodes + first

    largest, wanted = np.zeros(len(both_ways[0]), np.float32), keys(*both_ways)
    proper = np.flatnonzero(senders != receivers)
    for given in keys(senders, receivers), keys(receivers, senders):
        order = proper[np.argsort(given[proper])]  # A search in order stays in the cache.
        np.maximum.at(largest, np.searchsorted(wanted, given[order]), weights[order])
    return largest


def with_both_directions(dataset: Dataset) -> Dataset:
    """Each linked pair once in each direction, with the largest of its weights. Loops go."""
    graph = dataset.graph
    nodes = int(graph.n_node.sum())
    senders, receivers = undirected(graph.senders, graph.receivers, nodes)
    weights = graph.edges
    if weights is not None:
        ends = graph.senders, graph.receivers
        weights = undirected_weights(*ends, weights, (senders, receivers), nodes)
    return with_edges(dataset, senders, receivers, weights)


def with_self_loops(dataset: Dataset) -> Dataset:
    """Exactly one loop at each node, of weight 1 or with features of 0."""
    graph = dataset.graph
    proper, loops = graph.senders != graph.receivers, np.arange(len(dataset.labels))
    weights = None
    if graph.edges is not None:
        added = np.full((len(loops), *graph.edges.shape[1:]), graph.edges.ndim == 1, np.float32)
        weights = np.concatenate([graph.edges[proper], added])
    senders, receivers = (np.append(end[proper], loops) for end in (graph.senders, graph.receivers))
    return with_edges(dataset, senders, receivers, weights)


def induced(dataset: Dataset, members: np.ndarray) -> Dataset:
    """The nodes that the mask `members` selects, in order, and the edges among them."""
    graph = dataset.graph
    kept, ids = members[graph.senders] & members[graph.receivers], np.cumsum(members) - 1
    part = replace(
        dataset,
        graph=graph._replace(
            nodes=None if graph.nodes is None else graph.nodes[members],
            n_node=np.array([members.sum()], np.int32),
        ),
        labels=dataset.labels[members],
        splits={split: mask[members] for split, mask in dataset.splits.items()},
    )
    weights = None if graph.edges is None else graph.edges[kept]
    return with_edges(part, ids[graph.senders[kept]], ids[graph.receivers[kept]], weights)


def with_kept_edges(dataset: Dataset, kept: np.ndarray) -> Dataset:
    graph = dataset.graph
    weights = None if graph.edges is None else graph.edges[kept]
    return with_edges(dataset, graph.senders[kept], graph.receivers[kept], weights)


def with_edges(
    dataset: Dataset, senders: np.ndarray, receivers: np.ndarray, weights: np.ndarray | None
) -> Dataset:
    graph = dataset.graph._replace(
        senders=senders.astype(np.int32, copy=False),
        receivers=receivers.astype(np.int32, copy=False),
        edges=None if weights is None else weights.astype(np.float32, copy=False),
        n_edge=np.array([len(senders)], np.int32),
    )
    return replace(dataset, graph=graph)
