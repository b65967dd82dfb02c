"""Generated graphs: one with communities and heavy-tailed degrees, or a set of small ones."""

import numpy as np

from jgraph.data.assemble import Arrays, assemble
from jgraph.data.checks import check_size
from jgraph.data.collate import starts
from jgraph.data.dataset import Dataset
from jgraph.data.graph_sets import GraphArrays, assemble_graphs
from jgraph.data.transforms import undirected
from jgraph.errors import InputError

COMMUNITY_NODES = 500
INSIDE_SHARE = 0.85


def community_graph(
    nodes: int = 5_000,
    edges: int | None = None,
    *,
    features: int = 32,
    classes: int = 10,
    seed: int = 0,
) -> Dataset:
    """A synthetic node classification set, split 60/20/20.

    Each node has a weight of 1 + Lomax(2), and edge ends are drawn by weight. 85% of the draws stay
    inside a community of 500 nodes. Edges are symmetrised without repeats, and ids are shuffled.
    `edges` counts both directions, 14 for each node by default, and is met to within 0.1%.

    A community has one class, unless there are more classes than communities. Features are unit
    noise about a class mean that is too weak to classify a node without its neighbours.
    """
    return assemble(generate(nodes, edges, features, classes, seed))


def generate(
    nodes: int = 5_000,
    edges: int | None = None,
    features: int = 32,
    classes: int = 10,
    seed: int = 0,
) -> Arrays:
    edges = min(14 * nodes, nodes * (nodes - 1) // 2) if edges is None else edges
    if min(nodes, features, classes) < 1 or min(edges, seed) < 0:
        raise InputError("a synthetic graph needs positive nodes, features and classes")
    check_size(nodes, edges)
    if edges > nodes * (nodes - 1) // 2:
        raise InputError(f"{edges:,} edges would fill over half of a graph of {nodes:,} nodes")
    rng = np.random.default_rng(seed)
    ids = rng.permutation(nodes).astype(np.int32)
    senders, receivers = _edges(rng, ids, edges)

    labels = np.empty(nodes, np.int32)
    labels[ids] = np.arange(nodes) // min(COMMUNITY_NODES, -(-nodes // classes)) % classes
    means = rng.standard_normal((classes, features), np.float32) / np.float32(features**0.5)
    x = rng.standard_normal((nodes, features), np.float32)
    x += means[labels]
    return Arrays("synthetic community graph", x, senders, receivers, labels, {})


def _edges(rng: np.random.Generator, ids: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    nodes = len(ids)
    weights = 1 + rng.pareto(2, nodes)
    weight_before = np.concatenate([[0], np.cumsum(weights)])
    senders = receivers = np.zeros(0, np.int32)
    # Repeats and loops are lost, so draw again for what is missing.
    while (missing := (count - len(senders)) // 2) > count // 2000:
        draws = rng.multinomial(min(missing, 2**24), weights / weights.sum())
        first = np.repeat(np.arange(nodes, dtype=np.int32), draws)
        inside = rng.random(len(first)) < INSIDE_SHARE
        start = np.where(inside, first - first % COMMUNITY_NODES, 0)
        stop = np.where(inside, np.minimum(start + COMMUNITY_NODES, nodes), nodes)
        points = rng.uniform(weight_before[start], weight_before[stop])
        second = np.searchsorted(weight_before[1:-1], points, side="right")
        senders, receivers = undirected(
            np.concatenate([senders, ids[first]]), np.concatenate([receivers, ids[second]]), nodes
        )
    return senders, receivers


def graph_set(graphs: int = 1200, classes: int = 6, seed: int = 0) -> Dataset:
    """Rings of 8 to 16 nodes, whose noisy features lean towards their graph's class."""
    rng = np.random.default_rng(seed)
    n_node, labels = rng.integers(8, 17, graphs), rng.integers(classes, size=graphs)
    ids, first = np.arange(n_node.sum()), np.repeat(starts(n_node), n_node)
    ends = undirected(ids, first + (ids - first + 1) % np.repeat(n_node, n_node), len(ids))
    features = rng.normal(0.7 * np.eye(classes)[np.repeat(labels, n_node)])
    arrays = GraphArrays("synthetic graphs", n_node, features, *ends, None, labels, {})
    return assemble_graphs(arrays, None, 0)
