"""Features of a node that come from its graph's edges alone."""

from collections.abc import Callable

import numpy as np
import scipy.sparse

from jgraph.data.collate import Graphs
from jgraph.data.transforms import undirected
from jgraph.data.transforms.paths import adjacency
from jgraph.errors import InputError

MAX_WALK_NODES = 50_000
_DENSE_NODES = 500
_WALKS_AT_ONCE = 512


def degree_profile(senders: np.ndarray, receivers: np.ndarray, nodes: int) -> np.ndarray:
    """A node's degree, and the minimum, maximum, mean and deviation of its neighbours' degrees.

    They are cut to integers. Neighbours are distinct and lie in either direction.
    """
    neighbours, owners = undirected(senders, receivers, nodes)
    degrees = np.bincount(owners, minlength=nodes)
    linked = degrees > 0
    theirs, first, count = (
        degrees[neighbours],
        (degrees.cumsum() - degrees)[linked],
        degrees[linked],
    )
    total, squares = np.add.reduceat(theirs, first), np.add.reduceat(theirs**2, first)
    deviation = (
        np.sqrt(np.maximum(count * squares.astype(float) - total.astype(float) ** 2, 0)) / count
    )
    extremes = [extreme.reduceat(theirs, first) for extreme in (np.minimum, np.maximum)]
    profile = np.zeros((nodes, 5), np.int32)
    profile[linked] = np.stack([count, *extremes, total // count, deviation], 1)
    return profile


def laplacian(graphs: Graphs, width: int) -> np.ndarray:
    """Eigenvectors 2 to `width` + 1 of the normalised Laplacian, and zeros where there are none."""

    def one(links: scipy.sparse.csr_array) -> np.ndarray:
        nodes = links.shape[0]
        if nodes <= max(_DENSE_NODES, 2 * width + 2):
            values, vectors = np.linalg.eigh(links.toarray())
        elif not links.nnz:
            return np.zeros((nodes, 0))
        else:
            start = np.random.default_rng(0).random(nodes)
            values, vectors = scipy.sparse.linalg.eigsh(
                links, width + 1, which="LA", v0=start, tol=1e-3
            )
        # The Laplacian is I − links, so its smallest eigenvalues are their largest.
        vectors = vectors[:, np.argsort(-values)[1 : width + 1]]
        return vectors * np.sign(vectors[np.abs(vectors).argmax(0), np.arange(vectors.shape[1])])

    return _for_each(graphs, width, one)


def random_walk(graphs: Graphs, width: int) -> np.ndarray:
    """The chance that a random walk is back at its start after 1 to `width` steps."""
    if graphs.n_node.max() > MAX_WALK_NODES:
        raise InputError(
            f"random-walk encodings take graphs of up to {MAX_WALK_NODES:,} nodes, and one has "
            f"{graphs.n_node.max():,}"
        )

    def one(links: scipy.sparse.csr_array) -> np.ndarray:
        # The powers of D^-1/2 A D^-1/2 and of D^-1 A have the same diagonals.
        nodes = links.shape[0]
        chances = np.empty((nodes, width))
        for first in range(0, nodes, _WALKS_AT_ONCE):
            walks = np.eye(nodes, min(_WALKS_AT_ONCE, nodes - first), -first)
            for step in range(width):
                walks = links @ walks
                chances[first : first + _WALKS_AT_ONCE, step] = walks.diagonal(-first)
        return chances

    return _for_each(graphs, width, one)


def _for_each(graphs: Graphs, width: int, encode: Callable[..., np.ndarray]) -> np.ndarray:
    """Apply `encode` to each graph's D^-1/2 A D^-1/2, taken as undirected and without loops."""
    total = int(graphs.n_node.sum())
    links = adjacency(*undirected(graphs.all.senders, graphs.all.receivers, total), total)
    scale = scipy.sparse.diags_array(np.maximum(links.sum(1), 1) ** -0.5)
    links = (scale @ links @ scale).tocsr()
    encodings = np.zeros((total, width), np.float32)
    for first, count in zip(graphs.first_node, graphs.n_node, strict=True):
        if count:
            own = slice(first, first + count)
            found = encode(links[own, own])
            encodings[own, : found.shape[1]] = found
    return encodings
