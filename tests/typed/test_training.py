"""Typed graphs and edge features through `fit` and the commands."""

import json
import shutil

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from flax import nnx

import jgraph
from jgraph import InputError, models
from jgraph.__main__ import main
from jgraph.data import HeteroDataset
from jgraph.tasks import nodes, plan
from tests.support import ROOT, assert_close, endings, layout, save_npz, start_processes
from tests.typed.graphs import awkward_dataset, with_few_relations, write_shop

pytestmark = pytest.mark.filterwarnings("ignore::jgraph.errors.TrainingWarning")
DATA = with_few_relations(awkward_dataset())


def rgcn(rngs, data=DATA):
    return models.RGCN(data.metadata, 4, data.classes, layers=1, dropout=0.2, rngs=rngs)


def fit(name, epochs, data=DATA, **options):
    return jgraph.fit(
        lambda rngs: rgcn(rngs, data),
        data,
        layout=layout(name),
        epochs=epochs,
        progress=False,
        **options,
    )


def run(capsys, command):
    capsys.readouterr()
    assert main(command.split()) == 0
    return json.loads(capsys.readouterr().out)


def curve(folder):
    return pd.read_csv(folder / "metrics.csv").loss.to_numpy()


@pytest.fixture
def shop(tmp_path):
    write_shop(tmp_path / "shop")
    return tmp_path / "shop"


def test_a_table_and_its_optimiser_state_are_sharded_and_resume_on_fewer_devices(tmp_path):
    count, rng = 4000, np.random.default_rng(0)
    edges = {("item", "of", "user"): (np.arange(count), rng.integers(30, size=count))}
    graph, rows = jgraph.HeteroGraph({"item": count, "user": 30}, edges), np.arange(30)
    splits = {"train": rows < 20, "val": rows >= 20, "test": rows < 0}
    data, held = HeteroDataset("items", graph, rows % 2, splits, node_type="user"), {}

    class Holding(jgraph.Hook):
        def on_start(self, state):
            self.state = state

        def on_epoch(self, row):
            tables = [one for one in jax.tree.leaves(self.state.state) if one.size >= count]
            held[row["epoch"]] = [
                max(s.data.size for s in one.addressable_shards) for one in tables
            ]

    fit("halo8", 3, data, out=tmp_path / "run", hooks=[Holding()])
    assert len(held[3]) == 3 and max(held[3]) <= 4 * count / 7
    resumed, whole = fit("halo2", 6, data, out=tmp_path / "run"), fit("single", 6, data)
    assert_close(resumed.history.loss.to_numpy(), whole.history.loss.to_numpy(), 1e-4)
    assert_close(nnx.state(resumed.model, nnx.Param), nnx.state(whole.model, nnx.Param), 1e-3)
    stored = jgraph.predict(tmp_path / "run", graph, model=rgcn(nnx.Rngs(5), data), devices=3)
    pd.testing.assert_frame_equal(stored, jgraph.predict(whole), atol=1e-3)


@pytest.mark.parametrize("optimizer", [optax.lbfgs(0.1, 3, linesearch=None), optax.adafactor(0.01)])
def test_other_optimisers_states_follow_the_table(tmp_path, optimizer):
    fit("halo2", 2, out=tmp_path, optimizer=optimizer)
    resumed = fit("grid3x1", 4, out=tmp_path, optimizer=optimizer)
    assert len(resumed.history) == 4 and np.isfinite(resumed.history.loss).all()


def test_lossy_halos_send_less_and_resume_to_the_same_curve(tmp_path):
    def lossy():
        return [jgraph.LossyHalos(exchange="bf16", pipeline=True)]

    exact, whole = fit("halo2", 4).history, fit("halo2", 4, hooks=lossy()).history
    assert whole.bytes[0] < exact.bytes[0] and not np.allclose(whole.loss, exact.loss)
    fit("halo2", 2, hooks=lossy(), out=tmp_path)
    assert_close(fit("halo2", 4, hooks=lossy(), out=tmp_path).history.loss.to_numpy(), whole.loss)


def test_rounded_halos_stay_near_the_exact_curve():
    exact = fit("halo2", 3).history.loss.to_numpy()
    rounded = fit("halo2", 3, hooks=[jgraph.LossyHalos(exchange="int8")]).history.loss.to_numpy()
    assert_close(rounded, exact, 0.02)
    assert not np.array_equal(rounded, exact)


@pytest.mark.parametrize(
    "flags", ["simple-hgn --sample-rate 0.5", "hgt --exchange adaptive --dtype bfloat16"]
)
def test_attention_learns_under_a_lossy_exchange(shop, tmp_path, capsys, flags):
    common = f"--data {shop} --hidden 8 --layers 1 --dropout 0 --lr 0.03 --epochs 40 --devices 2"
    common += " --weight-decay 0 --partitioner random"
    result = run(capsys, f"nodes {common} --out {tmp_path}/run --model {flags}")
    assert result["val_score"] > 0.9


def test_without_a_model_a_typed_graph_learns_and_predicts_by_its_own_ids(shop, tmp_path, capsys):
    out = tmp_path / "run"
    flags = "--epochs 60 --hidden 16 --dropout 0.2"
    assert run(capsys, f"nodes --data {shop} {flags} --out {out}")["test_score"] == 1
    table = jgraph.predict(out)
    assert table.id.tolist() == list(map(str, range(40))) and "".join(table.prediction) == "ab" * 20
    users = pd.read_csv(shop / "users.csv")
    users.drop(columns="label").to_csv(shop / "users.csv", index=False)
    pd.testing.assert_frame_equal(jgraph.predict(out, shop, devices=2), table, atol=1e-5)


def test_new_nodes_are_predicted_unless_their_type_has_learned_rows(shop, tmp_path, capsys):
    out = tmp_path / "run"
    model = "--model rgcn --hidden 8 --layers 1 --dropout 0 --lr 0.02"
    run(capsys, f"nodes --data {shop} {model} --out {out}")
    write_shop(tmp_path / "more", users=50)
    assert np.mean(jgraph.predict(out, tmp_path / "more").prediction == ["a", "b"] * 25) > 0.9
    with (tmp_path / "more" / "items.csv").open("a") as file:
        file.write("\n99")
    with pytest.raises(InputError, match="a row for each of its nodes of item"):
        jgraph.predict(out, tmp_path / "more")
    with pytest.raises(InputError, match="takes a typed graph"):
        jgraph.predict(out, "synthetic:nodes=50")


@pytest.mark.parametrize("placement", ["--devices 2", "--layout grid --devices 4 --replication 2"])
def test_a_partition_folder_trains_as_its_tables_do(shop, tmp_path, capsys, placement):
    run(capsys, f"partition --data {shop} {placement} --out {tmp_path}/parts")
    assert jgraph.load(tmp_path / "parts").digest() == jgraph.load(shop).digest()
    train = "nodes --model rgcn --hidden 4 --layers 1 --epochs 3"
    run(capsys, f"{train} --data {shop} --devices 1 --out {tmp_path}/whole")
    assert run(capsys, f"{train} --data {tmp_path}/parts --out {tmp_path}/cut")["devices"] > 1
    assert_close(curve(tmp_path / "cut"), curve(tmp_path / "whole"), 1e-4)
    whole = jgraph.predict(tmp_path / "whole")
    pd.testing.assert_frame_equal(jgraph.predict(tmp_path / "cut"), whole, atol=1e-4)


def test_a_stored_typed_folder_and_run_predict_and_resume(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "promised" / "typed-2", tmp_path / "stored"))
    expected = pd.read_csv("run/predictions.csv", dtype={"id": str})
    pd.testing.assert_frame_equal(jgraph.predict("run"), expected, check_dtype=False, atol=1e-4)
    model = "--model rgcn --hidden 4 --layers 1 --norm none --lr 0.01"
    run(capsys, f"nodes --data parts {model} --epochs 4 --out run")
    assert_close(curve(tmp_path / "stored" / "run"), pd.read_csv("continued.csv").loss, 1e-4)


@pytest.mark.slow
def test_two_processes_train_a_partition_folder_as_one_does(shop, tmp_path, capsys):
    run(capsys, f"partition --data {shop} --devices 2 --partitioner random --out {tmp_path}/parts")
    train = f"nodes --data {tmp_path}/parts --model rgcn --hidden 4 --layers 1 --pipeline --epochs"
    commands = [f"{train} {epochs} --out {tmp_path}/two" for epochs in (2, 4)]
    processes = start_processes(2, "-m", "tests.in_processes", json.dumps(commands))
    run(capsys, f"{train} 4 --out {tmp_path}/one")
    for status, _, errors in endings(processes, 300):
        assert status == 0, errors
    assert_close(curve(tmp_path / "two"), curve(tmp_path / "one"), 1e-4)


def test_the_plan_counts_the_bytes_that_training_sends(shop, tmp_path):
    settings = {"data": str(shop), "model": "hgt", "hidden": 8, "layers": 1, "devices": 2}
    settings |= {"progress": False}
    planned = {one["flags"]: one for one in plan.run(plan.preset("default", **settings)).layouts}
    assert len(planned) == 3
    for name, flags in ("halo", "--layout halo"), ("grid", "--layout grid --replication 1"):
        nodes.run(nodes.preset("default", **settings, layout=name, epochs=1, out=tmp_path / name))
        sent = pd.read_csv(tmp_path / name / "metrics.csv").bytes[0]
        assert planned[flags]["bytes_sent"] == pytest.approx(sent, rel=0.25)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("nodes --data SHOP --model gcn", "typed graph, so --model takes rgcn, hgt"),
        ("nodes --data SHOP --inductive", "--inductive is for a graph of one type"),
        ("nodes --data SHOP --layout sequence --devices 2", "not sequence"),
        ("nodes --data SHOP --model hgt --bases 2", "--bases needs --model rgcn"),
        ("nodes --data synthetic:nodes=50 --model rgcn", "is for typed graphs"),
        ("nodes --data synthetic:nodes=50 --edge-inputs auto", "--edge-inputs needs --model gat"),
        ("links --data synthetic:nodes=50 --model hgt", "has one type of node"),
        ("links --data SHOP --model gcn", "is a typed graph"),
        ("pretrain --data SHOP", "is a typed graph"),
    ],
)
def test_what_does_not_go_together_is_refused(shop, tmp_path, capsys, command, message):
    assert main([*command.replace("SHOP", str(shop)).split(), "--out", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err


def save_signed(path):
    """All nodes but a hub are alike. Their class shows only on their edge from that hub."""
    rng, count = np.random.default_rng(0), 200
    y, ends = rng.integers(2, size=count), np.stack([np.zeros(count, int), np.arange(count)])
    by_edge = np.column_stack([60.0 * y - 30, rng.normal(size=count)])
    x = np.eye(2)[np.minimum(ends[1], 1)]
    return save_npz(path, count, x=x, y=y, edge_index=ends, edge_attr=by_edge)


@pytest.mark.parametrize("model", ["gat --edge-inputs auto", "gine", "gt --edge-inputs auto"])
def test_edge_features_are_learned_from_alike_on_two_layouts(tmp_path, capsys, model):
    train = f"nodes --data {save_signed(tmp_path / 'signed.npz')} --layers 2 --hidden 16"
    train += f" --dropout 0 --weight-decay 0 --metric accuracy --model {model} --out {tmp_path}"
    assert run(capsys, f"{train}/a --epochs 80 --devices 1")["test_score"] > 0.95
    run(capsys, f"{train}/b --epochs 3 --layout halo --devices 2")
    assert_close(curve(tmp_path / "b"), curve(tmp_path / "a")[:3], 1e-3)
    with np.load(tmp_path / "signed.npz") as stored:
        assert np.mean(jgraph.predict(tmp_path / "a").prediction == stored["y"]) > 0.95
        np.savez(tmp_path / "bare.npz", **{key: stored[key] for key in ("x", "y", "edge_index")})
    with pytest.raises(InputError, match="takes 2 edge features, but bare has none"):
        jgraph.predict(tmp_path / "a", tmp_path / "bare.npz")
