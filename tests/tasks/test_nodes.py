import functools
import json

import jax
import numpy as np
import pandas as pd
import pytest

import jgraph
from jgraph import InputError
from jgraph.tasks import nodes
from jgraph.training.loop import DivergedError
from tests.support import collectives, hlo_bytes, save_npz

PLACEMENTS = {
    "single": {"layout": "single"},
    "halo2": {"layout": "halo", "devices": 2},
    "halo3": {"layout": "halo", "devices": 3, "partitioner": "random"},
    "halo4": {"layout": "halo", "devices": 4},
    "halo8": {"layout": "halo", "devices": 8},
    "grid3x1": {"layout": "grid", "devices": 3},
    "grid2x2": {"layout": "grid", "devices": 4, "replication": 2, "sparse_exchange": True},
    "grid4x2": {"layout": "grid", "devices": 8, "replication": 2},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return str(save_npz(tmp_path_factory.mktemp("data") / "small.npz"))


def train(data, out, placement="single", **settings):
    defaults = {"epochs": 8, "hidden": 8, "progress": False} | PLACEMENTS[placement]
    return nodes.run(nodes.Config(data=data, out=out, **defaults | settings))


def curve(out):
    return pd.read_csv(out / "metrics.csv")


def make_job(data, placement, **settings):
    config = nodes.Config(data=data, hidden=8, **PLACEMENTS[placement] | settings)
    dataset = jgraph.load(data)
    return nodes.NodeJob(dataset, config.make_model(dataset.width, dataset.classes, 0), config)


def losses(job):
    return [job.train(epoch)["loss"] for epoch in range(1, 9)] + [job.evaluate()["val_loss"]]


@functools.cache
def losses_on_one_device(data, model):
    with jgraph.kernels.use("auto"):
        return losses(make_job(data, "single", model=model, layers=3, norm="layer"))


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_one_seed_gives_one_curve_with_dropout_on(data, placement, kernels):
    model = "gcn" if list(PLACEMENTS).index(placement) % 2 else "graphsage"
    job = make_job(data, placement, model=model, layers=3, norm="layer")
    np.testing.assert_allclose(losses(job), losses_on_one_device(data, model), rtol=1e-4)
    step, counted = job.learner.compiled(*job.batch)
    assert "all-gather" not in {kind for kind, *_ in collectives(step)}
    sizes = PLACEMENTS[placement]
    assert counted == hlo_bytes(step, sizes.get("devices", 1), sizes.get("replication", 1))
    assert (counted > 0) == (placement != "single")


def test_the_loss_is_divided_by_the_global_count_when_one_device_has_all_labels(tmp_path):
    data = str(save_npz(tmp_path / "g.npz", train_mask=np.arange(60) < 3))
    job = make_job(data, "grid3x1", permutation="none", dropout=0.0)
    model = job.learner.model(*job.learner.state[:2])
    logits = np.asarray(job.graph.get(model(job.graph)))[:3]
    expected = np.mean(np.log(np.exp(logits).sum(1)) - logits.diagonal())
    assert job.train(1)["loss"] == pytest.approx(expected, rel=1e-5)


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
    settings = {"norm": "batch", "bias": False, "schedule": "cosine", "checkpoint_every": 3}
    whole = train(data, tmp_path / "whole", "halo4", **settings)
    original = nodes.NodeJob.train

    def interrupted(self, epoch):
        if epoch == 6:
            raise KeyboardInterrupt
        return original(self, epoch)

    for placement, tolerance in ("halo4", 0), ("grid4x2", 1e-4):
        out = tmp_path / placement
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(nodes.NodeJob, "train", interrupted)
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
    assert train(data, out) == first
    other_data = str(save_npz(tmp_path / "other.npz", y=np.arange(60) // 20))
    with pytest.raises(InputError, match="other data"):
        train(other_data, out)
    with pytest.raises(InputError, match=r"model gcn \(now graphsage\)"):
        train(data, out, model="graphsage")
    with pytest.raises(InputError, match="seed 0"):
        train(data, out, seed=1)
    assert contents() == before


@pytest.mark.parametrize("name", ["metrics.csv", "settings.json"])
def test_someone_elses_files_are_not_overwritten(data, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="not from a jgraph run"):
        train(data, tmp_path)
    assert (tmp_path / name).read_text() == "{}"


def test_a_second_run_cannot_enter_a_folder_in_use(data, tmp_path):
    with (
        nodes.RunFolder(tmp_path).claim("nodes", "", {}, {}),
        pytest.raises(InputError, match="another run is writing"),
    ):
        train(data, tmp_path)


def test_a_loss_that_turns_nan_stops_the_run_and_keeps_the_checkpoint(data, tmp_path, monkeypatch):
    original = nodes.NodeJob.train

    def spoiled(self, epoch):
        if epoch == 5:
            state = self.learner.state
            params = jax.tree.map(lambda x: x * np.nan, state.params)
            self.learner.state = state._replace(params=params)
        return original(self, epoch)

    with monkeypatch.context() as patch:
        patch.setattr(nodes.NodeJob, "train", spoiled)
        with pytest.raises(DivergedError, match=r"nan at epoch 5\. The checkpoint of epoch 4"):
            train(data, tmp_path, checkpoint_every=2)
    train(data, tmp_path)
    assert np.isfinite(curve(tmp_path).loss).all()


def test_without_validation_nodes_the_last_epoch_is_tested(tmp_path):
    result = train(str(save_npz(tmp_path / "g.npz", val_mask=None)), tmp_path / "run")
    assert (result.val_score, result.best_epoch) == (None, 8)


def test_edge_weights_reach_the_model(data, tmp_path):
    def first_loss(weight):
        weighted = save_npz(tmp_path / f"{weight}.npz", edge_weight=np.full(300, weight))
        return make_job(str(weighted), "halo2").train(1)["loss"]

    assert first_loss(1) == pytest.approx(make_job(data, "halo2").train(1)["loss"], rel=1e-5)
    assert first_loss(1) != pytest.approx(first_loss(0), rel=1e-3)


def test_two_thousand_epochs_on_eight_devices_end(data, tmp_path):
    assert train(data, tmp_path, "halo8", epochs=2000, checkpoint_every=1000).epochs == 2000
