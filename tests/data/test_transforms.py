import numpy as np

from jgraph.data import transforms
from jgraph.data.assemble import Arrays, assemble

SENDERS, RECEIVERS = np.array([[2, 0, 0, 1, 1], [0, 2, 2, 1, 2]])
FEATURES = np.array([[1.0, 5], [3, 5], [10, 0]])
SPLITS = {"train": np.array([1, 1, 0])}
DATASET = assemble(Arrays("", FEATURES, SENDERS, RECEIVERS, np.arange(3), SPLITS, np.arange(2, 7)))


def weighted_edges(dataset):
    graph = dataset.graph
    assert graph.n_edge[0] == len(graph.senders)
    return sorted(zip(graph.senders, graph.receivers, graph.edges, strict=True))


def test_edge_transforms_keep_the_weights():
    both = [(0, 2, 4), (1, 2, 6), (2, 0, 4), (2, 1, 6)]
    assert weighted_edges(transforms.with_both_directions(DATASET)) == both
    looped = [(0, 0, 1), (0, 2, 3), (0, 2, 4), (1, 1, 1), (1, 2, 6), (2, 0, 2), (2, 2, 1)]
    assert weighted_edges(transforms.with_self_loops(DATASET)) == looped
    part = transforms.induced(DATASET, np.array([False, True, True]))
    assert (weighted_edges(part), list(part.labels)) == ([(0, 0, 5), (0, 1, 6)], [1, 2])


def test_standardising_uses_the_training_rows():
    assert transforms.standardised(DATASET).graph.nodes.tolist() == [[-1, 0], [1, 0], [8, -5]]


def test_undirected_edges_are_those_of_the_symmetrised_matrix():
    rng = np.random.default_rng(0)
    for edges in [0, 1, *rng.integers(60, size=40)]:
        ends, dense = rng.integers(5, size=(2, edges)), np.zeros((5, 5), bool)
        dense[*ends] = True
        expected = np.nonzero((dense | dense.T) & ~np.eye(5, dtype=bool))
        assert np.array_equal(transforms.undirected(*ends, 5), expected[::-1])
