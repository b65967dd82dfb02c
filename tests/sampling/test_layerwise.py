"""Layer-wise inference against the model on the whole graph."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx

import jgraph
from jgraph import InputError, models
from jgraph.__main__ import main
from jgraph.inference import forward, layerwise
from tests.sampling.test_neighbors import DATA, SPARSE, WEIGHTED, Own, network
from tests.support import assert_close, save_npz
from tests.typed.graphs import awkward_dataset


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """Several nodes are then hubs, whose edges take more than one call."""
    monkeypatch.setattr(layerwise, "ROWS", 5)
    monkeypatch.setattr(layerwise, "SLOTS", 6)
    monkeypatch.setattr(forward, "_MOST_AT_ONCE", 0)
    monkeypatch.setattr(forward, "_ROWS_A_TABLE", 20)


def call(model, graph):
    is_weighted = getattr(graph, "edges", None) is not None
    return model(graph, None, graph.edges) if is_weighted else model(graph)


def by_layer(model, data):
    return np.concatenate(list(layerwise.Layerwise(model, call, data, False)))


@pytest.mark.parametrize(
    ("make_model", "data"),
    [
        (network(models.GCN, norm="batch"), WEIGHTED),
        (network(models.GAT, heads=2), WEIGHTED),
        (network(models.GraphSAGE, layers=1), SPARSE),
        (Own, DATA),
    ],
)
def test_the_outputs_are_those_on_the_whole_graph(make_model, data):
    assert np.bincount(data.graph.receivers).max() > layerwise.SLOTS
    (model := make_model(nnx.Rngs(0))).eval()
    graph = jgraph.shard(data.graph)
    assert_close(by_layer(model, data), graph.get(nnx.jit(call)(model, graph)))


def test_so_are_a_typed_graphs(monkeypatch):
    monkeypatch.setattr(layerwise, "SLOTS", 16)
    data = awkward_dataset()
    model = models.RGCN(data.metadata, 4, 3, layers=1, bases=1, rngs=nnx.Rngs(0))
    graph = jgraph.shard(data.graph)
    assert_close(by_layer(model, data), graph["paper"].get(nnx.jit(call)(model, graph)))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda one: jgraph.scatter(one, jgraph.gather(one, one.nodes), "senders"), "at the send"),
        (jax.checkpoint(lambda one: jgraph.aggregate(one, one.nodes)), "inside jax.checkpoint"),
        (lambda one: one.nodes - jgraph.pool(one, one.nodes), "pool needs all nodes"),
    ],
)
def test_what_it_cannot_follow_is_refused(function, message):
    with pytest.raises(InputError, match=message):
        list(layerwise.Layerwise(nnx.Module(), lambda _, graph: function(graph), DATA, False))


def test_every_kind_of_file_is_written_in_pieces(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(layerwise, "SLOTS", 32)
    data = save_npz(tmp_path / "a.npz", ids=np.array([f"n{i}" for i in range(60)]))
    train = f"nodes --data {data} --model graphormer --hidden 8 --heads 2 --fanout 3 --epochs 1"
    assert main(f"{train} --devices 1 --out {tmp_path}/run".split()) == 0
    expected = jgraph.predict(tmp_path / "run", devices=2)  # That takes the graph whole.
    for kind in "csv", "parquet", "npy":
        capsys.readouterr()
        assert main(f"predict --run {tmp_path}/run --out {tmp_path}/p.{kind}".split()) == 0
        printed = capsys.readouterr()
        assert json.loads(printed.out)["rows"] == 60 and "graph operation 1" in printed.err
    for found in pd.read_csv(tmp_path / "p.csv"), pd.read_parquet(tmp_path / "p.parquet"):
        pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-5)
    assert_close(np.load(tmp_path / "p.npy"), expected.iloc[:, 2:].to_numpy())
    others = {"columns": ["p_0", "p_1", "p_2"], **expected.iloc[:, :2].to_dict("list")}
    assert json.loads((tmp_path / "p.npy.json").read_text()) == others
