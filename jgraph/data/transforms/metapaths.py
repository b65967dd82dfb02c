"""Sequences of types in a typed graph, and training labels averaged along them."""

import warnings
from collections.abc import Iterator
from functools import cache
from itertools import islice, pairwise

import numpy as np
import scipy.sparse
from jaxtyping import Float

from jgraph.data.hetero import Metadata
from jgraph.data.hetero_dataset import HeteroDataset
from jgraph.data.transforms.features import moments

Metapath = tuple[str, ...]
"""Types from the target backwards: each sends to the one before it."""

_MOST_LABEL_HOPS, _MOST_LABEL_PATHS, _MOST_SEARCHED = 4, 12, 4096
_MOST_PRODUCTS = 2**28


def metapaths(metadata: Metadata, hops: int, most: int) -> list[Metapath]:
    """Those of up to so many `hops`, each before its extensions. It stops one past the `most`."""
    pairs = metadata.pairs()

    def beginning_with(path: Metapath) -> Iterator[Metapath]:
        yield path
        for source, target in pairs if len(path) <= hops else ():
            if target == path[-1]:
                yield from beginning_with((*path, source))

    assert metadata.target is not None
    return list(islice(beginning_with((metadata.target,)), most + 1))


def propagate_labels(dataset: HeteroDataset) -> Float[np.ndarray, "nodes paths classes"]:
    """For `SeHGNN`: the training labels, averaged along metapaths that start and end at their type.

    A node's own label is left out of its means. It takes the 12 shortest metapaths of up to 4
    edges, where all relations between two types count as one.
    """
    graph, metadata = dataset.graph, dataset.metadata
    paths = metapaths(metadata, _MOST_LABEL_HOPS, _MOST_SEARCHED)
    paths = sorted((path for path in paths[1:] if path[-1] == metadata.target), key=len)

    @cache
    def mean(target: str, source: str) -> scipy.sparse.csr_array:
        own = [ends for relation, ends in graph.edges.items() if relation[::2] == (source, target)]
        senders, receivers = np.concatenate(own, 1)
        shares = 1 / np.bincount(receivers)[receivers].astype(np.float32)
        shape = graph.num_nodes(target), graph.num_nodes(source)
        return scipy.sparse.csr_array((shares, (receivers, senders)), shape)

    trained, labels, found = np.flatnonzero(dataset.splits["train"]), _known_labels(dataset), []
    for path in paths[:_MOST_LABEL_PATHS]:
        steps = [mean(*pair) for pair in pairwise(path)]
        if (returning := _diagonal(steps, trained)) is None:
            message = f"the labels along {'-'.join(path)} are left out, as it links too many pairs"
            warnings.warn(message, stacklevel=2)
            continue
        means = labels
        for step in reversed(steps):
            means = step @ means
        means[trained] -= returning[:, None] * labels[trained]
        found.append(means)
    return np.stack(found, 1) if found else labels[:, None][:, :0]


def _known_labels(dataset: HeteroDataset) -> np.ndarray:
    """One-hot, 0 and 1, or standardised; and zeros outside the training split."""
    labels, is_trained = dataset.labels, dataset.splits["train"]
    if dataset.target == "classes":
        rows = labels[:, None] == np.arange(dataset.classes)
    elif dataset.target == "multilabel":
        rows = labels > 0
    else:
        centre, deviation = moments(labels[is_trained])
        rows = np.nan_to_num((labels - centre) / deviation)
    return (rows * is_trained[:, None]).astype(np.float32)


def _diagonal(steps: list[scipy.sparse.csr_array], rows: np.ndarray) -> np.ndarray | None:
    """Of the product of the `steps`, made from both ends. None if that is too much work."""
    picked = scipy.sparse.eye_array(steps[0].shape[0], dtype=np.float32, format="csr")[rows]
    middle, halves = len(steps) // 2, []
    for factors in steps[:middle], [step.T.tocsr() for step in reversed(steps[middle:])]:
        product = picked
        for factor in factors:
            if np.diff(factor.indptr)[product.indices].sum(dtype=np.int64) > _MOST_PRODUCTS:
                return None
            product = product @ factor
        halves.append(product)
    return (halves[0] * halves[1]).sum(1)
