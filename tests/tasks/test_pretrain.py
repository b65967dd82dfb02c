import functools
import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import jgraph
from jgraph import InputError
from jgraph.__main__ import main
from jgraph.config.parallel import make_layout
from jgraph.loaders.ego import sample_of
from jgraph.sampling.subgraphs import Subgraphs
from jgraph.tasks import evaluate, pretrain
from jgraph.tasks.presets.pretrain import PRETRAIN_PRESETS
from jgraph.tasks.pretrain.config import make_embedder
from jgraph.tasks.pretrain.corpus import align, load_corpus
from jgraph.tasks.pretrain.evaluation import few_shot_scores
from jgraph.training.trainer import LoaderTrainer
from tests.support import assert_close, normal, save_npz

SMALL = {"hidden": 8, "layers": 1, "progress": False, "devices": 1, "lr": 0.02}
QUICK = {"probe_epochs": 60, "probe_lr": 0.05, "probe_runs": 2, "episodes": 20, "few_shot_runs": 2}
EGOS = {"ego_size": 6, "batch_size": 32}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    return str(save_npz(folder / "first.npz")), str(save_npz(folder / "second.npz", 24))


def prepared(data, **settings):
    config = pretrain.checked(pretrain.Config(data=data, **SMALL | settings))
    return align(config, load_corpus(config), False), config


def make_trainer(data, **settings):
    return pretrain.make_job(*prepared(data, **settings)).trainer()


@functools.cache
def losses(data, **settings):
    trainer = make_trainer(data, epochs=40, **settings)
    return [trainer.train(epoch)["loss"] for epoch in range(1, 41)]


@pytest.mark.parametrize(
    ("objective", "model", "placement"),
    [
        ("graphmae", "gin", {"devices": 3}),
        ("graphmae2", "gat", {"devices": 2}),
        ("grace", "dotgat", {"devices": 2, "layout": "grid"}),
        ("bgrl", "gcn", {"devices": 4}),
    ],
)
def test_on_a_whole_graph_each_loss_falls_alike_on_every_layout(data, objective, model, placement):
    alone = losses(data[0], objective=objective, model=model)
    assert np.mean(alone[-8:]) < 0.95 * np.mean(alone[:3])
    sharded = losses(data[0], objective=objective, model=model, **placement)
    np.testing.assert_allclose(sharded[:10], alone[:10], rtol=1e-3)


def test_shifting_one_graphs_features_changes_nothing(data, tmp_path):
    with np.load(data[1]) as arrays:
        shifted = data[0], str(save_npz(tmp_path / "g.npz", 24, x=arrays["x"] + 9 * normal(5, 6)))
    for centre in True, False:
        before, after = (prepared(one, centre=centre)[0][1].features for one in (data, shifted))
        assert np.allclose(before, after, atol=1e-5) == centre


@pytest.mark.parametrize(
    ("settings", "counts"),
    [
        ({}, [60, 24]),
        ({"weights": (0.3, 0.7)}, [60, 140]),
        ({"weights": (8, 30), "reference": 1}, [6, 24]),
    ],
)
def test_an_epoch_has_the_stated_counts_of_fresh_roots(data, settings, counts):
    trainer = make_trainer(data, **EGOS, **settings)

    def roots(epoch):
        found = [[], []]
        for batch in trainer.batches(epoch):
            sample = sample_of(batch)
            sources = sample.sources[batch.ids >= 0]
            rows = np.asarray(sample.graph.nodes)[np.asarray(sample.is_root), 0]
            for source, row in zip(sources, rows, strict=True):
                found[source].append(row)
        return found

    first = roots(1)
    assert [len(one) for one in first] == counts
    assert [len(set(one)) for one in first] == np.minimum(counts, [60, 24]).tolist()
    assert (set(first[0]) == set(roots(2)[0])) == (counts[0] == 60)


def test_a_loader_error_reaches_the_caller(data, monkeypatch):
    trainer = make_trainer(data, **EGOS)
    monkeypatch.setattr(Subgraphs, "take", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        trainer.train(1)


def test_renumbering_the_nodes_changes_no_embedding(data, tmp_path):
    new = np.random.default_rng(0).permutation(60)
    with np.load(data[0]) as arrays:
        changes = {"x": arrays["x"][np.argsort(new)], "edge_index": new[arrays["edge_index"]]}
    graphs, config = prepared((data[0], str(save_npz(tmp_path / "g.npz", **changes))), **EGOS)
    encoder = pretrain.make_job(graphs, config).model.encoder
    embed = make_embedder(config, encoder, make_layout(config), False)
    before, after = embed(graphs[0], np.arange(60), 1), embed(graphs[1], np.arange(60), 1)
    np.testing.assert_allclose(after[new], before, atol=1e-5)
    assert len(np.unique(before[:, 0])) == 60


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    settings = SMALL | QUICK | EGOS | {"objective": "bgrl", "norm": "batch", "warmup": 3}
    out = tmp_path_factory.mktemp("run")
    config = pretrain.Config(data=data, out=out, epochs=4, checkpoint_every=2, **settings)
    return config, pretrain.run(config)


def test_resuming_repeats_the_run_and_after_warm_up_the_rate_only_falls(
    finished, tmp_path, monkeypatch
):
    (config, result), original = finished, LoaderTrainer.train

    def interrupted(self, epoch):
        if epoch == 4:
            raise KeyboardInterrupt
        return original(self, epoch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LoaderTrainer, "train", interrupted)
        pretrain.run(replace(config, out=tmp_path))
    assert pretrain.run(replace(config, out=tmp_path)).graphs == result.graphs
    assert pretrain.run(config) == result
    whole, broken = (
        pd.read_csv(out / "metrics.csv").drop(columns=["seconds", "waiting", "memory"])
        for out in (config.out, tmp_path)
    )
    assert whole.equals(broken)
    assert list(whole.rate[1:]) == sorted(whole.rate[1:], reverse=True)
    assert whole.filter(like="expert_share").sum(axis=1).tolist() == pytest.approx([1] * 4)
    assert {"loss/first", "loss/second"} < set(whole)
    events = b"".join(path.read_bytes() for path in config.out.glob("tensorboard/*"))
    assert events.count(b"\n\x04loss") == 12
    assert result.test_score == pytest.approx(
        np.mean([one["probe_test"] for one in result.graphs.values()])
    )


def test_a_saved_encoder_scores_as_it_did_and_embeds_a_graph_that_it_never_saw(finished, tmp_path):
    config, result = finished
    unlabelled = dict.fromkeys(["y", "train_mask", "val_mask", "test_mask"])
    ids = np.array([f"00{index}" for index in range(30)])
    unseen = str(save_npz(tmp_path / "unseen.npz", 30, ids=ids, **unlabelled))
    asked = evaluate.Config(
        data=(config.data[1], unseen),
        run=config.out,
        out=tmp_path,
        embeddings=True,
        devices=2,
        **QUICK,
    )
    found = evaluate.run(asked).graphs
    assert found == {"second": pytest.approx(result.graphs["second"], abs=1e-3), "unseen": {}}
    with np.load(tmp_path / "embeddings-1.npz") as saved:
        assert (list(saved["ids"]), saved["embeddings"].shape) == (list(ids), (30, 8))
    with pytest.raises(InputError, match="exists already"):
        evaluate.run(asked)
    with pytest.raises(InputError, match="synthetic community graph 32, the encoder 6"):
        evaluate.run(evaluate.Config(data="synthetic:nodes=100", run=config.out))


def test_more_epochs_give_the_last_encoder_and_a_renamed_file_loses_no_column(finished, tmp_path):
    config, _ = finished
    shutil.copytree(config.out, tmp_path / "run")
    renamed = config.data[0], shutil.copy(config.data[1], tmp_path / "third.npz")
    record = tmp_path / "run" / "checkpoints" / "4" / "record" / "metadata"
    stored = json.loads(record.read_text())
    stored["progress"]["best_scores"]["val_score"] = 2.0
    record.write_text(json.dumps(stored))
    assert (
        pretrain.run(replace(config, data=renamed, out=tmp_path / "run", epochs=5)).best_epoch == 5
    )
    counts = pd.read_csv(tmp_path / "run" / "metrics.csv").count()
    assert (counts["loss/first"], counts["loss/second"], counts["loss/third"]) == (5, 4, 1)


def test_links_are_classified_by_both_ends(tmp_path):
    heads, tails = np.random.default_rng(0).integers(60, size=(2, 400))
    dataset = pretrain.Config(data=save_npz(tmp_path / "g.npz", x=np.eye(2)[np.arange(60) % 2]))
    (aligned,) = align(dataset, load_corpus(dataset), False)
    splits = {"train": np.arange(400) < 300, "test": np.arange(400) >= 300}
    links = {"pairs": np.stack([heads, tails], 1), "labels": 2 * (heads % 2) + tails % 2}
    aligned = replace(
        aligned, dataset=replace(aligned.dataset, level="links", splits=splits, **links)
    )
    config = pretrain.Config(data="", episodes=5)
    scores = few_shot_scores(config, make_embedder(config, None, None, False), aligned, 0)
    assert (scores["few_shot"], scores["ways"]) == (1, 4)


def test_seeds_are_pooled_and_wandb_logs_offline(data, tmp_path, capsys, monkeypatch):
    pytest.importorskip("wandb")
    for name in "DATA_DIR", "CACHE_DIR", "CONFIG_DIR":
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path / "wandb"))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    flags = f"pretrain --data {data[0]} --model gcn --layers 1 --hidden 4 --epochs 2 --devices 1"
    flags += (
        f" --seeds 2 --no-few-shot --probe-epochs 5 --probe-runs 1 --wandb test --out {tmp_path}"
    )
    assert main(flags.split()) == 0
    pooled = json.loads(capsys.readouterr().out)["graphs"]["first"]
    each = [json.loads(path.read_text())["test_score"] for path in tmp_path.glob("*/result.json")]
    found = pooled["probe_test"], pooled["probe_test_deviation"]
    assert found == pytest.approx((np.mean(each), np.ptp(each) / 2), abs=1e-5)
    logs = list(tmp_path.glob("seed-*/wandb/offline-run-*/*.wandb"))
    assert [b"epoch/val_score" in path.read_bytes() for path in logs] == [True, True]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ways 4", "needs so many classes with both training and test examples, and first has 3"),
        ("--class-pool ofa", "is for ogbn-arxiv and FB15K-237"),
        ("--text-encoder e5", "needs texts"),
        ("--batch-size 8", "--batch-size needs --sampling ego"),
        ("--sampling whole --layout batch", "cannot run on --layout batch"),
        ("--top-k 2", "--top-k needs --experts above 1"),
        ("--experts 2 --top-k 3", "not among 2 experts"),
        ("--experts 2 --expert-layers 2", "among 0 to 1"),
        ("--model gin --experts 2", "--experts needs --model"),
        ("--objective grace --mask-rate 0.2", "--mask-rate needs --objective"),
        ("--drop-edge-rate 0.1 0.2", "2 values for 1 graph"),
        ("--mask-rate 0.01", "masks none"),
        ("--sampling ego --reference 0", "--reference needs --weights"),
        ("--drop-edge-rate 2", "between 0 and 1"),
        ("--wandb project", "[wandb]"),
        ("--data synthetic:nodes=50 synthetic:nodes=50,features=3", "graph 32, synthetic"),
        ("--data synthetic:nodes=50 synthetic:nodes=60 --weights 1 999", "gives no roots"),
    ],
)
def test_wrong_input_is_refused_before_a_folder_is_made(
    data, tmp_path, capsys, monkeypatch, flags, message
):
    monkeypatch.setitem(sys.modules, "wandb", None)
    given = [] if "--data" in flags else ["--data", data[0]]
    assert main(["pretrain", *given, "--out", str(tmp_path / "run"), *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", PRETRAIN_PRESETS)
def test_every_preset_suits_every_objective(name):
    data = tuple({"graphalign": "abc", "small-joint": "ab", "transfer": "ab"}.get(name, "a"))
    for objective in "graphmae", "graphmae2", "grace", "bgrl":
        assert (
            pretrain.checked(pretrain.preset(name, data=data, objective=objective)).objective
            == objective
        )


def test_embeddings_keep_a_share_of_the_features(data, tmp_path):
    run, unscored = tmp_path / "run", {"probe": False, "few_shot": False}
    pretrain.run(
        pretrain.Config(data=data[0], out=run, epochs=1, feature_share=0.64, **SMALL | unscored)
    )
    asked = {"embeddings": True, "feature_share": 0.0, "out": tmp_path / "plain", "devices": 1}
    evaluate.run(evaluate.Config(run=run, data=data[0], **asked | unscored))
    with np.load(tmp_path / "plain" / "embeddings-0.npz") as saved:
        learned = saved["embeddings"]

    features = jgraph.load(data[0]).graph.nodes
    x, h = (
        one / np.linalg.norm(one, axis=1, keepdims=True)
        for one in (features - features.mean(0), learned)
    )
    expected = np.hstack([0.8 * x, 0.6 * h]) * np.sqrt(x.shape[1] + 8)
    assert_close(jgraph.predict(run, devices=1).to_numpy()[:, 1:], expected, 1e-4)
