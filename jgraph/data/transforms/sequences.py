"""One labelled graph, cut into the sequences that a transformer takes one at a time."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np
from jraph import GraphsTuple

from jgraph.data.collate import starts
from jgraph.data.dataset import SPLITS, Dataset


def cut(dataset: Dataset, length: int, seed: int) -> Dataset:
    """Each split's nodes, shuffled and cut into runs of `length`, each with the edges inside it."""
    rng = np.random.default_rng(seed)
    parts = []
    for split in SPLITS:
        if len(members := rng.permutation(np.flatnonzero(dataset.splits[split]))):
            parts.append(_runs(dataset, split, members, length))
    return joined(parts)


def _runs(dataset: Dataset, split: str, members: np.ndarray, length: int) -> Dataset:
    graph = dataset.graph
    place = np.full(len(dataset.labels), -1, np.int32)
    place[members] = np.arange(len(members))
    senders, receivers = place[graph.senders], place[graph.receivers]
    inside = np.flatnonzero((senders >= 0) & (senders // length == receivers // length))
    inside = inside[np.argsort(senders[inside] // length, kind="stable")]
    n_node = np.bincount(np.arange(len(members)) // length)
    runs = graph._replace(
        nodes=graph.nodes[members],
        edges=None if graph.edges is None else graph.edges[inside],
        senders=senders[inside],
        receivers=receivers[inside],
        n_node=n_node,
        n_edge=np.bincount(senders[inside] // length, minlength=len(n_node)),
    )
    splits = {split: np.ones(len(members), bool)}
    return replace(dataset, graph=runs, labels=dataset.labels[members], splits=splits)


def joined(parts: Sequence[Dataset]) -> Dataset:
    """The graphs of all `parts` as one batch, with their nodes' labels and splits."""
    sizes = np.array([len(part.labels) for part in parts])
    pieces = []
    for part, first in zip(parts, starts(sizes).astype(np.int32), strict=True):
        graph = part.graph
        shifted = graph._replace(senders=graph.senders + first, receivers=graph.receivers + first)
        masks = {name: part.splits.get(name, np.zeros(len(part.labels), bool)) for name in SPLITS}
        pieces.append((shifted, part.labels, masks))
    graph, labels, splits = jax.tree.map(lambda *arrays: np.concatenate(arrays), *pieces)
    return replace(parts[0], graph=graph, labels=labels, splits=splits)


def with_tokens(dataset: Dataset, prepared: GraphsTuple) -> Dataset:
    """`dataset` on the graph that a transformer prepared of it. A global token is in no split."""
    tokens = prepared.nodes
    if tokens.is_global is None:
        return replace(dataset, graph=prepared)
    places = starts(np.asarray(dataset.graph.n_node))
    labels, splits = jax.tree.map(
        lambda rows: np.insert(rows, places, 0, 0), (dataset.labels, dict(dataset.splits))
    )
    return replace(dataset, graph=prepared, labels=labels, splits=splits)
