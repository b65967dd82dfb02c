import json
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from scipy.special import log_softmax

import jgraph
from jgraph.__main__ import main
from jgraph.config.model import UNTYPED
from jgraph.data import transforms
from jgraph.inference.saved_run import SavedRun
from jgraph.sharding.partition.partitioners import metis_parts
from jgraph.tasks import federated
from jgraph.tasks.federated.config import make_mesh
from jgraph.tasks.federated.trainer import FederatedTrainer
from jgraph.tasks.presets.federated import FEDERATED_PRESETS
from tests.support import ROOT, assert_close, save_cifar, save_graphs, save_npz

SMALL = {"clients": 2, "hidden": 8, "slow_start": 0, "progress": False, "devices": 1}


def make_trainer(data, **settings):
    config = federated.Config(data=str(data), **SMALL | settings)
    return FederatedTrainer(federated.deal(federated.load(config), config))


def test_split_training_learns_images_with_the_updates_of_splitnet(tmp_path):
    save_cifar(tmp_path)
    settings = {"model": "resnet", "layers": 11, "hidden": 5, "split_factor": 2, "batch_size": 5}
    settings |= {"rounds": 3, "augment": "none", "lr": 0.05}
    split, whole = (make_trainer(tmp_path, **settings, devices=devices) for devices in (2, 1))
    assert make_mesh(split.config).shape == {"clients": 1, "members": 2}
    start, work = split.train_state.state.params, split.inputs(0)[0]
    short = work._replace(mask=work.mask * (np.arange(work.mask.shape[1]) < 2)[:, None])
    for trainer in split, whole:
        trainer.train_state.run(short, *trainer.inputs(39)[1:])
    assert_close(split.train_state.state[:2], jax.device_get(whole.train_state.state[:2]), 1e-4)
    moved = split.train_state.state.params["rows.stem.kernel"] - start["rows.stem.kernel"]
    assert np.all(np.abs(moved).max((1, 2, 3, 4)) > 1e-6)
    for round in 2, 3:
        whole.train(round)
    result = whole.results()
    assert result["test_score"] > 0.9 and len(result["members"]) == 2
    # Twice the member and the other's stem, and 45 activations and logits on four trips each.
    model = sum(one[0].nbytes for one in jax.tree.leaves(whole.train_state.state[:2]))
    assert result["client_traffic_bytes"] == 2 * (model + 4 * 124) + 4 * 45 * 4 * (4096 + 10)


def test_a_run_on_graphs_learns_resumes_exactly_and_is_evaluated(tmp_path, capsys):
    data, out = save_graphs(tmp_path / "set.npz", (3, 7, 1, 5, 4, 6) * 8), tmp_path / "run"
    settings = {"clients": 6, "split_factor": 2, "selected": 2, "layers": 2, "batch_size": 3}
    settings |= {"schedule": "step", "lr": 0.03, "split": (0.6, 0.2, 0.2), "co_training": "kl"}
    config = federated.Config(data=data, out=out, rounds=2, **SMALL | settings)
    federated.run(config)
    result = federated.run(replace(config, rounds=7))
    unbroken = make_trainer(data, rounds=7, **settings)
    metrics = pd.read_csv(out / "metrics.csv", converters={"loss": float})
    assert metrics.loss.tolist() == [unbroken.train(round)["loss"] for round in range(1, 8)]
    assert result.test_score > 0.8 and metrics.best_val_score.equals(metrics.val_score.cummax())
    assert metrics["val_top1/1"].notna().all() and list(out.glob("tensorboard/events*"))
    assert sorted(path.name for path in (out / "checkpoints").iterdir()) == list("34567")
    assert SavedRun(out).checkpoint["progress"]["best_epoch"] == result.best_epoch

    capsys.readouterr()
    assert main(["evaluate", "--run", str(out), "--data", data]) == 0
    scores = json.loads(capsys.readouterr().out)["graphs"]["set"]
    assert (scores["val_score"], scores["test_score"]) == (result.val_score, result.test_score)
    assert main(["evaluate", "--run", str(out), "--data", save_graphs(tmp_path / "b.npz")]) == 2
    assert "other data" in capsys.readouterr().err


def test_a_client_trains_on_its_subgraph_alone_and_the_whole_graph_is_scored(tmp_path):
    settings = {"dropout": 0.0, "label_smoothing": 0.1, "aggregation": "weighted", "lr": 0.3}
    trainer = make_trainer(
        data := save_npz(tmp_path / "graph.npz"), rounds=20, devices=4, **settings
    )
    dataset, model = jgraph.load(data), trainer.train_state.model().first()
    owners = metis_parts(
        jgraph.sharding.layout.Edges(dataset.graph.senders, dataset.graph.receivers, 60),
        2,
        "cut",
        0,
    )
    losses = []
    for part in (transforms.induced(dataset, owners == client) for client in range(2)):
        logs = log_softmax(jax.jit(lambda graph: model.network(graph))(part.graph), 1)
        targets = 0.9 * np.eye(3)[part.labels] + 0.1 / 3
        losses += list(-(targets * logs).sum(1)[part.splits["train"]])
    rows = [trainer.train(round) for round in range(1, 21)]
    assert_close(rows[0]["loss"], np.mean(losses))
    assert trainer.scores("test")["test_score"] > 0.8


@pytest.mark.parametrize("model", UNTYPED)
@pytest.mark.filterwarnings("ignore:in federated training, .* does not read the edge features")
def test_every_model_has_a_loss_on_both_kinds_of_client(tmp_path, model):
    settings = {"model": model, "split_factor": 2, "dtype": "float16", "hidden": 16, "rounds": 1}
    settings |= {"heads": 2, "attention": "full"} if model == "gt" else {}
    for data, own in (save_npz, {}), (save_graphs, {"batch_size": 2}):
        trainer = make_trainer(data(tmp_path / "data.npz"), **settings, **own)
        (rows, mask, *_), *shared = trainer.inputs(0)

        inputs = trainer.train_state.model(), rows[0, 0], mask[0, 0], jax.random.key(0), *shared
        assert nnx.eval_shape(trainer.loss, *inputs) == jax.ShapeDtypeStruct((), "float32")


@pytest.mark.parametrize(
    ("data", "flags", "message"),
    [
        ("images", "", "no client would take a step"),
        ("images", "--clients 200", "200 clients but only 91"),
        ("images", "--model gcn", "cannot take images"),
        ("images", "--dropout 0.1", "--dropout needs --model"),
        ("images", "--clients 1 --batch-size 4 --layers 11", "6n + 4 layers"),
        ("images", "--magnitude 5", "--magnitude needs --augment rand"),
        ("images", "--co-weight 1", "--co-weight needs --split-factor"),
        ("images", "--split-factor 3", "does not divide"),
        ("images", "--split-factor 4 --selected 6", "more than the 5 clusters"),
        ("images", "--crop-size 30", "--crop-size that 4 divides"),
        ("images", "--crop-size 16 --cutout 17", "side of 16"),
        ("images", "--model resnet18 --layers 11", "--layers needs --model"),
        ("images", "--weights a.safetensors", "--weights needs --model resnet18"),
        ("nodes", "--norm group", "--norm group is for images"),
        ("nodes", "--optimizer adam --momentum 0.5", "--momentum needs --optimizer sgd"),
        ("nodes", "--fed-epochs 2 --local-steps 2", "cannot go with --local-steps"),
        ("graphs", "--mixup 0.2", "--mixup needs --model resnet or wideresnet"),
        ("graphs", "--partitioner random", "one graph's nodes"),
        ("nodes", "--batch-size 4", "one subgraph"),
        ("nodes", "--clients 31", "only 30 training nodes"),
        ("nodes", "--target values", "one class for each"),
    ],
)
def test_refusals_leave_no_folder(tmp_path, capsys, data, flags, message):
    path = tmp_path / ("cifar" if data == "images" else "data.npz")
    {"images": save_cifar, "graphs": save_graphs, "nodes": save_npz}[data](path)
    out = tmp_path / "run"
    assert main(["federated", "--data", str(path), "--out", str(out), *flags.split()]) == 2
    assert message in capsys.readouterr().err and not out.exists()


def dealt(data, **given):
    config = federated.preset("default", data=str(data), clients=2, devices=1, **given)
    return federated.deal(federated.load(config), config)


def test_the_defaults_follow_the_data_and_leave_tuned_sgd_alone(tmp_path):
    def chosen(data, **given):
        config = dealt(data, out=tmp_path / "run", **given).config
        return config.optimizer, config.lr, config.fed_epochs, config.rescale

    graph, graphs = save_npz(tmp_path / "graph.npz"), save_graphs(tmp_path / "set.npz")
    save_cifar(images := tmp_path / "cifar")
    assert chosen(graph) == ("adam", 0.01, 1, True)
    assert chosen(graph, fed_epochs=3, rescale=False) == ("adam", 0.01, 3, False)
    assert chosen(graph, optimizer="adam", lr=5e-5) == ("adam", 5e-5, 1, True)
    assert chosen(graph, optimizer="adam", lr=0.1, local_steps=2) == ("adam", 0.1, 1, True)
    assert chosen(graphs, batch_size=2) == ("adam", 0.01, 1, False)
    assert chosen(images, batch_size=2, optimizer="adam") == ("adam", 1e-3, 1, False)
    sgd = "sgd", 0.1, 1, False
    assert chosen(images, batch_size=2) == chosen(graph, optimizer="sgd") == sgd
    assert chosen(graph, lr=0.1) == chosen(graph, momentum=0.5) == sgd

    # A folder of the release that had only SGD.
    (tmp_path / "run").mkdir()
    stored = ROOT / "tests/promised/format-1/federated/settings.json"
    record = json.loads(stored.read_bytes())
    record["settings"]["slow_start"] = 20
    (tmp_path / "run/settings.json").write_text(json.dumps(record))
    assert chosen(graph) == sgd


def test_by_default_the_unit_of_the_features_does_not_matter(tmp_path):
    config = federated.preset("default", data=save_npz(tmp_path / "graph.npz"), clients=2)
    source = federated.load(config)
    small, large = (
        federated.deal(transforms.with_features(source, unit * source.graph.nodes), config).dataset
        for unit in (0.01, 100)
    )
    assert_close(small.graph.nodes, large.graph.nodes)
    assert_close(1e4 * small.scaling[1], large.scaling[1])


def test_presets_suit_their_data():
    for name in FEDERATED_PRESETS:
        level = {"cora": "nodes", "nci1": "graphs"}.get(name, "images")
        config = federated.checked(federated.preset(name, data=""), level)
        assert config.clients // config.split_factor in (4, 5, 20, 24)
