import errno
import fcntl
import functools
import json
import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx

import jgraph
from jgraph import InputError
from jgraph.config.model import MODELS
from jgraph.errors import TrainingWarning
from jgraph.tasks import nodes
from jgraph.tasks.presets.nodes import PRESETS
from jgraph.tasks.task_model import make_network
from jgraph.training.loop import DivergedError
from jgraph.training.run_folder import Identity, RunFolder
from jgraph.training.trainer import LoaderTrainer
from tests import support
from tests.support import collectives, first_batch, hlo_bytes, normal, save_npz

PLACEMENTS = {
    "single": {"layout": "single"},
    "halo2": {"layout": "halo", "devices": 2},
    "halo3": {"layout": "halo", "devices": 3, "partitioner": "random"},
    "halo4": {"layout": "halo", "devices": 4},
    "halo8": {"layout": "halo", "devices": 8},
    "grid3x1": {"layout": "grid", "devices": 3},
    "grid2x2": {"layout": "grid", "devices": 4, "replication": 2, "sparse_exchange": True},
    "grid4x2": {"layout": "grid", "devices": 8, "replication": 2},
    "sequence3": {"layout": "sequence", "devices": 3},
}
NORMS = {"gcn": "batch", "graphsage": "layer"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return str(save_npz(tmp_path_factory.mktemp("data") / "small.npz"))


def train(data, out, placement="single", **settings):
    defaults = {"epochs": 8, "hidden": 8, "progress": False} | PLACEMENTS[placement]
    return nodes.run(nodes.Config(data=data, out=out, **defaults | settings))


def curve(out):
    return pd.read_csv(out / "metrics.csv")


def make_trainer(data, placement, **settings):
    config = nodes.Config(data=data, hidden=8, progress=False, **PLACEMENTS[placement] | settings)
    return nodes.make_job(nodes.load(config), nodes.checked(config)).trainer()


def losses(trainer):
    return support.losses(trainer, 8)


@functools.cache
def losses_on_one_device(data, **settings):
    with jgraph.kernels.use("auto"):
        return losses(make_trainer(data, "single", **settings))


@pytest.mark.parametrize(
    ("placement", "kernels"),
    [
        *((name, "native") for name in ("single", "halo4", "grid2x2", "sequence3")),
        *((name, "native") for name in ("halo2", "halo3", "halo8", "grid3x1", "grid4x2")),
        ("halo3", "portable"),
        ("grid2x2", "portable"),
    ],
    indirect=["kernels"],
)
def test_one_seed_gives_one_curve_with_dropout_on(data, placement, kernels):
    model = "gcn" if list(PLACEMENTS).index(placement) % 2 else "graphsage"
    settings = {"model": model, "layers": 3, "norm": NORMS[model]}
    trainer = make_trainer(data, placement, **settings)
    np.testing.assert_allclose(losses(trainer), losses_on_one_device(data, **settings), rtol=1e-4)
    step, counted = trainer.step.compiled(first_batch(trainer))
    assert "all-gather" not in {kind for kind, *_ in collectives(step)}
    sizes = PLACEMENTS[placement]
    assert counted == hlo_bytes(step, sizes.get("devices", 1), sizes.get("replication", 1))
    assert (counted > 0) == (placement != "single")


def test_the_loss_is_divided_by_the_global_count_when_one_device_has_all_labels(tmp_path):
    data = str(save_npz(tmp_path / "g.npz", train_mask=np.arange(60) < 3))
    trainer = make_trainer(data, "grid3x1", permutation="none", dropout=0.0)
    model = trainer.train_state.model()
    logits = np.asarray(first_batch(trainer).graph.get(model(first_batch(trainer).graph)))[:3]
    expected = np.mean(np.log(np.exp(logits).sum(1)) - logits.diagonal())
    assert trainer.train(1)["loss"] == pytest.approx(expected, rel=1e-5)


def test_the_run_folder(data, tmp_path):
    result = train(data, tmp_path, "halo4", epochs=30, eval_every=4, dtype="bfloat16")
    rows, stored = curve(tmp_path), json.loads((tmp_path / "result.json").read_text())
    assert stored == vars(result)
    assert list(rows.epoch) == list(range(1, 31))
    assert list(rows.dropna().epoch) == [*range(4, 30, 4), 30]
    assert result.val_score == rows.val_score.max() == rows.val_score[result.best_epoch - 1]
    assert result.test_score > 0.7
    assert result.epoch_seconds == pytest.approx(rows.seconds.median())
    assert (result.layout, result.devices, result.metric) == ("halo", 4, "accuracy")
    assert (tmp_path / "metrics.png").read_bytes().startswith(b"\x89PNG")


def test_resuming_repeats_the_run_exactly_and_on_another_mesh_up_to_rounding(
    data, tmp_path, monkeypatch
):
    settings = {"norm": "batch", "schedule": "cosine", "checkpoint_every": 3}
    whole = train(data, tmp_path / "whole", "halo4", **settings)
    original = LoaderTrainer.train

    def interrupted(self, epoch):
        if epoch == 6:
            raise KeyboardInterrupt
        return original(self, epoch)

    for placement, tolerance in ("halo4", 0), ("grid4x2", 1e-4):
        out = tmp_path / placement
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(LoaderTrainer, "train", interrupted)
            train(data, out, "halo4", **settings)
        before = curve(out)
        resumed = train(data, out, placement, **settings)
        columns = ["epoch", "loss", "val_loss"]
        expected = curve(tmp_path / "whole")[columns]
        np.testing.assert_allclose(curve(out)[columns], expected, rtol=tolerance)
        assert list(curve(out).seconds[:5] == before.seconds) == [True] * 3 + [False] * 2
        assert (resumed.best_epoch, resumed.test_score) == (whole.best_epoch, whole.test_score)


def test_a_finished_run_is_kept_and_another_run_is_refused(data, tmp_path):
    out = tmp_path / "run"
    first = train(data, out)

    def contents():
        return {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}

    before = contents()
    assert train(data, out) == train(data, out, "grid2x2") == first
    with pytest.raises(InputError, match="has done 8 epochs"):
        train(data, out, epochs=3)
    other_data = str(save_npz(tmp_path / "other.npz", y=np.arange(60) // 20))
    with pytest.raises(InputError, match="other data"):
        train(other_data, out)
    with pytest.raises(InputError, match=r"model gcn \(now graphsage\)"):
        train(data, out, model="graphsage")
    with pytest.raises(InputError, match="seed 0"):
        train(data, out, seed=1)
    assert contents() == before
    (out / "result.json").unlink()
    assert train(data, out, "grid2x2") == first
    shutil.rmtree(out / "checkpoints")
    with pytest.raises(InputError, match="no checkpoint"):
        train(data, out, epochs=9)
    assert train(data, out) == first


@pytest.mark.parametrize("name", ["metrics.csv", "settings.json"])
def test_someone_elses_files_are_not_overwritten(data, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="not from a jgraph run"):
        train(data, tmp_path)
    assert (tmp_path / name).read_text() == "{}"


def test_a_second_run_cannot_enter_a_folder_in_use(data, tmp_path):
    with (
        RunFolder(tmp_path, Identity("nodes", "", {}, {}, {})).claim(),
        pytest.raises(InputError, match="another run is writing"),
    ):
        train(data, tmp_path)


def test_a_loss_that_turns_nan_stops_the_run_and_keeps_the_checkpoint(data, tmp_path, monkeypatch):
    original = LoaderTrainer.train

    def spoiled(self, epoch):
        if epoch == 5:
            state = self.train_state.state
            params = jax.tree.map(lambda x: x * np.nan, state.params)
            self.train_state.state = state._replace(params=params)
        return original(self, epoch)

    with monkeypatch.context() as patch:
        patch.setattr(LoaderTrainer, "train", spoiled)
        with pytest.raises(DivergedError, match=r"nan at epoch 5\. The checkpoint of epoch 4"):
            train(data, tmp_path, checkpoint_every=2)
    train(data, tmp_path)
    assert np.isfinite(curve(tmp_path).loss).all()


def test_with_no_share_for_validation_the_last_epoch_is_tested(data, tmp_path):
    with pytest.warns(TrainingWarning, match="no validation split"):
        result = train(data, tmp_path / "run", split=(0.7, 0, 0.3))
    assert (result.val_score, result.best_epoch) == (None, 8)


def test_edge_weights_reach_the_model(data, tmp_path):
    def first_loss(weight):
        weighted = save_npz(tmp_path / f"{weight}.npz", edge_weight=np.full(300, weight))
        return make_trainer(str(weighted), "halo2").train(1)["loss"]

    assert first_loss(1) == pytest.approx(make_trainer(data, "halo2").train(1)["loss"], rel=1e-5)
    assert first_loss(1) != pytest.approx(first_loss(0), rel=1e-3)


def test_many_epochs_on_eight_devices_end(data, tmp_path):
    """Queued without waiting, steps hang JAX 0.10 after 33 to 135 of them."""
    assert train(data, tmp_path, "halo8", epochs=400, checkpoint_every=200).epochs == 400


@pytest.mark.parametrize(
    ("placement", "settings"),
    [
        ("grid2x2", {"model": "gat", "heads": 2, "attention_dropout": 0.3, "use_pp": True}),
        ("halo4", {"model": "appnp", "hops": 3, "node_inputs": "embeddings"}),
    ],
    ids=["gat", "appnp"],
)
def test_edge_dropout_and_embeddings_give_one_curve_too(data, placement, settings):
    trainer = make_trainer(data, placement, **settings)
    np.testing.assert_allclose(losses(trainer), losses_on_one_device(data, **settings), rtol=1e-4)
    step, counted = trainer.step.compiled(first_batch(trainer))
    assert "all-gather" not in {kind for kind, *_ in collectives(step)}
    assert counted > 0


def test_a_lossy_run_resumes_exactly_and_refills_its_buffers_on_another_mesh(data, tmp_path):
    settings = {"exchange": "adaptive", "pipeline": True, "smoothing": 0.5, "base_bits": 4}
    settings |= {"lr": 0.05, "dropout": 0.0, "eval_every": 100}
    train(data, tmp_path / "whole", "halo4", epochs=24, **settings)
    train(data, tmp_path / "same", "halo4", epochs=7, **settings)
    shutil.copytree(tmp_path / "same", tmp_path / "other")
    train(data, tmp_path / "same", "halo4", epochs=24, **settings)
    columns = ["loss", "bytes", "bits", "pipelined"]
    whole = curve(tmp_path / "whole")[columns]
    assert whole.equals(curve(tmp_path / "same")[columns])
    assert whole.bits.nunique() > 1
    with pytest.raises(InputError, match=r"base-bits 4 \(now 2\)"):
        train(data, tmp_path / "same", "halo4", epochs=24, **settings | {"base_bits": 2})
    train(data, tmp_path / "other", "halo3", epochs=9, **settings)
    assert list(curve(tmp_path / "other").pipelined) == [1] * 7 + [0, 1]
    assert train(data, tmp_path / "other", "single", epochs=10, lr=0.05, dropout=0.0).epochs == 10


def test_int1_with_pipelining_learns_as_well_as_fp32(tmp_path):
    def score(seed, **settings):
        common = {"partitioner": "random", "epochs": 60, "hidden": 32, "seed": seed}
        out = tmp_path / f"{seed}{len(settings)}"
        return train("synthetic:nodes=2000,classes=4", out, "halo4", **common | settings).test_score

    assert score(0, exchange="int1", pipeline=True) > score(0) - 0.02 > 0.9


def test_inductive_training_and_validation_ignore_held_out_nodes(data, tmp_path):
    with np.load(data) as arrays:
        x, index = arrays["x"], arrays["edge_index"]
    x[45:] = -5
    changed = save_npz(tmp_path / "g.npz", x=x, edge_index=np.hstack([index, [[50, 1], [0, 59]]]))
    settings = {"model": "graphsage", "inductive": True, "standardize": True, "use_pp": True}
    first, second = (make_trainer(str(path), "halo2", **settings) for path in (data, changed))
    assert [batch.graph.num_nodes for batch, _ in first.loader.evaluation()] == [30, 45, 60]
    assert losses(first) == losses(second)
    assert first.evaluate()["test_score"] != second.evaluate()["test_score"]


@pytest.mark.parametrize("metric", ["roc_auc", "micro_f1", "rmse"])
def test_other_kinds_of_label_are_learned(tmp_path, metric):
    x = normal(0, 400, 6)
    values = np.where(np.arange(400) == 399, np.nan, 5000 + 1000 * x[:, 0].astype(float))
    y = {"roc_auc": (x[:, 0] > 0).astype(int), "micro_f1": x[:, :3] > 0, "rmse": values}[metric]
    masks = dict.fromkeys(["train_mask", "val_mask", "test_mask"])
    data = str(save_npz(tmp_path / "g.npz", 400, x=x, y=y, **masks))
    result = train(data, tmp_path / "run", "halo2", model="graphsage", epochs=80, dropout=0.0)
    assert result.metric == metric
    scores = curve(tmp_path / "run").val_score
    assert result.val_score == (scores.min() if metric == "rmse" else scores.max())
    error = result.test_score / 1000 if metric == "rmse" else 1 - result.test_score
    assert error < 0.2


@pytest.mark.parametrize("node_inputs", ["auto", "degrees"])
def test_a_graph_without_features_is_learned(tmp_path, node_inputs):
    y = np.arange(60) % 3
    hubs = np.concatenate([[np.full(60, k), np.arange(60)] for k in range(3)], 1)
    index = hubs[:, hubs[0] == y[hubs[1]]].repeat(4 ** y[hubs[1, hubs[0] == y[hubs[1]]]], 1)
    data = str(save_npz(tmp_path / "g.npz", x=None, edge_index=index))
    assert train(data, tmp_path / "run", node_inputs=node_inputs, epochs=60).test_score > 0.9


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_suits_every_model(data, name):
    for model in MODELS:
        config = nodes.preset(name, data=data, model=model, layout="single")
        assert nodes.checked(config).model == model
    assert nodes.without_effect(nodes.preset(name, data=data, layers=1, model="gcn")) == {}
    config = nodes.preset(name, data=data)
    network = nnx.eval_shape(lambda: make_network(config, 6, 3, nnx.Rngs(0)))
    assert isinstance(network, MODELS[config.model])


def test_a_file_system_without_locks_gets_a_warning(data, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.warns(UserWarning, match="cannot be locked"):
        assert train(data, tmp_path).epochs == 8
