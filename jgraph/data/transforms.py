"""Changes to a graph or data set before training."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from jgraph.data.dataset import SPLITS, Dataset


def undirected(
    senders: np.ndarray, receivers: np.ndarray, nodes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each linked pair once in both directions, without self-loops, sorted by receiver."""
    proper = senders != receivers
    ends = receivers[proper], senders[proper]
    links = scipy.sparse.csr_array((np.ones(len(ends[0]), bool), ends), (nodes, nodes))
    links = (links + links.T).tocoo()
    return links.col, links.row


def stratified_split(
    labels: np.ndarray, shares: Sequence[float], seed: int
) -> dict[str, np.ndarray]:
    """Deal each class's nodes to train, val and test in the given shares. Label -1 goes to none."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(np.flatnonzero(labels >= 0))
    order = order[np.argsort(labels[order], kind="stable")]
    _, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    # A class's first node is at 0, so even a class of one is trained on.
    place = (np.arange(len(order)) - np.repeat(starts, sizes)) / np.repeat(sizes, sizes)
    chosen = np.full(len(labels), -1)
    chosen[order] = np.searchsorted(np.cumsum(shares).round(12), place, side="right")
    return {split: chosen == index for index, split in enumerate(SPLITS)}


def with_unit_rows(dataset: Dataset) -> Dataset:
    """Scale each node's features so that their absolute values sum to 1."""
    features: Any = dataset.graph.nodes
    totals = np.abs(features).sum(1, keepdims=True)
    return replace(dataset, graph=dataset.graph._replace(nodes=features / (totals + (totals == 0))))
