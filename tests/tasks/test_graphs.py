import functools
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from flax import nnx

from jgraph import InputError, predict
from jgraph.__main__ import main
from jgraph.config.model import UNTYPED
from jgraph.loaders.prefetch import prefetched
from jgraph.loaders.torchgt import Sparsity
from jgraph.tasks import graphs
from jgraph.tasks.presets.graphs import GRAPH_PRESETS
from jgraph.training.trainer import LoaderTrainer
from tests import support
from tests.support import collectives, first_batch, save_graphs

SMALL = {"hidden": 8, "layers": 2, "batch_size": 8, "progress": False, "devices": 1}
DROPPING = {"layers": 1, "heads": 2, "embedding_dropout": 0.2, "lr": 0.01}
VARIANTS = {
    "gin": {"lr": 0.01},
    "hybrid": DROPPING
    | {"model": "graphormer", "attention": "hybrid", "switch_freq": 2, "attention_dropout": 0.3}
    | {"path_bias": "multi_hop"},
    "reformed": DROPPING | {"model": "gt", "laplacian": 3, "reform": "random", "block_size": 2},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return save_graphs(tmp_path_factory.mktemp("data") / "set.npz")


def make_trainer(data, **settings):
    config = graphs.checked(graphs.Config(data=data, **SMALL | settings))
    return graphs.make_job(graphs.load(config), config).trainer()


def train(data, out, **settings):
    return graphs.run(graphs.Config(data=data, out=out, **SMALL | {"epochs": 2} | settings))


def losses(trainer):
    return support.losses(trainer, 3)


@functools.cache
def losses_on_one_device(data, variant):
    return losses(make_trainer(data, **VARIANTS[variant]))


@pytest.mark.parametrize(
    ("variant", "settings"),
    [
        ("gin", {"devices": 4}),
        ("gin", {"devices": 2, "layout": "halo", "partitioner": "random"}),
        ("hybrid", {"devices": 3, "reorder": True}),
        ("hybrid", {"devices": 4, "layout": "sequence"}),
        ("reformed", {"devices": 2}),
    ],
)
def test_one_seed_gives_one_curve_with_dropout_on(data, variant, settings):
    trainer = make_trainer(data, **VARIANTS[variant] | settings)
    np.testing.assert_allclose(losses(trainer), losses_on_one_device(data, variant), rtol=2e-4)
    assert (trainer.train(4)["bytes"] > 0) == ("layout" in settings)
    if (variant, settings) == ("gin", {"devices": 4}):
        step, _ = trainer.step.compiled(first_batch(trainer))
        assert {kind for kind, *_ in collectives(step)} == {"all-reduce"}


def test_five_graphs_on_four_devices_in_batches_of_one_are_each_used_once(tmp_path):
    sizes = [2, 0, 1, 4, 3, 2]
    data = save_graphs(
        tmp_path / "g.npz", sizes, train_mask=np.arange(6) < 5, val_mask=np.arange(6) == 5
    )
    trainer = make_trainer(data, model="gcn", devices=4, batch_size=1, dropout=0.0, lr=0.0)
    assert sorted(int(made.ids[0]) for made in trainer.batches(1)) == list(range(5))
    model, scored = trainer.train_state.portable_model(), trainer.loader.evaluation()
    logits = np.concatenate([nnx.jit(type(model).__call__)(model, one.graph) for one, _ in scored])[
        :5
    ]
    expected = np.mean(np.log(np.exp(logits).sum(1)) - logits[range(5), [0, 0, 1, 1, 0]])
    assert trainer.train(1)["loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("devices", [1, 4])
def test_batches_of_many_sizes_take_at_most_four_shapes_and_drop_no_graph(tmp_path, devices):
    sizes = [*np.random.default_rng(0).integers(1, 30, 79), 400]
    data = save_graphs(tmp_path / "g.npz", sizes)
    trainer = make_trainer(data, split=(1, 0, 0), batch_size=4, devices=devices)
    epochs = [list(trainer.batches(epoch)) for epoch in (1, 2, 1000)]
    shapes = set()
    for batches in epochs:
        assert sorted(np.concatenate([made.ids for made in batches])) == list(range(80))
        assert sum(np.sum(made.graph.node_mask) for made in batches) == sum(sizes)
        graphs_ = [made.graph for made in batches]
        shapes |= {(g.node_ids.shape, g.edge_ids.shape, g.graph_mask.shape) for g in graphs_}
        assert np.median([len(graph.node_ids) for graph in graphs_]) < 200
    assert len(shapes) <= 4
    assert list(epochs[0][0].ids) != list(epochs[1][0].ids)


def test_an_error_while_preparing_a_batch_reaches_the_caller():
    made = prefetched(lambda item: 6 // item, [3, 2, 0, 1])
    assert [next(made), next(made)] == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(made)


def test_the_hybrid_schedule():
    def full(batches, epochs):
        at = Sparsity(switch_freq=8).is_full_step
        steps = [(e, b) for e in range(1, epochs + 1) for b in range(1, batches + 1)]
        return [n for n, step in enumerate(steps, 1) if at(*step, batches)]

    assert full(20, 1) == [2, 5, 7, 10, 12, 15, 17, 20]
    assert full(3, 6) == [8, 16]


def test_resuming_repeats_a_run_with_its_tuner(data, tmp_path, monkeypatch):
    settings = VARIANTS["reformed"] | {
        "reform": "densest",
        "tuner": True,
        "clusters": 1,
        "lr": 0.03,
    }
    settings |= {"dropout": 0.01, "embedding_dropout": 0.0, "laplacian": 0}
    settings |= {"epochs": 13, "batch_size": 32, "eval_every": 13, "checkpoint_every": 10}
    train(data, tmp_path / "whole", **settings)
    original = LoaderTrainer.train

    def interrupted(self, epoch):
        if epoch == 12:
            raise KeyboardInterrupt
        return original(self, epoch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LoaderTrainer, "train", interrupted)
        train(data, tmp_path / "broken", **settings)
    train(data, tmp_path / "broken", **settings)
    whole, broken = (pd.read_csv(tmp_path / name / "metrics.csv") for name in ("whole", "broken"))
    assert whole.drop(columns=["seconds", "waiting"]).equals(
        broken.drop(columns=["seconds", "waiting"])
    )
    assert whole.threshold.nunique() > 1
    assert 0 < whole.edges_kept[0] < 1


@pytest.mark.parametrize(
    ("model", "metric"), [("gcn", "roc_auc"), ("graphsage", "average_precision"), ("gat", "mae")]
)
def test_missing_labels_values_and_integer_features_are_learned(tmp_path, model, metric):
    kinds, sizes = np.arange(120) % 4, [3] * 120
    y = 100 + 10.0 * kinds[:, None] + [0, 0.5] if metric == "mae" else kinds[:, None] > [0, 1]
    y = np.where(np.arange(120)[:, None] % 5 == [1, 2], np.nan, y)
    data = save_graphs(tmp_path / "g.npz", sizes, x=np.repeat(kinds, 3)[:, None], y=y)
    given = None if metric == "roc_auc" else metric
    result = train(data, tmp_path / "run", model=model, metric=given, epochs=8, lr=0.03)
    assert result.metric == metric
    assert result.test_score < 3 if metric == "mae" else result.test_score > 0.95


def test_a_label_that_only_the_bonds_tell_is_learned_and_predicted(tmp_path):
    y = np.arange(40) % 2
    pairs = {"x": np.zeros((80, 1), int), "edge_index": np.arange(80).reshape(40, 2).T, "y": y}
    data = save_graphs(tmp_path / "g.npz", [2] * 40, **pairs, edge_attr=y[:, None])
    settings = {"model": "gine", "layers": 1, "random_walk": 2, "dropout": 0.0, "lr": 0.01}
    train(data, tmp_path / "run", **settings, epochs=60, eval_every=60)
    assert list(predict(tmp_path / "run", data, devices=1).prediction) == list(y)
    bare = save_graphs(tmp_path / "bare.npz", [2] * 40, **pairs, edge_attr=None)
    with pytest.raises(InputError, match="takes 1 integer edge features, but the graph has none"):
        predict(tmp_path / "run", bare, devices=1)


@pytest.mark.parametrize(
    ("model", "edge_inputs", "is_read"),
    [("gt", None, False), ("gt", "auto", True), ("gps", None, True), ("gine", "none", False)],
)
def test_edge_features_are_read_or_else_that_is_said(data, model, edge_inputs, is_read):
    config = graphs.Config(data=data, model=model, edge_inputs=edge_inputs, **SMALL | {"layers": 1})
    job = graphs.make_job(graphs.load(config), graphs.checked(config))
    assert (job.model.network.edge_encoder is not None) == is_read
    assert ("edge features are not used" in job.notes[-1]) != is_read


def test_one_class_in_a_split_of_any_fold_gives_accuracy(tmp_path):
    config = graphs.Config(data=save_graphs(tmp_path / "g.npz", y=np.arange(24) > 20), folds=5)
    metrics = {
        graphs.make_job(graphs.load(config), replace(config, fold=n)).options["metrics"][0]
        for n in (1, 3)
    }
    assert metrics == {"roc_auc", "accuracy"}
    assert graphs._metric_of_all_folds(graphs.load(config), config) == "accuracy"


def test_folds_test_each_graph_once(tmp_path, capsys):
    data = save_graphs(tmp_path / "g.npz", x=None, y=np.arange(24) < 3)
    flags = f"graphs --data {data} --model gcn --layers 1 --devices 1 --folds 3 --epochs 1 --out"
    assert main([*flags.split(), str(tmp_path / "run")]) == 0
    result = json.loads(capsys.readouterr().out)
    each = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("run/*/result.json"))]
    assert result == json.loads((tmp_path / "run" / "result.json").read_text())
    assert result["fold_test_scores"] == [one["test_score"] for one in each]
    assert result["test_score"] == pytest.approx(np.mean(result["fold_test_scores"]))
    configs = [graphs.Config(data=data, folds=3, fold=fold) for fold in range(3)]
    tested = [graphs.prepare(graphs.load(config), config).splits["test"] for config in configs]
    assert np.all(np.sum(tested, 0) == 1)
    with pytest.raises(InputError, match="folds 3"):
        train(data, tmp_path / "run", model="gcn")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model gt --attention full --layout halo", "--attention full cannot run on --layout"),
        ("--model gt --reform densest --layout grid", "--reform cannot run on --layout grid"),
        ("--attention flash", "--attention needs --model graphormer or gt"),
        ("--model gt --pool sum", "--pool needs --model"),
        ("--model gt --heads 5", "5 heads do not divide"),
        ("--model gt --attention-dropout 0.1", "no part in sparse"),
        ("--model gt --clusters 3", "--clusters needs --reorder or --reform"),
        ("--model gt --reform random --tuner --threshold 0.1", "cannot go with --tuner"),
        ("--model graphormer --attention flash --path-bias distance", "--path-bias needs"),
        ("--model graphormer --undirected --path-bias edge", "needs edge features"),
        ("--edge-inputs auto --model gin", "--edge-inputs needs --model gine or gps or gt"),
        ("--model gt --edge-inputs auto --attention full", "attention to follow the edges"),
        ("--model gt --edge-inputs auto --reform random", "cannot go with --reform"),
        ("--model gine --edge-inputs auto --undirected", "cannot go with --undirected"),
        ("--model gps --attention sparse --reform densest", "--reform needs --model"),
        ("--model gine --virtual-node --layers 1", "needs --layers of 2 or more"),
        ("--folds 30", "more than the 24 labelled graphs"),
        ("--fold 1", "--fold 1 needs --folds"),
        ("--schedule polynomial --warmup 100", "takes all 100 updates"),
        ("--data synthetic", "run python -m jgraph nodes"),
    ],
)
def test_wrong_settings_are_refused_before_a_folder_is_made(data, tmp_path, capsys, flags, message):
    assert main(["graphs", "--data", data, "--out", str(tmp_path / "run"), *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", GRAPH_PRESETS)
def test_every_preset_suits_every_model(data, name):
    for model in UNTYPED:
        assert graphs.checked(graphs.preset(name, data=data, model=model)).model == model
