import networkx
import numpy as np
import pytest

import jgraph
from jgraph import data
from tests.support import adjacency, assert_close, normal, python, save_graphs, save_npz


@pytest.fixture
def dataset(tmp_path):
    return jgraph.load(save_npz(tmp_path / "g.npz", edge_weight=1 + normal(1, 300) ** 2))


def content(dataset):
    return adjacency(dataset.graph, dataset.graph.edges), dataset.graph.nodes, dataset.labels


def test_scipy_and_networkx(dataset):
    matrix, graph = data.to_scipy(dataset), data.to_networkx(dataset)
    assert_close(matrix.toarray(), content(dataset)[0].T)
    assert_close(networkx.to_numpy_array(graph), matrix.toarray())
    for back in data.from_scipy(matrix, *content(dataset)[1:]), data.from_networkx(graph):
        assert_close(content(back), content(dataset))


def test_an_undirected_graph_with_named_classes_is_saved(tmp_path):
    club = networkx.karate_club_graph()
    del club.nodes[1]["club"]
    data.save(data.from_networkx(club, label="club"), tmp_path / "club.npz")
    found = jgraph.load(tmp_path / "club.npz")
    assert found.class_names == ["Mr. Hi", "Officer"] and found.labels[[0, 1, 33]].tolist() == [
        0,
        -1,
        1,
    ]
    assert_close(data.to_scipy(found).toarray(), networkx.to_numpy_array(club))


def test_whole_numbers_stay_values_and_names_may_be_objects(tmp_path):
    values = data.from_scipy(np.eye(3), labels=[30, 41, 52], target="values")
    data.save(values, tmp_path / "g.npz")
    for back in jgraph.load(tmp_path / "g.npz"), data.from_networkx(data.to_networkx(values)):
        assert back.labels.tolist() == [[30], [41], [52]]
    named = data.from_scipy(np.eye(3), labels=np.array(["b", np.nan, "a"], object))
    assert named.labels.tolist() == [1, -1, 0]


def test_pyg(dataset, tmp_path):
    pytest.importorskip("torch_geometric")
    for one in dataset, jgraph.load(save_graphs(tmp_path / "set.npz")):
        theirs = data.to_pyg(one)
        assert theirs.validate() and data.from_pyg(theirs).digest() == one.digest()
    assert np.array_equal(theirs.edge_index[0], one.graph.senders)


def test_neither_library_is_imported_until_used():
    code = "import jgraph, sys; print({'networkx', 'torch', 'pandas'} & set(sys.modules))"
    assert python("-c", code).stdout.strip() == "set()"
