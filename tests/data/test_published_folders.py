"""OGB, DGL's Reddit, GraphSAINT and BlogCatalog, on one small graph written in each format."""

import json

import numpy as np
import pytest
import scipy.sparse

from jgraph import InputError, load
from jgraph.__main__ import main

X = np.arange(10, dtype=np.float32).reshape(5, 2) / 4
Y = np.array([2, 0, 1, 1, 0])
EDGES = np.array([[0, 1], [1, 2], [3, 1]])
MEMBERS = {"train": [0, 3], "val": [1], "test": [2, 4]}
MATRIX = scipy.sparse.coo_matrix((np.ones(3), EDGES.T), (5, 5))


def write_table(path, rows, form="%g"):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, rows, form, ",")


def write_ogb(folder, binary=False):
    for name, split in ("train", "train"), ("valid", "val"), ("test", "test"):
        write_table(folder / "split" / "time" / f"{name}.csv.gz", MEMBERS[split])
    raw = folder / "raw"
    raw.mkdir()
    if binary:
        sizes = {"num_nodes_list": [5], "num_edges_list": [3]}
        np.savez(raw / "data.npz", edge_index=EDGES.T, node_feat=X, **sizes)
        np.savez(raw / "node-label.npz", node_label=Y[:, None].astype(np.float32))
        return raw / "data.npz"
    tables = {"edge": EDGES, "node-feat": X, "node-label": Y}
    for name, rows in (tables | {"num-node-list": [5], "num-edge-list": [3]}).items():
        write_table(raw / f"{name}.csv.gz", rows)
    return raw / "edge.csv.gz"


def write_reddit(folder):
    raw = folder / "raw"
    raw.mkdir()
    kinds = [1, 2, 3, 1, 3]
    np.savez(raw / "reddit_data.npz", feature=X, label=Y, node_types=kinds, node_ids=range(5))
    scipy.sparse.save_npz(raw / "reddit_graph.npz", MATRIX)
    return raw / "reddit_graph.npz"


def write_graphsaint(folder, labels=Y):
    scipy.sparse.save_npz(folder / "adj_full.npz", MATRIX.tocsr())
    np.save(folder / "feats.npy", X.astype(np.float64))
    classes = {str(node): labels[node].tolist() for node in (4, 2, 0, 1, 3)}
    (folder / "class_map.json").write_text(json.dumps(classes))
    roles = dict(zip(("tr", "va", "te"), MEMBERS.values(), strict=True))
    (folder / "role.json").write_text(json.dumps(roles))
    return folder / "feats.npy"


def edges(dataset):
    return sorted(np.stack([dataset.graph.senders, dataset.graph.receivers], 1).tolist())


WRITERS = [write_ogb, lambda folder: write_ogb(folder, True), write_reddit, write_graphsaint]


@pytest.mark.parametrize("write", WRITERS)
def test_the_folder_or_one_file_gives_the_graph(tmp_path, write):
    file = write(tmp_path)
    dataset = load(tmp_path)
    assert load(file).digest() == dataset.digest()
    np.testing.assert_array_equal(dataset.graph.nodes, X)
    np.testing.assert_array_equal(dataset.labels, Y)
    assert edges(dataset) == EDGES.tolist()
    assert {k: np.flatnonzero(mask).tolist() for k, mask in dataset.splits.items()} == MEMBERS


@pytest.mark.parametrize("write", WRITERS)
def test_a_truncated_file_is_named(tmp_path, write):
    file = write(tmp_path)
    file.write_bytes(file.read_bytes()[:-12])
    with pytest.raises(InputError, match=f"{file.name} cannot be read"):
        load(tmp_path)


def test_yelps_lists_of_labels(tmp_path):
    labels = np.tri(5, 3, dtype=int)
    dataset = load(write_graphsaint(tmp_path, labels))
    assert dataset.target == "multilabel"
    np.testing.assert_array_equal(dataset.labels, labels)


def test_ogbn_products_lists_each_edge_once(tmp_path):
    dataset = load(write_ogb(tmp_path / "ogbn_products"))
    assert edges(dataset) == sorted(EDGES.tolist() + EDGES[:, ::-1].tolist())


def test_an_unpacked_table_may_be_saved_in_other_ways_but_not_with_a_header(tmp_path):
    clean = load(packed := write_ogb(tmp_path))
    packed.unlink()
    packed.with_suffix("").write_bytes(b"\xef\xbb\xbf0,1\r\n\r\n1, 2\r\n3,1\r\n")
    assert load(tmp_path).digest() == clean.digest()
    packed.with_suffix("").write_text("0;1;\n;;\n1;2;\n3;1;\n")
    assert load(tmp_path).digest() == clean.digest()
    for text, message in ("", "it is empty"), ("0,1\n1,\n3,1", r"a row is \[1.0, nan\]"):
        packed.with_suffix("").write_text(text)
        with pytest.raises(InputError, match=message):
            load(tmp_path)
    packed.with_suffix("").write_text("from,to\n0,1\n1,2\n3,1\n")
    with pytest.raises(InputError, match=r"edge\.csv: .*no header"):
        load(tmp_path)


def test_blogcatalog_joins_by_id(tmp_path):
    tables = {"nodes": [3, 1, 2], "groups": [1, 2], "edges": [[1, 3]]}
    for name, rows in (tables | {"group-edges": [[3, 1], [3, 2], [1, 2]]}).items():
        write_table(tmp_path / f"{name}.csv", rows)
    dataset = load(tmp_path / "edges.csv")
    assert (edges(dataset), dataset.graph.nodes) == ([[0, 2], [2, 0]], None)
    assert dataset.labels.tolist() == [[False, True], [False, False], [True, True]]
    write_table(tmp_path / "edges.csv", [[1, 4]])
    with pytest.raises(InputError, match=r"id 4 is used, but is not in nodes\.csv"):
        load(tmp_path)


def test_the_real_blogcatalog(real_data):
    dataset = load(real_data / "blogcatalog")
    assert (dataset.labels.shape, dataset.labels.sum()) == ((10_312, 39), 14_476)
    assert dataset.graph.n_edge[0] == 2 * 333_983
    assert dataset.splits["train"].mean() == pytest.approx(0.6, abs=0.01)
    assert all(dataset.labels[mask].any(0).all() for mask in dataset.splits.values())


@pytest.mark.filterwarnings("ignore:1 nodes are in both")
def test_ogbn_proteins_has_features_on_its_edges_and_is_scored_by_roc_auc(tmp_path, capsys):
    raw = write_ogb(tmp_path / "ogbn_proteins").parent
    (raw / "node-feat.csv.gz").unlink()
    write_table(raw / "edge-feat.csv.gz", [[1, 0], [2, 6], [6, 3]])
    write_table(raw / "node_species.csv.gz", [7] * 5)
    write_table(raw / "node-label.csv.gz", np.tile([[1], [0], [1], [0], [0]], 112))
    dataset = load(raw.parent)
    assert dataset.graph.nodes.tolist() == [[1, 0], [3, 3], [2, 6], [6, 3], [0, 0]]
    assert (dataset.target, dataset.classes) == ("multilabel", 112)
    assert "files not read: node_species.csv.gz" in dataset.notes
    for name, members in ("train", [0, 1]), ("valid", [2, 3]), ("test", [0, 4]):
        write_table(raw.parent / "split" / "time" / f"{name}.csv.gz", members)
    flags = f"nodes --data {raw.parent} --epochs 1 --devices 1 --out {tmp_path}/run"
    assert main(flags.split()) == 0
    assert json.loads(capsys.readouterr().out)["metric"] == "roc_auc"


def test_what_a_folder_holds_besides_is_named(tmp_path):
    for name in "reddit", "saint":
        (tmp_path / name).mkdir()
    assert load(write_reddit(tmp_path / "reddit")).notes == ["arrays left out: node_ids"]
    file = write_graphsaint(tmp_path / "saint")
    for name in "adj_full.npz", "adj_train.npz":
        scipy.sparse.save_npz(file.with_name(name), 2 * MATRIX)
    described = load(file).describe()
    assert "edges have no weights" in described and "not read: adj_train.npz" in described
    write_table(write_ogb(tmp_path / "ogb").with_name("edge-feat.csv.gz"), [1, 2, 3])
    assert load(tmp_path / "ogb").notes == ["files not read: edge-feat.csv.gz"]
