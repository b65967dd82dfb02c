import csv
import json

import numpy as np
import pandas as pd
import pytest

import jgraph
from jgraph import InputError
from jgraph.__main__ import main
from jgraph.tasks import federated, graphs, nodes, pretrain
from tests.support import assert_close, save_cifar, save_graphs, save_npz

SMALL = {"hidden": 8, "progress": False, "devices": 1}
NAMES = np.array(["=SUM(A1)", "None", "Zürich"])
IDS = np.array(["007", "7", "NA", "=1+1", "-5", "@x", *(f"n{i}" for i in range(54))])


def save_tables(folder, rows=slice(None)):
    folder.mkdir()
    source = np.load(save_npz(folder.parent / "source.npz"))
    table = pd.DataFrame(source["x"] * 100, columns=list("abcdef"))
    table = table.assign(colour=np.array(["red", "blue", "grey"])[np.arange(60) // 20])
    table.assign(id=IDS, label=NAMES[source["y"]])[rows].to_csv(folder / "nodes.csv", index=False)
    edges = pd.DataFrame(IDS[source["edge_index"].T], columns=["source", "target"])
    edges[edges.isin(IDS[rows]).all(axis=1)].to_csv(folder / "edges.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict")
    files = {name: save_tables(folder / name) / f"{name}.csv" for name in ("edges", "nodes")}
    settings = {"edges": files["edges"], "features": files["nodes"], "standardize": True}
    result = nodes.run(nodes.Config(out=folder / "run", epochs=15, **settings, **SMALL))
    return folder, result, jgraph.predict(folder / "run", devices=1)


def accuracy(table, dataset):
    names = np.array(dataset.class_names or range(dataset.classes))
    right = table.prediction.to_numpy() == names[dataset.labels]
    return pytest.approx(right[dataset.splits["test"]].mean())


def test_predictions_are_the_best_epochs_under_the_datas_own_names(trained):
    folder, result, table = trained
    assert list(table) == ["id", "prediction", *(f"p_{name}" for name in NAMES)]
    assert table.id.tolist() == sorted(IDS) and result.test_score > 0.8
    assert result.test_score == accuracy(table, jgraph.load(folder / "nodes"))
    assert_close(table.iloc[:, 2:].sum(axis=1).to_numpy(), np.ones(60))


@pytest.mark.parametrize("layout", ["halo", "grid", "sequence"])
def test_every_layout_predicts_alike(trained, layout):
    found = jgraph.predict(trained[0] / "run", layout=layout, devices=4)
    pd.testing.assert_frame_equal(found, trained[2], atol=1e-5)


def test_new_data_is_encoded_as_the_training_data_was(trained, tmp_path):
    """The new table has other statistics and columns, no labels, and a category more."""
    folder, _, table = trained
    new = pd.read_csv(folder / "nodes/nodes.csv", dtype=str, keep_default_na=False)
    new.loc[60] = ["9e4"] * 6 + ["amber", "stranger", ""]
    new.drop(columns="label").assign(extra=1).iloc[::-1, ::-1].to_csv(
        tmp_path / "n.csv", index=False
    )
    files = {"edges": folder / "edges/edges.csv", "features": tmp_path / "n.csv"}
    found = jgraph.predict(folder / "run", devices=1, **files)
    pd.testing.assert_frame_equal(found[:60], table, atol=1e-5)
    new.drop(columns="c").to_csv(tmp_path / "n.csv", index=False)
    with pytest.raises(InputError, match=r"n.csv: the model takes the column\(s\) c"):
        jgraph.predict(folder / "run", **files)


def test_files_keep_text_as_text_and_are_not_overwritten(trained, tmp_path, capsys):
    folder, _, table = trained
    command = ["predict", "--run", str(folder / "run"), "--devices", "1", "--out"]
    for name in "p.csv", "p.parquet", "p.npy":
        assert main([*command, str(tmp_path / name)]) == 0
    with (tmp_path / "p.csv").open(encoding="utf-8", newline="") as file:
        ids, classes, *_ = zip(*csv.reader(file), strict=True)
    assert ids[1:7] == ("-5", "007", "7", "'=1+1", "'@x", "NA")
    assert set(classes[1:]) == {"'=SUM(A1)", "None", "Zürich"}
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "p.parquet"), table, check_dtype=False)
    assert np.array_equal(np.load(tmp_path / "p.npy"), table.iloc[:, 2:])
    assert json.loads((tmp_path / "p.npy.json").read_text())["id"] == table.id.tolist()
    for flags, message in [
        ([tmp_path / "p.csv"], "exists already"),
        ([tmp_path / "p.xlsx"], "must end in"),
        ([tmp_path / "q.csv", "--top", 3], "is for a run of links"),
        ([tmp_path / "q.csv", "--data", "synthetic"], "takes 9 real features"),
    ]:
        capsys.readouterr()
        assert main([*command, *map(str, flags)]) == 2 and message in capsys.readouterr().err


def test_a_transformer_that_learned_its_nodes_predicts_values_for_those_only(tmp_path):
    data = save_npz(tmp_path / "g.npz", x=None, y=np.linspace(50, 90, 60))
    settings = {
        "model": "graphormer",
        "layers": 1,
        "heads": 2,
        "epochs": 2,
        "out": tmp_path / "run",
    }
    result = nodes.run(nodes.Config(data=data, **settings, **SMALL))
    errors = jgraph.predict(tmp_path / "run", devices=1).prediction - np.linspace(50, 90, 60)
    assert np.sqrt(np.mean(errors[45:] ** 2)) == pytest.approx(result.test_score, 1e-4)
    with pytest.raises(InputError, match="a row for each of its nodes"):
        jgraph.predict(tmp_path / "run", save_npz(tmp_path / "h.npz", 40))


def test_graphs_are_predicted_alike_in_any_set(tmp_path):
    data, out = save_graphs(tmp_path / "set.npz"), tmp_path / "run"
    settings = {"layers": 2, "epochs": 2, "split": (0.5, 0.2, 0.3), "out": out}
    result = graphs.run(config := graphs.Config(data=data, **settings, **SMALL))
    table = jgraph.predict(out, devices=1)
    dataset = graphs.prepare(graphs.load(config), config)
    test = dataset.splits["test"]
    ranks = table.p_1[test].rank()[dataset.labels[test] == 1]
    area = (ranks.mean() - (len(ranks) + 1) / 2) / (test.sum() - len(ranks))
    assert area == pytest.approx(result.test_score)
    few = save_graphs(tmp_path / "few.npz", (3, 7, 1), y=None)
    pd.testing.assert_frame_equal(jgraph.predict(out, few, devices=2), table[:3], atol=1e-5)


def test_a_pretrained_encoder_gives_embeddings(tmp_path):
    data = save_tables(tmp_path / "tables")
    settings = {"model": "gcn", "layers": 1, "epochs": 1, "probe": False, "few_shot": False}
    pretrain.run(pretrain.Config(data=data, out=tmp_path / "run", **settings, **SMALL))
    table = jgraph.predict(tmp_path / "run", devices=1)
    flags = f"--run {tmp_path}/run --data {data} --embeddings --out {tmp_path}/e --devices 1"
    assert main(["evaluate", *flags.split(), "--no-probe", "--no-few-shot"]) == 0
    saved = np.load(tmp_path / "e/embeddings-0.npz")
    assert table.id.tolist() == saved["ids"].tolist()
    assert_close(table.iloc[:, 1:].to_numpy(), saved["embeddings"])


@pytest.mark.parametrize("level", ["nodes", "images"])
def test_a_federated_ensemble_predicts_as_it_scored(tmp_path, level):
    settings = {"clients": 2, "rounds": 1, "slow_start": 0, "out": tmp_path / "run"} | SMALL
    if level == "nodes":
        data, settings["split_factor"] = save_npz(tmp_path / "g.npz"), 2
        settings |= {"optimizer": "adam", "rescale": True}
    else:
        save_cifar(data := tmp_path / "cifar")
        settings |= {"layers": 10, "hidden": 16, "batch_size": 8}
    result = federated.run(config := federated.Config(data=data, **settings))
    table = jgraph.predict(tmp_path / "run", devices=2)
    assert result.test_score == accuracy(table, federated.load(config))
