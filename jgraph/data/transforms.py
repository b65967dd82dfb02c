"""Changes to a graph or data set before training."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from jgraph.data.checks import check_ids
from jgraph.data.dataset import SPLITS, Dataset, labelled

_DEGREE_BINS = 16
_VALUE_STRATA = 10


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


def stratified_split(
    labels: np.ndarray, shares: Sequence[float], seed: int
) -> dict[str, np.ndarray]:
    """Deal the labelled rows of each stratum to train, val and test in the given shares."""
    order, strata = _by_stratum(labels, seed)
    _, starts, sizes = np.unique(strata, return_index=True, return_counts=True)
    # A stratum's first row is at 0, so even a class of one is trained on.
    place = (np.arange(len(order)) - np.repeat(starts, sizes)) / np.repeat(sizes, sizes)
    chosen = np.full(len(labels), -1)
    chosen[order] = np.searchsorted(np.cumsum(shares).round(12), place, side="right")
    return {split: chosen == index for index, split in enumerate(SPLITS)}


def stratified_fold(labels: np.ndarray, folds: int, fold: int, seed: int) -> dict[str, np.ndarray]:
    """Test on `fold`, validate on the next, and train on the others."""
    order, _ = _by_stratum(labels, seed)
    after = np.full(len(labels), -1)
    after[order] = (np.arange(len(order)) - fold) % folds
    return {"train": after > 1, "val": after == 1, "test": after == 0}


def _by_stratum(labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The labelled rows, shuffled within each stratum, and their strata."""
    strata = _strata(labels)
    order = np.random.default_rng(seed).permutation(np.flatnonzero(labelled(labels)))
    order = order[np.argsort(strata[order], kind="stable")]
    return order, strata[order]


def _strata(labels: np.ndarray) -> np.ndarray:
    """A row's class, its rarest label, or the decile of its first value."""
    if labels.ndim == 1:
        return labels
    if labels.dtype.kind != "f":
        labels = labels > 0
        return np.where(labels.any(1), labels[:, np.argsort(labels.sum(0))].argmax(1), -1)
    rank = labels[:, 0].argsort(kind="stable").argsort()
    return rank // max(-(-len(labels) // _VALUE_STRATA), _VALUE_STRATA)


def with_unit_rows(dataset: Dataset) -> Dataset:
    """Scale each node's features so that their absolute values sum to 1."""
    features: Any = dataset.graph.nodes
    totals = np.abs(features).sum(1, keepdims=True)
    return with_features(dataset, features / (totals + (totals == 0)))


def standardised(dataset: Dataset) -> Dataset:
    """Give each feature mean 0 and deviation 1 over the training nodes."""
    features: Any = dataset.graph.nodes
    return scaled(dataset, dataset.scaling or moments(features[dataset.splits["train"]]))


def scaled(dataset: Dataset, scaling: tuple[np.ndarray, np.ndarray]) -> Dataset:
    features: Any = dataset.graph.nodes
    return with_features(replace(dataset, scaling=scaling), (features - scaling[0]) / scaling[1])


def moments(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and deviation, without NaNs. The latter is 1 for a constant column."""
    present = ~np.isnan(rows)
    present |= ~present.any(0)
    rows = np.nan_to_num(rows)
    varies = rows.max(0, where=present, initial=-np.inf) > rows.min(
        0, where=present, initial=np.inf
    )
    deviation = np.where(varies, rows.std(0, np.float64, where=present), 1)
    return rows.mean(0, np.float64, where=present).astype(np.float32), deviation.astype(np.float32)


def with_degree_features(dataset: Dataset) -> Dataset:
    """For the in- and the out-degree d: log₂(1 + d) / 4, and its whole part one-hot."""
    graph: Any = dataset.graph
    columns = []
    for ends in graph.receivers, graph.senders:
        size = np.log2(1 + np.bincount(ends, minlength=graph.n_node.sum()))[:, None]
        columns += [size / 4, np.minimum(size // 1, _DEGREE_BINS - 1) == np.arange(_DEGREE_BINS)]
    return with_features(dataset, np.concatenate(columns, 1, dtype=np.float32))


def with_features(dataset: Dataset, features: np.ndarray | None) -> Dataset:
    return replace(dataset, graph=dataset.graph._replace(nodes=features))


def with_both_directions(dataset: Dataset) -> Dataset:
    """Each linked pair once in each direction, with the largest of its weights. Loops go."""
    graph: Any = dataset.graph
    nodes = int(graph.n_node.sum())
    senders, receivers = undirected(graph.senders, graph.receivers, nodes)
    weights = graph.edges
    if weights is not None:
        ends = graph.senders, graph.receivers
        weights = undirected_weights(*ends, weights, (senders, receivers), nodes)
    return _with_edges(dataset, senders, receivers, weights)


def with_self_loops(dataset: Dataset) -> Dataset:
    """Exactly one loop at each node, of weight 1."""
    graph: Any = dataset.graph
    proper, loops = graph.senders != graph.receivers, np.arange(len(dataset.labels))
    weights = None if graph.edges is None else np.append(graph.edges[proper], np.ones(len(loops)))
    senders, receivers = (np.append(end[proper], loops) for end in (graph.senders, graph.receivers))
    return _with_edges(dataset, senders, receivers, weights)


def induced(dataset: Dataset, members: np.ndarray) -> Dataset:
    """The nodes that the mask `members` selects, in order, and the edges among them."""
    graph: Any = dataset.graph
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
    return _with_edges(part, ids[graph.senders[kept]], ids[graph.receivers[kept]], weights)


def with_kept_edges(dataset: Dataset, kept: np.ndarray) -> Dataset:
    graph: Any = dataset.graph
    weights = None if graph.edges is None else graph.edges[kept]
    return _with_edges(dataset, graph.senders[kept], graph.receivers[kept], weights)


def _with_edges(
    dataset: Dataset, senders: np.ndarray, receivers: np.ndarray, weights: np.ndarray | None
) -> Dataset:
    graph = dataset.graph._replace(
        senders=senders.astype(np.int32, copy=False),
        receivers=receivers.astype(np.int32, copy=False),
        edges=None if weights is None else weights.astype(np.float32, copy=False),
        n_edge=np.array([len(senders)], np.int32),
    )
    return replace(dataset, graph=graph)
