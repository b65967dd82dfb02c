from dataclasses import replace

import networkx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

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


def test_networkx_gets_the_split_and_the_texts(dataset):
    back = data.from_networkx(data.to_networkx(dataset))
    assert all(np.array_equal(back.splits[name], mask) for name, mask in dataset.splits.items())
    texts = [f"about {node}" for node in range(len(dataset.labels))]
    assert data.to_networkx(replace(dataset, texts=texts)).nodes[2]["text"] == "about 2"


def test_pyg_gets_what_the_labels_are_and_other_strings_are_named():
    pytest.importorskip("torch_geometric")
    values = data.from_scipy(np.eye(3), labels=[30, 41, 52], target="values")
    assert data.from_pyg(data.to_pyg(values)).labels.tolist() == [[30], [41], [52]]
    named = data.from_scipy(np.eye(3), labels=["b", "a", "b"])
    with pytest.warns(UserWarning, match="left out: ids, texts"):
        theirs = data.to_pyg(replace(named, ids=list("pqr"), texts=list("stu")))
    assert data.from_pyg(theirs).class_names == ["a", "b"]


def test_neither_library_is_imported_until_used():
    code = "import jgraph, sys; print({'networkx', 'torch', 'pandas'} & set(sys.modules))"
    assert python("-c", code).stdout.strip() == "set()"


@pytest.mark.parametrize("container", ["tensor", "array", "list"])
def test_pyg_attributes_in_any_container(container):
    torch, pyg = pytest.importorskip("torch"), pytest.importorskip("torch_geometric.data")
    hold = {"tensor": torch.tensor, "array": np.array, "list": list}[container]
    given = {"x": [[1.0], [2.0]], "y": [0, 1], "edge_attr": [5, 0.25]}
    given |= {"train_mask": [False, True], "test_mask": [True, False]}
    theirs = pyg.Data(edge_index=torch.tensor([[0, 1], [1, 0]]))
    found = data.from_pyg(theirs.update({name: hold(own) for name, own in given.items()}))
    assert (found.graph.edges.tolist(), found.graph.nodes.tolist()) == ([5, 0.25], [[1], [2]])
    assert [mask.tolist() for mask in found.splits.values()] == [[0, 1], [0, 0], [1, 0]]
    with pytest.warns(UserWarning, match="left out: edge_type, about"):
        data.from_pyg(theirs.update({"edge_type": hold([0, 1]), "about": {"by": "us"}}))


def test_networkx_attributes_are_the_split_or_are_named():
    graph = networkx.Graph([(0, 1, {"cost": 2})])
    graph.add_node(0, y="a", test_mask=True, age=3)
    graph.add_node(1, y="b", train_mask=True)
    graph.add_node(2, y=pd.NA)
    with pytest.warns(UserWarning) as caught:
        found = data.from_networkx(graph)
    messages = ["node attributes left out: age", "edge attributes left out: cost"]
    assert [str(one.message) for one in caught] == messages
    assert (found.labels.tolist(), found.splits["train"].tolist()) == ([0, 1, -1], [0, 1, 0])


@pytest.mark.parametrize(
    ("labels", "last"),
    [
        ({3: 0, 0: 1, 1: 0, 2: 1}, 0),
        ({0: "b", 1: "a", 2: "b"}, -1),
        (pd.Series(["b", "a", "b", pd.NA], dtype="string"), -1),
        (pd.Series([1, 0, 1, pd.NA], dtype="Int64"), -1),
        (pd.array([True, False, True, None]), -1),
        (pd.Categorical(["b", "a", "b", None]), -1),
        (pd.Series([1, 1, 0], index=[2, 0, 1]), -1),
        (pd.DataFrame({"kind": [1, 0, 1, 0]}), 0),
        (pd.DataFrame({"kind": ["b", "a", "b", None]}), -1),
        (["b", "a", "b", np.nan], -1),
        ([[0, 1], np.array([1, 0]), (0, 1), None], -1),
        (np.ma.masked_equal([1, 0, 1, 9], 9), -1),
        (scipy.sparse.csr_array(np.eye(2)[[1, 0, 1, 0]]), 0),
        ({"p": 1, "q": 0, "r": 1, "s": 0}.values(), 0),
    ],
)
def test_labels_in_any_container(labels, last):
    assert data.from_scipy(np.eye(4), labels=labels).labels.tolist() == [1, 0, 1, last]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"labels": {"ann": 1}}, "the key 'ann', but the nodes are 0 to 3"),
        ({"labels": {0, 1, 2, 3}}, "unlike a set"),
        ({"labels": pd.DataFrame({"kind": [1, 0]})}, "4 nodes but 2 labels"),
        ({"labels": [[1], [1, 0], [0], [1]]}, "differ in length"),
        ({"labels": 3}, "a row for each node"),
        ({"features": {4: [1.0]}}, "the features have the key 4"),
        ({"features": np.eye(5)}, "4 nodes but 5 rows of features"),
    ],
)
def test_a_refusal_of_a_container_gives_its_cause(given, message):
    with pytest.raises(jgraph.InputError, match=message):
        data.from_scipy(np.eye(4), **given)


def test_frames_of_nullable_features_and_of_shuffled_labels():
    features = pd.DataFrame({"a": pd.array([1, 2], "Int64"), "b": [True, False]})
    with pytest.warns(UserWarning, match="sort_index"):
        found = data.from_scipy(np.eye(2), features, pd.Series([1, 0], index=[1, 0]))
    assert (found.graph.nodes.tolist(), found.labels.tolist()) == ([[1, 1], [2, 0]], [1, 0])


def test_features_are_joined_as_labels_are():
    assert data.from_scipy(np.eye(2), {1: [5], 0: [7]}).graph.nodes.tolist() == [[7], [5]]
    with pytest.warns(UserWarning, match="features.sort_index"):
        data.from_scipy(np.eye(2), pd.DataFrame({"a": [5, 7]}, index=[1, 0]))
    with pytest.warns(UserWarning, match="the column id is taken for one of the labels"):
        data.from_scipy(np.eye(2), labels=pd.DataFrame({"id": [0, 1], "kind": [3, 2]}))


def test_weights_that_are_words_are_refused():
    with pytest.raises(jgraph.InputError, match=r"weight is not a number.*weight=None"):
        data.from_networkx(networkx.Graph([(0, 1, {"weight": "strong"})]))


def test_a_saved_set_keeps_its_metric(dataset, tmp_path):
    data.save(replace(dataset, metric="macro_f1"), tmp_path / "saved.npz")
    assert jgraph.load(tmp_path / "saved.npz").metric == "macro_f1"


def test_a_mask_of_0_and_1_may_be_named_like_ids(tmp_path):
    np.savez(tmp_path / "g.npz", edge_index=[[0], [1]], y=[0, 1, 0], train_idx=[0, 0, 1])
    assert jgraph.load(tmp_path / "g.npz").splits["train"].tolist() == [0, 0, 1]
