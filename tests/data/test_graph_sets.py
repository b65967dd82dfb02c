"""TU, OGB, MalNet and .npz sets of graphs, on small files and on the real ones."""

import shutil
import tarfile

import numpy as np
import pytest

from jgraph import InputError, load
from jgraph.data.io.sources import read_source
from jgraph.data.io.tabular.options import TableOptions
from tests.support import ROOT, save_graphs

TU = {
    "A": "1, 2\n2, 1\n4, 5\n",
    "graph_indicator": "1\n1\n2\n3\n3\n",
    "graph_labels": "1\n-1\n1\n",
    "node_labels": "7\n3\n3\n7\n9\n",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def write_tu(folder, **changes):
    return write(folder, {f"S/S_{part}.txt": text for part, text in (TU | changes).items()})


def summary(dataset):
    graph = dataset.graph
    arrays = graph.n_node, graph.n_edge, graph.senders, graph.receivers, dataset.labels
    return [array.tolist() for array in arrays]


@pytest.mark.parametrize("packing", ["zip", "gztar", "xztar"])
def test_a_tu_set_as_a_folder_a_file_or_an_archive(tmp_path, packing):
    folder = write_tu(tmp_path / "in")
    dataset = load(folder)
    assert summary(dataset) == [[2, 1, 2], [2, 0, 1], [0, 1, 3], [1, 0, 4], [1, 0, 1]]
    assert (dataset.level, dataset.graph.nodes[:, 0].tolist()) == ("graphs", [1, 0, 0, 1, 2])
    archive = shutil.make_archive(tmp_path / "S", packing, folder)
    assert load(archive).digest() == load(folder / "S" / "S_A.txt").digest() == dataset.digest()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A": "1, 3\n"}, "leads from one graph to another"),
        ({"A": "0, 1\n"}, r"S\.zip/S/S_A\.txt: its node ids must run from 1 to 5"),
        ({"graph_labels": "1\n0\n"}, "must rise from 1 to 2"),
        ({"node_labels": "1\n"}, "5 nodes, but node features"),
    ],
)
def test_a_damaged_tu_set_is_named_inside_its_archive(tmp_path, changes, message):
    archive = shutil.make_archive(tmp_path / "S", "zip", write_tu(tmp_path / "in", **changes))
    with pytest.raises(InputError, match=message):
        load(archive)


def test_an_archive_cannot_write_outside_its_folder(tmp_path):
    with tarfile.open(tmp_path / "set.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../escaped"))
    with pytest.raises(InputError, match="would escape"):
        load(tmp_path / "set.tar")


def test_an_ogb_set_has_both_directions_and_keeps_missing_labels(tmp_path):
    raw = {
        "num-node-list": "2\n1\n2\n",
        "num-edge-list": "1\n0\n1\n",
        "edge": "0,1\n1,0\n",
        "edge-feat": "4\n5\n",
        "graph-label": "1,\n0,1\n,0\n",
    }
    files = {f"raw/{name}.csv": text for name, text in raw.items()}
    files |= {f"split/s/{name}.csv": f"{i}\n" for i, name in enumerate(["train", "valid", "test"])}
    dataset = load(write(tmp_path / "ogbg_molpcba", files))
    labels = [[1, -1], [0, 1], [-1, 0]]
    assert summary(dataset) == [[2, 1, 2], [2, 0, 2], [0, 1, 4, 3], [1, 0, 3, 4], labels]
    assert dataset.graph.edges[:, 0].tolist() == [4, 4, 5, 5]
    assert (dataset.metric, dataset.splits["val"].tolist()) == ("average_precision", [0, 1, 0])


def test_a_molecule_without_any_label_leaves_its_split(tmp_path):
    raw = {"num-node-list": "2\n" * 4, "num-edge-list": "1\n" * 4, "edge": "0,1\n" * 4}
    raw["graph-label"] = "1,\n,\n0,1\n1,0\n"
    files = {f"raw/{name}.csv": text for name, text in raw.items()}
    members = {"train": "0\n1\n", "valid": "2\n", "test": "3\n"}
    dataset = load(write(tmp_path, files | {f"split/s/{k}.csv": v for k, v in members.items()}))
    assert dataset.splits["train"].tolist() == [True, False, False, False]
    assert "1 graphs have none" in dataset.describe()


def test_malnet_has_comments_gaps_and_a_split_beside_it(tmp_path):
    graphs = {"b/f/1": "# Nodes: 3\n5\t9\n9\t70\n", "a/f/2": "# None\n", "a/g/3": "1\t0\n"}
    files = {f"malnet-graphs-tiny/{name}.edgelist": text for name, text in graphs.items()}
    splits = zip(["train", "val", "test"], graphs, strict=True)
    write(tmp_path, files | {f"split_info_tiny/type/{split}.txt": name for split, name in splits})
    dataset = load(tmp_path / "malnet-graphs-tiny")
    assert summary(dataset) == [[0, 2, 3], [0, 1, 2], [1, 2, 3], [0, 3, 4], [0, 0, 1]]
    assert dataset.splits["train"].tolist() == [False, False, True]


def test_an_npz_set_without_a_split_gets_a_stratified_one(tmp_path):
    dataset = load(save_graphs(tmp_path / "g.npz", [2] * 40))
    counts = [np.bincount(dataset.labels[mask]).tolist() for mask in dataset.splits.values()]
    assert counts == [[16, 16], [2, 2], [2, 2]]


@pytest.mark.parametrize(
    ("path", "counts", "split"),
    [
        ("tu/MUTAG.zip", (188, 3371, 7442), None),
        ("tu/NCI1.zip", (4110, 122_747, 265_506), None),
        ("ogb/ogbg_molesol", (1128, 14_991, 2 * 15_428), [902, 113, 113]),
        ("malnet-tiny", (1000, 1_421_932, 2_921_590), [700, 100, 200]),
    ],
)
def test_the_real_sets(real_data, path, counts, split):
    dataset = load(real_data / path)
    assert (len(dataset.labels), dataset.graph.n_node.sum(), len(dataset.graph.senders)) == counts
    assert split in (None, [mask.sum() for mask in dataset.splits.values()])


def test_the_manuals_conversion_from_pyg(tmp_path):
    torch, pyg = pytest.importorskip("torch"), pytest.importorskip("torch_geometric.data")
    code = (ROOT / "docs" / "data.md").read_text("utf-8").split("```python")[1]
    exec(code.partition("\nsplits = ")[0], names := {})

    def graph(n):
        ends = torch.tensor([[0, 1], [1, 0]])
        return pyg.Data(torch.ones(n, 3), ends, torch.ones(2), torch.tensor([n]), torch.ones(n, 2))

    parts = {"train": [graph(2), graph(3)], "val": [graph(4)], "test": [graph(5)]}
    names["convert"](parts, tmp_path / "set.npz")
    dataset = load(tmp_path / "set.npz")
    assert summary(dataset)[:3] == [[2, 3, 4, 5], [2] * 4, [0, 1, 2, 3, 5, 6, 9, 10]]
    assert dataset.splits["val"].tolist() == [False, False, True, False]
    found = dataset.target, dataset.width, dataset.graph.nodes.dtype.kind
    assert found == ("classes", 5, "f")


def test_what_a_table_of_graph_labels_is_taken_for(tmp_path):
    def labels(rows):
        return load(save_graphs(tmp_path / "g.npz", [2] * 3, y=np.array(rows))).labels.tolist()

    assert labels([[1, -1], [0, 1], [0, 0]]) == [[1, -1], [0, 1], [0, 0]]
    assert labels([[1, 0], [0, 1], [0, 0]]) == [[True, False], [False, True], [False, False]]
    assert labels([[1, 0], [0, 1], [0, 1]]) == [0, 1, 1]
    with pytest.warns(UserWarning, match="1 of 3 graphs are left out"):
        labels([1, -1, 0])
    with pytest.warns(UserWarning, match="1 of 3 graphs are left out"):
        assert load(write_tu(tmp_path / "tu", graph_labels="1\nnan\n-1\n")).labels.tolist() == [
            1,
            -1,
            0,
        ]


def test_other_spellings_of_an_npz_set_and_ids_that_start_anew(tmp_path):
    def saved(**changes):
        return load(save_graphs(tmp_path / "g.npz", [3] * 4, **changes))

    mask = np.arange(4) < 1
    clean = saved(val_mask=mask).digest()
    assert saved(valid_mask=mask, ptr=None, batch=np.arange(12) // 3).digest() == clean
    assert saved(val_mask=mask, ptr=np.arange(0, 13, 3, np.uint64)).digest() == clean
    with pytest.warns(UserWarning, match="every edge lies in the first graph"):
        saved(edge_index=np.tile([[0, 1], [1, 2]], 4), edge_attr=None)


@pytest.mark.parametrize(
    ("arrays", "level", "found", "labels"),
    [
        ({"ptr": [0, 2], "y": [1]}, None, "graphs", [1]),
        ({"ptr": [0, 2], "y": [[0.5, 2]]}, None, "graphs", [[0.5, 2]]),
        ({"ptr": [0, 2], "y": [1, 0]}, None, "nodes", [1, 0]),
        ({"ptr": [0, 2]}, None, "nodes", [-1, -1]),
        ({}, None, "nodes", [-1, -1]),
        ({"ptr": [0, 2]}, "graphs", "graphs", [-1]),
        ({}, "graphs", "graphs", [-1]),
        ({"y": 1}, "graphs", "graphs", [1]),
        ({"y": [0.5, 2, 3]}, "graphs", "graphs", [[0.5, 2, 3]]),
        ({"y": [1, 0]}, "graphs", "nodes", [1, 0]),
    ],
)
def test_one_graph_is_a_set_if_it_is_wanted_or_labelled_as_one(
    tmp_path, arrays, level, found, labels
):
    np.savez(tmp_path / "g.npz", x=[[3], [4]], edge_index=[[0, 1], [1, 0]], **arrays)
    dataset = read_source(tmp_path / "g.npz", TableOptions(), level=level)
    assert (dataset.level, summary(dataset)) == (found, [[2], [2], [0, 1], [1, 0], labels])
    assert dataset.graph.nodes.dtype == (np.int32 if found == "graphs" else np.float32)


def test_an_edge_list_may_be_a_set_of_one(tmp_path):
    edges = write(tmp_path, {"edges.csv": "source,target\na,b\n"})
    dataset = read_source(edges, TableOptions(), level="graphs")
    assert (dataset.level, summary(dataset)) == ("graphs", [[2], [2], [1, 0], [0, 1], [-1]])
