"""Shortest paths and the encodings that come from a graph's edges."""

import numpy as np

from jgraph.data.collate import Graphs
from jgraph.data.transforms import encodings
from jgraph.data.transforms.paths import Paths, hub_reach
from jgraph.data.transforms.tokens import as_tokens, with_global_token
from tests.support import adjacency, assert_close, make_graph, random_graphs


def path_types(edges, nodes, types):
    """At [target, source], the types of the path's edges."""
    graph = make_graph(edges, nodes, np.zeros((nodes, 1)))._replace(edges=np.array(types)[:, None])
    graph = with_global_token(as_tokens(graph), degrees=False, links=True)
    paths = Paths(Graphs(graph), 3).added_to(graph, np.array([0])).nodes.paths[1:, 1:]
    return np.where(paths < 0, -1, graph.edges.features[paths, 0])


def test_the_path_from_1_to_2_over_0_uses_both_edges():
    assert path_types("1>0 0>1 0>2 2>0", 3, [5, 6, 7, 8])[2, 1].tolist() == [5, 7, -1]


def test_of_two_shortest_paths_the_same_is_taken_however_the_nodes_are_numbered():
    for edges in "0>1 1>3 0>2 2>3", "0>2 2>3 0>1 1>3":
        assert path_types(edges, 4, [1, 9, 1, 2])[3, 0].tolist() == [1, 2, -1]


def test_the_reach_of_the_hub():
    path = make_graph("0>1 1>0 1>2 2>1 2>3 3>2", 4)
    assert hub_reach(path.senders, path.receivers, 4) == 4
    assert hub_reach(path.senders[:-1], path.receivers[:-1], 4) == np.inf
    repeats = make_graph("0>1 1>0 0>2 2>0 0>3 3>0" + " 1>2 2>1" * 6, 4)
    assert hub_reach(repeats.senders, repeats.receivers, 4) == 2


def test_the_degree_profile():
    graph = make_graph("0>1 1>0 0>2 0>3 3>2 4>4", 5)
    profile = encodings.degree_profile(graph.senders, graph.receivers, 5)
    assert profile.tolist() == [[3, 1, 2, 1, 0], [1, 3, 3, 3, 0], *[[2, 2, 3, 2, 0]] * 2, [0] * 5]


def test_encodings_equal_their_formulas_and_fill_up_small_graphs_with_zeros():
    batch = random_graphs([1, 0, 3, 12, 600])
    links = (adjacency(batch) + adjacency(batch).T > 0) * 1.0
    degrees = np.maximum(links.sum(1), 1)
    walks = [np.linalg.matrix_power(links / degrees[:, None], k).diagonal() for k in (1, 2, 3)]
    assert_close(encodings.random_walk(Graphs(batch), 3), np.stack(walks, 1))

    vectors = encodings.laplacian(Graphs(batch), 4)
    assert not (vectors[0].any() or vectors[1:4, 2:].any())
    for own in slice(4, 16), slice(16, None):
        laplacian = (np.eye(616) - links / np.sqrt(np.outer(degrees, degrees)))[own, own]
        values = np.linalg.eigvalsh(laplacian)[1:5]
        assert_close(vectors[own].T @ laplacian @ vectors[own], np.diag(values), 1e-3)
