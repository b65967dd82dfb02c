import numpy as np
import pandas as pd
import pytest

from jgraph import InputError, load
from jgraph.__main__ import main
from jgraph.data import save
from tests.support import save_graphs, save_npz


def test_other_ways_of_saving_give_the_same_set(tmp_path):
    clean = save_npz(tmp_path / "clean.npz")
    with np.load(clean) as arrays, (tmp_path / "OTHER.NPZ").open("wb") as file:
        np.savez_compressed(
            file,
            X=np.asfortranarray(arrays["x"], np.float64),
            Y=arrays["y"].astype(np.float32)[:, None],
            Edge_Index=arrays["edge_index"].T.astype(np.uint16),
            notes=np.array([{"never": "unpickled"}]),
            **{name: arrays[name].astype(np.int8) for name in arrays if "mask" in name},
        )
    assert load(tmp_path / "OTHER.NPZ").digest() == load(clean).digest()


def test_edges_run_from_the_first_row_to_the_second(tmp_path):
    changes = {"edge_index": np.array([[0, 0, 5], [1, 2, 2]]), "edge_weight": np.array([1, 2, 3])}
    graph = load(save_npz(tmp_path / "g.npz", **changes)).graph
    assert (list(graph.senders), list(graph.receivers)) == ([0, 0, 5], [1, 2, 2])
    assert (list(graph.edges), graph.n_node[0]) == ([1, 2, 3], 60)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edge_index": None}, "no edge_index"),
        ({"edge_index": np.array([[0], [2**31 + 5]])}, "id 2147483653"),
        ({"edge_index": np.zeros((3, 3), int)}, r"\[2, edges\]"),
        ({"x": np.full((60, 2), 1e300)}, "infinite"),
        ({"x": np.array([{}] * 60)}, "holds Python objects"),
        ({"y": np.zeros(59)}, "60 nodes, but labels"),
        ({"y": np.full(60, -1)}, "node 0 is in the train split but has no label"),
        ({"train_mask": np.arange(5)}, "train mask"),
        (
            {"edge_index": np.array([[0, 1], [1, 0]]), "edge_weight": np.array([-2, -2])},
            "2 negative edge weights, the first -2",
        ),
    ],
)
def test_wrong_arrays_are_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=f"g.npz.*{message}"):
        load(save_npz(tmp_path / "g.npz", **changes))


@pytest.mark.parametrize(
    ("y", "target", "expected"),
    [
        (np.eye(3)[np.arange(60) % 3], None, ("classes", 3)),
        (np.eye(3)[np.arange(60) % 3], "multilabel", ("multilabel", 3)),
        (np.tri(60, 4), None, ("multilabel", 4)),
        (np.arange(60) / 2, None, ("values", 1)),
        (np.arange(60) - 9, "values", ("values", 1)),
    ],
)
def test_the_kind_of_label(tmp_path, y, target, expected):
    dataset = load(save_npz(tmp_path / "g.npz", y=y), target=target)
    assert (dataset.target, dataset.classes) == expected


def test_overlapping_splits_are_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match="in both the .* and the test split"):
        load(save_npz(tmp_path / "g.npz", test_mask=np.ones(60, bool)))


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("chameleon_filtered_directed", (890, 13_584, 2325, 5)),
        ("squirrel_filtered_directed", (2223, 65_718, 2089, 5)),
        ("minesweeper", (10_000, 2 * 39_402, 7, 2)),
    ],
)
def test_the_heterophilous_sets(real_data, name, counts):
    path = real_data / "heterophilous" / f"{name}.npz"
    dataset = load(path, split_index=9)
    assert (len(dataset.labels), dataset.graph.n_edge[0], dataset.width, dataset.classes) == counts
    with np.load(path) as arrays:
        np.testing.assert_array_equal(dataset.splits["val"], arrays["val_masks"][9])


def test_one_graphs_edge_attr_is_its_weights_or_is_named(tmp_path):
    def loaded(**arrays):
        return load(save_npz(tmp_path / "g.npz", edge_index=np.array([[0, 1], [1, 0]]), **arrays))

    assert loaded(edge_attr=[[5], [0.25]]).graph.edges.tolist() == [5, 0.25]
    for unfit in [[1.0, 2], [3, 4]], [0, 1], [-1.0, 2]:
        dataset = loaded(edge_attr=unfit)
        assert dataset.graph.edges is None and "edge_attr is left out" in dataset.describe()
    dataset = loaded(edge_attr=[5.0, 1], edge_weight=[2, 3], Edge_Type=[0, 1])
    assert dataset.graph.edges.tolist() == [2, 3]
    assert dataset.notes == ["arrays left out: edge_attr, Edge_Type"]


def test_every_layout_names_the_arrays_that_it_leaves_out(tmp_path):
    assert load(save_npz(tmp_path / "g.npz")).notes == ()
    save_graphs(tmp_path / "set.npz", pos=[0])
    np.savez(tmp_path / "csr.npz", adj_indptr=[0, 1, 1], adj_indices=[1], pos=[0])
    np.savez(tmp_path / "hetero.npz", node_labels=[0, 1], edges=[[0, 1]], pos=[0])
    for name in "set", "csr", "hetero":
        assert load(tmp_path / f"{name}.npz").notes == ["arrays left out: pos"]


def test_a_split_may_be_lists_of_ids(tmp_path):
    ids = {"train_idx": np.arange(30), "idx_val": np.arange(30, 45), "test_index": range(45, 60)}
    listed = save_npz(tmp_path / "ids.npz", train_mask=None, val_mask=None, test_mask=None, **ids)
    assert load(listed).digest() == load(save_npz(tmp_path / "g.npz")).digest()


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        ([[0.5, np.nan], [1.5, 2], [np.nan, 3.5]], [[0.5, np.nan], [1.5, 2], [np.nan, 3.5]]),
        ([[1, np.nan], [1, 1], [np.nan, 0]], [[1, -1], [1, 1], [-1, 0]]),
        ([[1, -1], [1, 1], [-1, 0]], [[1, -1], [1, 1], [-1, 0]]),
        ([[0, 1], [np.nan, np.nan], [1, 0]], [1, -1, 0]),
    ],
)
def test_a_gap_leaves_a_nodes_other_labels(tmp_path, y, expected):
    np.savez(tmp_path / "g.npz", edge_index=[[0], [1]], y=y)
    dataset = load(tmp_path / "g.npz")
    np.testing.assert_array_equal(dataset.labels, expected)
    assert sum(dataset.splits.values()).tolist() == [1, dataset.labels.ndim - 1, 1]
    save(dataset, tmp_path / "again.npz")
    assert load(tmp_path / "again.npz").digest() == dataset.digest()


@pytest.mark.parametrize("known", [np.arange(60) % 3 + 0.5, np.arange(60) % 3 == 0])
def test_nodes_that_each_lack_a_label_are_trained_on(tmp_path, known):
    y = np.where(np.eye(2)[np.arange(60) % 2], known[:, None], np.nan)
    flags = f"--data {save_npz(tmp_path / 'g.npz', y=y)} --out {tmp_path}/run --devices 1"
    assert main(["nodes", *flags.split(), "--epochs", "10", "--dropout", "0"]) == 0
    losses = pd.read_csv(tmp_path / "run" / "metrics.csv").loss
    assert 0 < losses.iloc[-1] < losses.iloc[0]
