"""`jgraph.fit` and `jgraph.predict`, through their public names only."""

import json
import signal
import subprocess
import sys
import time
from dataclasses import replace

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import optax
import pandas as pd
import pytest
from flax import nnx
from scipy.special import log_softmax, softmax

import jgraph
from jgraph import InputError
from jgraph.__main__ import main
from jgraph.loaders import Batch, FullBatchLoader, GraphLoader, Loader
from tests.support import (
    ROOT,
    adjacency,
    assert_close,
    endings,
    layout,
    save_graphs,
    save_npz,
    start_processes,
)


class Net(nnx.Module):
    def __init__(self, rngs, in_width=6, hidden=8, out_width=3, rate=0.0, pooled=False):
        self.first = nnx.Linear(in_width, hidden, rngs=rngs)
        self.second = nnx.Linear(hidden, out_width, rngs=rngs)
        self.dropout = jgraph.layers.Dropout(rate, rngs=rngs)
        self.activation, self.pooled = jnp.tanh, pooled

    def __call__(self, graph):
        h = self.activation(jgraph.aggregate(graph, self.first(graph.nodes)) / 4)
        outputs = self.second(self.dropout(graph, h))
        return jgraph.pool(graph, outputs, "mean") if self.pooled else outputs


def net(**options):
    return Net(nnx.Rngs(0), **options)


def fit(model, data, **options):
    return jgraph.fit(model, data, **{"epochs": 5, "progress": False} | options)


def dense_logits(model, graph):
    """`Net` in NumPy."""
    first = graph.nodes @ model.first.kernel[...] + model.first.bias[...]
    return np.tanh(adjacency(graph) @ first / 4) @ model.second.kernel[...] + model.second.bias[...]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    dataset = jgraph.load(save_npz(tmp_path_factory.mktemp("data") / "small.npz"))
    return replace(dataset, ids=[f"n{i}" for i in range(60)], class_names=["red", "green", "blue"])


@pytest.fixture(scope="module")
def molecules(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "set.npz"
    return jgraph.load(
        save_graphs(path, **{f"{s}_mask": np.arange(24) // 8 == i for i, s in SPLITS})
    )


SPLITS = list(enumerate(["train", "val", "test"]))


@pytest.fixture(scope="module")
def stored(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("stored") / "run"
    return fit(net(rate=0.2), data, out=out, metrics=["accuracy", "macro_f1"]), out


def test_it_takes_the_steps_of_a_plain_loop_and_writes_nothing(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, train = net(), data.splits["train"]
    start = np.array(model.first.kernel[...])
    run = fit(model, data, optimizer=optax.sgd(0.5), mode="last")
    assert np.array_equal(model.first.kernel[...], start) and not list(tmp_path.iterdir())

    def loss(model):
        first = adjacency(data.graph).astype("float32") @ model.first(data.graph.nodes)
        logits = model.second(jnp.tanh(first / 4))[train]
        return optax.softmax_cross_entropy_with_integer_labels(logits, data.labels[train]).mean()

    optimizer, expected = nnx.Optimizer(model, optax.sgd(0.5), wrt=nnx.Param), []
    for _ in range(5):
        value, gradients = nnx.value_and_grad(loss)(model)
        optimizer.update(model, gradients)
        expected.append(value)
    assert_close(run.history.loss.to_numpy(), np.array(expected))
    assert_close(run.model.first.kernel[...], model.first.kernel[...])
    right = dense_logits(model, data.graph).argmax(1) == data.labels
    assert run.test_score == pytest.approx(right[data.splits["test"]].mean())


@pytest.mark.parametrize("name", ["halo4", "grid2x2", "sequence2"])
def test_every_layout_gives_one_curve_and_one_table(data, stored, name):
    alone = stored[0]
    run = fit(net(rate=0.2), data, layout=layout(name), metrics=["accuracy", "macro_f1"])
    columns = ["loss", "val_loss", "val_score", "val_macro_f1"]
    assert_close(run.history[columns].to_numpy(), alone.history[columns].to_numpy(), 1e-4)
    assert run.per_class == alone.per_class and run.result["bytes_per_epoch"] > 0
    expected = jgraph.predict(alone, devices=1)
    pd.testing.assert_frame_equal(jgraph.predict(run, layout=layout(name)), expected, atol=1e-4)


def test_the_folder_has_what_a_commands_has(stored):
    run, out = stored
    assert json.loads((out / "result.json").read_bytes()) == run.result
    pd.testing.assert_frame_equal(pd.read_csv(out / "metrics.csv"), run.history)
    assert not [name for name in run.history if name.startswith("test")]
    assert (out / "metrics.png").read_bytes().startswith(b"\x89PNG")
    assert b"val_macro_f1" in next((out / "tensorboard").iterdir()).read_bytes()
    assert f"{run.test_score:.4g}" in repr(run)
    assert "data:image/png" in run._repr_html_() and "macro_f1" in run._repr_html_()


def test_each_class_is_scored_as_the_predictions_count(data, stored):
    run, test = stored[0], data.splits["test"]
    chosen = jgraph.predict(run, devices=1).prediction.to_numpy()[test]
    truth, each = np.array(data.class_names)[data.labels[test]], []
    for name, scores in run.per_class["test"].items():
        right, made, rows = ((chosen == name) & (truth == name)).sum(), sum(chosen == name), 5
        each.append(2 * right / (made + rows))
        assert scores["support"] == rows
        assert [scores["recall"], scores["f1"]] == pytest.approx([right / rows, each[-1]], abs=1e-6)
    assert len(each) == 3 and run.scores["test"]["macro_f1"] == pytest.approx(np.mean(each))


def test_a_run_resumes_on_another_mesh_and_a_finished_one_is_read_back(data, tmp_path):
    whole = fit(net(rate=0.2), data, epochs=8)
    fit(net(rate=0.2), data, epochs=3, out=tmp_path, layout=layout("halo4"))
    resumed = fit(net(rate=0.2), data, epochs=8, out=tmp_path, layout=layout("grid2x1"))
    assert_close(resumed.history.loss.to_numpy(), whole.history.loss.to_numpy(), 1e-4)
    before = contents(tmp_path)
    again = fit(net(rate=0.2), data, epochs=8, out=tmp_path)
    assert again.result == resumed.result and contents(tmp_path) == before
    assert np.array_equal(again.model.first.kernel[...], resumed.model.first.kernel[...])


class Doubled(Net):
    def __call__(self, graph):
        return 2 * super().__call__(graph)


def other_code():
    model = net(rate=0.2)
    model.activation = jnp.cos
    return model


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: net(hidden=9), {}, r"another `model` \(first.bias was \[8\], and is now \[9\]\)"),
        (lambda: net(rate=0.3), {}, "dropout.rate was 0.2, and is now 0.3"),
        (other_code, {}, "activation was tanh, and is now cos"),
        (lambda: Doubled(nnx.Rngs(0), rate=0.2), {"epochs": 9}, "another `model` or `loss`"),
        (lambda: Net(nnx.Rngs(1), rate=0.2), {}, "another `model's start`"),
        (lambda: net(rate=0.2), {"optimizer": optax.sgd(0.1), "epochs": 9}, "another `optimizer`"),
        (
            lambda: net(rate=0.2),
            {"optimizer": optax.chain(optax.add_decayed_weights(5e-4), optax.adam(lambda _: 0.02))},
            "mean update",
        ),
        (lambda: net(rate=0.2), {"monitor": "macro_f1"}, r"`monitor` accuracy \(now macro_f1\)"),
        (lambda: net(rate=0.2), {"epochs": 2}, "has done 5 epochs, more than `epochs` 2"),
        (lambda: Net, {"seeds": 2}, "`seeds` 1"),
    ],
)
def test_another_run_in_an_old_folder_is_refused_and_loses_nothing(
    data, stored, model, options, message
):
    before = contents(stored[1])
    with pytest.raises(InputError, match=message) as caught:
        fit(model(), data, out=stored[1], metrics=["accuracy", "macro_f1"], **options)
    assert "--" not in str(caught.value) and contents(stored[1]) == before


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ({"out_width": 8}, {}, r"`model` returns the shape \[60, 8\].* need \[60, 3\]"),
        ({"pooled": True}, {}, r"`model` returns the shape \[1, 3\]"),
        ({}, {"loss": lambda model, batch: model(batch.graph)}, r"`loss` must return a scalar"),
        ({}, {"loss": lambda model, batch: None}, "gave NoneType"),
        ({}, {"monitor": "f1"}, "`monitor` is 'f1', which names no metric; take 'accuracy' or"),
        ({}, {"metrics": ["rmse"]}, "rmse does not suit"),
        ({}, {"metrics": {"each": lambda outputs, *_: outputs}}, "must return one number"),
        ({}, {"class_weights": [1, 2]}, "for each of the 3 classes"),
        ({}, {"metrics": [lambda *_: 1, lambda *_: 2]}, "have one name"),
        ({}, {"loss": lambda model, batch: (0.0, {"accuracy": 1})}, "as a metric is named"),
        ({}, {"seeds": 2}, "give `model` as a function"),
        ({}, {"patience": 0}, "patience must be at least 1"),
    ],
)
def test_wrong_arguments_are_named_before_a_folder_is_made(data, tmp_path, model, options, message):
    with pytest.raises(InputError, match=message) as caught:
        fit(net(**model), data, out=tmp_path / "run", **options)
    assert "--" not in str(caught.value) and not (tmp_path / "run").exists()


def test_an_own_loss_gives_its_values_and_an_own_metric_chooses_the_epoch(data):
    def loss(model, batch):
        size = jnp.square(model.first.kernel[...]).sum()
        logs = jax.nn.log_softmax(model(batch.graph))
        wrong = -jnp.take_along_axis(logs, batch.labels[:, None], 1)[:, 0]
        return jnp.mean(wrong, where=batch.mask) + size / 100, {"size": size}

    def doubt_error(outputs, labels, mask):
        return -softmax(outputs[mask], 1).max(1).mean() if len(outputs) else 0

    run = fit(model := net(), data, loss=loss, metrics={"doubt_error": doubt_error}, epochs=12)
    history, val = run.history, data.splits["val"]
    assert history["size"][0] == pytest.approx(np.square(model.first.kernel[...]).sum())
    assert run.metric == "doubt_error" and run.val_score == history.val_score.min()
    logits = dense_logits(run.model, data.graph)
    assert run.val_score == pytest.approx(doubt_error(logits, None, val), 1e-4)
    best = history.iloc[run.best_epoch - 1]
    expected = -log_softmax(logits, 1)[val, data.labels[val]].mean() + best.val_size / 100
    assert best.val_loss == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize(
    "optimizer", [optax.lbfgs(), optax.adafactor(0.05), optax.MultiSteps(optax.adam(0.1), 2)]
)
def test_optimisers_with_extra_arguments_or_odd_states_learn_and_resume(data, tmp_path, optimizer):
    fit(net(), data, optimizer=optimizer, out=tmp_path, epochs=3)
    losses = fit(net(), data, optimizer=optimizer, out=tmp_path, epochs=12).history.loss
    assert len(losses) == 12 and losses.iloc[-1] < 0.9 * losses[0]


def test_balanced_weights_give_the_mean_of_the_classes_losses(data):
    train = (np.arange(60) < 30) & ((data.labels == 0) | (np.arange(60) < 6))
    uneven = replace(data, splits={**data.splits, "train": train})
    each = -log_softmax(dense_logits(net(), data.graph), 1)[np.arange(60), data.labels]
    expected = np.mean([each[train & (data.labels == one)].mean() for one in range(3)])
    assert expected != pytest.approx(each[train].mean(), 0.01)
    run = fit(net(), uneven, class_weights="balanced", epochs=1)
    assert run.history.loss[0] == pytest.approx(expected, 1e-5)


def test_patience_stops_for_good_unless_it_is_raised(data, tmp_path):
    options = {"optimizer": optax.adam(0.2), "monitor": "loss", "epochs": 300, "out": tmp_path}
    run = fit(net(), data, patience=4, **options)
    assert len(run.history) == run.best_epoch + 4 == run.history.val_loss.idxmin() + 5 < 300
    losses = -log_softmax(dense_logits(run.model, data.graph), 1)[np.arange(60), data.labels]
    assert run.test_score == pytest.approx(losses[data.splits["test"]].mean(), 1e-4)
    assert fit(net(), data, patience=4, **options).result == run.result
    longer = fit(net(), data, patience=7, **options)
    assert len(longer.history) == longer.best_epoch + 7
    with pytest.raises(InputError, match="`patience` needs a validation split"):
        fit(net(), replace(data, splits={**data.splits, "val": data.labels < 0}), patience=3)


def test_seeds_give_the_mean_and_deviation_of_their_own_runs(data, tmp_path, capsys):
    run = fit(Net, data, seed=4, seeds=3, out=tmp_path, progress=True)
    scores = [one.test_score for one in run.runs]
    assert scores[1] == fit(Net(nnx.Rngs(5)), data).test_score and len(set(scores)) > 1
    assert [run.test_score, run.test_deviation] == pytest.approx(
        [np.mean(scores), np.std(scores, ddof=1)]
    )
    assert run.model is max(run.runs, key=lambda one: one.val_score).model
    assert json.loads((tmp_path / "seed-5" / "result.json").read_bytes())["test_score"] == scores[1]
    assert json.loads((tmp_path / "result.json").read_bytes())["seed_test_scores"] == scores
    said = capsys.readouterr().err
    assert "seed 5 (2 of 3): running" in said and f"test {scores[1]:.4g}" in said
    assert "\r" not in said and len(said) < 1000
    with pytest.raises(InputError, match=r"`seed` 4 \(now 7\)"):
        fit(Net, data, seed=7, seeds=3, out=tmp_path)
    assert fit(Net, data, seed=4, seeds=4, out=tmp_path).result["seed_test_scores"][:3] == scores


class Counter(jgraph.Hook):
    def __init__(self, stop_at=None):
        self.stop_at, self.total, self.steps = stop_at, np.zeros(1), 0

    def on_step(self, batch, values):
        self.total, self.steps = self.total + values["loss"], self.steps + 1

    def on_epoch(self, row):
        row["total"] = float(self.total[0])
        return row["epoch"] == self.stop_at

    def snapshot(self):
        return {"total": self.total, "steps": self.steps}

    def resume(self, epoch, snapshot):
        self.total, self.steps = snapshot["total"], snapshot["steps"]

    def on_result(self, result):
        result["steps"] = self.steps


def test_a_hook_adds_columns_stops_the_run_and_resumes(data, tmp_path):
    for _ in range(2):
        stopped = fit(net(), data, hooks=[Counter(stop_at=2)], out=tmp_path / "a", eval_every=4)
        assert (len(stopped.history), stopped.best_epoch) == (2, 2)
    fit(net(), data, hooks=[Counter()], out=tmp_path, epochs=2)
    run = fit(net(), data, hooks=[Counter()], out=tmp_path)
    assert run.result["steps"] == 5
    assert_close(run.history.total.to_numpy(), run.history.loss.cumsum().to_numpy())


def test_lossy_halos_send_less_and_are_refused_on_other_layouts(data):
    exact, lossy = (
        fit(net(), data, layout=layout("halo2"), hooks=hooks).history
        for hooks in ([], [jgraph.LossyHalos(exchange="bf16", pipeline=True)])
    )
    assert list(lossy.bytes) == list(exact.bytes / 2) and set(lossy.bits) == {16}
    with pytest.raises(InputError, match="needs the Halo layout"):
        fit(net(), data, hooks=[jgraph.LossyHalos(exchange="int8")])


def test_an_own_loader_needs_only_its_epochs(data):
    class Halves(Loader):
        def epoch(self, epoch):
            graph = jgraph.shard(self.dataset.graph, self.layout)
            for rows in np.arange(60) < 10, np.arange(60) >= 10:
                yield Batch(graph, *graph.put((self.dataset.labels, rows)))

    run = fit(net(), Halves(data), optimizer=optax.sgd(0.0), epochs=1, layout=layout("halo2"))
    expected = -log_softmax(dense_logits(net(), data.graph), 1)[np.arange(60), data.labels].mean()
    assert run.history.loss[0] == pytest.approx(expected, 1e-5) and run.val_score is None


def test_a_set_of_graphs_gives_one_curve_and_is_predicted_in_any_form(molecules, tmp_path):
    def model():
        return net(in_width=molecules.width, out_width=2, pooled=True)

    def sensitivity(outputs, labels, mask):
        return (outputs.argmax(1) == 1)[mask & (labels == 1)].mean()

    options = {"metrics": {"auc": "roc_auc", "recall": sensitivity}, "optimizer": optax.adam(0.05)}
    run = fit(model(), GraphLoader(molecules, batch_size=5), out=tmp_path / "run", **options)
    sharded = fit(model(), GraphLoader(molecules, 5), layout=layout("batch2"), **options)
    assert_close(sharded.history.loss.to_numpy(), run.history.loss.to_numpy(), 1e-4)
    assert run.scores["test"]["recall"] == run.per_class["test"]["1"]["recall"]
    graphs = jraph.unbatch_np(jax.tree.map(np.copy, molecules.graph))  # It shifts ids in place.
    expected = np.array([softmax(dense_logits(run.model, one).mean(0))[1] for one in graphs])

    def chances(data):
        return jgraph.predict(tmp_path / "run", data, model=model(), devices=1).p_1.to_numpy()

    assert_close(chances(molecules), expected)
    assert_close(chances(jraph.batch_np(graphs[3:6])), expected[3:6])
    assert_close(chances(graphs[1]), expected[1:2])
    one = graphs[1]
    ends = np.stack([one.senders, one.receivers])
    np.savez(tmp_path / "one.npz", x=one.nodes, edge_index=ends, ptr=[0, len(one.nodes)])
    assert_close(chances(tmp_path / "one.npz"), expected[1:2])


def test_a_transformer_is_given_its_tokens_and_paths(data, molecules):
    sizes = {"layers": 1, "heads": 2, "rngs": nnx.Rngs(0)}
    for dataset, own in (data, {}), (molecules, {"attention": "full", "path_bias": "distance"}):
        widths = dataset.width, 4, dataset.classes
        run = fit(jgraph.models.Graphormer(*widths, level=dataset.level, **sizes, **own), dataset)
        graph = jgraph.shard(run.model.prepare(dataset.graph))
        logits = nnx.jit(type(run.model).__call__)(run.model, graph)
        logits = logits if own else graph.get(logits)[1:]
        assert_close(jgraph.predict(run, devices=1).iloc[:, 2:].to_numpy(), softmax(logits, 1))


def test_a_folder_predicts_with_a_model_that_is_built_alike(data, stored, tmp_path, capsys):
    run, out = stored
    table = jgraph.predict(out, data, model=Net(nnx.Rngs(7), rate=0.2), devices=2)
    assert list(table.id) == data.ids
    assert_close(table.iloc[:, 2:].to_numpy(), softmax(dense_logits(run.model, data.graph), 1))
    for same in data.graph, save_npz(tmp_path / "again.npz"):
        found = jgraph.predict(out, same, model=net(rate=0.2), devices=1)
        assert list(found.prediction) == list(table.prediction)
    with pytest.raises(InputError, match=r"`model` is not built as .*first.bias was \[8\]"):
        jgraph.predict(out, data, model=net(hidden=4))
    with pytest.raises(InputError, match="give `data`"):
        jgraph.predict(out, model=net(rate=0.2))
    with pytest.raises(InputError, match="takes 6 real features"):
        jgraph.predict(run, data.graph._replace(nodes=data.graph.nodes[:, :2]))
    assert main(["predict", "--run", str(out)]) == 2
    assert "model=" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: {"labels": data.labels[:, None]}, r"not int32 of \[60, 1\]"),
        (lambda data: {"labels": data.labels / 2}, r"not float64 of \[60\]"),
        (lambda data: {"labels": data.labels - 1}, "train has 10 nodes without a label"),
        (lambda data: {"level": "graphs"}, "60 `labels`, but 1 graphs"),
        (lambda data: {"splits": {"train": data.splits["train"]}}, "are train, val and test"),
        (lambda data: {"splits": {**data.splits, "val": data.labels}}, "val must be a boolean"),
    ],
)
def test_a_data_set_that_was_built_wrongly_is_refused(data, change, message):
    with pytest.raises(InputError, match=message):
        fit(net(), replace(data, **change(data)))


def test_a_hook_that_could_not_be_saved_is_met_in_the_first_epoch(data, tmp_path):
    class Nested(Counter):
        def snapshot(self):
            return {"average": {"w": self.total}}

    with pytest.raises(InputError, match="'average' in a hook's snapshot must be an array"):
        fit(net(), data, hooks=[hook := Nested()], out=tmp_path)
    assert hook.steps == 1


def test_predictions_are_what_the_run_scored_whatever_the_model_and_loader(data, tmp_path):
    class Negated(FullBatchLoader):
        def forward(self, model, batch):
            outputs = model(batch.graph.replace(nodes=-batch.graph.nodes))
            return outputs - outputs.mean(0)  # On several devices this would count the padding.

    run = fit(net(), Negated(data), out=tmp_path)
    logits = dense_logits(run.model, data.graph._replace(nodes=-data.graph.nodes))
    assert_close(jgraph.predict(run).iloc[:, 2:].to_numpy(), softmax(logits - logits.mean(0), 1))
    with pytest.raises(InputError, match=r"Negated\.forward, which a folder does not hold"):
        jgraph.predict(tmp_path, data, model=net())

    def loss(model, batch):
        return jnp.square(model(batch.graph)).mean()

    wide = fit(net(out_width=5), data, loss=loss, metrics={})
    assert_close(
        jgraph.predict(wide).loc[:, "e_0":].to_numpy(), dense_logits(wide.model, data.graph)
    )
    with pytest.raises(InputError, match="`top` is for a run of links"):
        jgraph.predict(wide, top=3)


SCRIPT = """
import argparse, sys
import jax, jgraph
from tests.test_fit import fit, net

parser = argparse.ArgumentParser()
for name in "data", "out", "epochs", "--coordinator", "--processes", "--process-id":
    parser.add_argument(name)
given = parser.parse_args()
jax.config.update("jax_num_cpu_devices", 2)
if given.coordinator:
    how = given.coordinator, int(given.processes), int(given.process_id)
    where = {"cluster_detection_method": "deactivate", "coordinator_bind_address": how[0]}
    jax.distributed.initialize(*how, **where)
layout = jgraph.sharding.Halo(jax.sharding.Mesh(jax.devices(), ("nodes",)))
data = jgraph.load(given.data)
run = fit(net(rate=0.2), data, layout=layout, out=given.out, epochs=int(given.epochs))
print(run.test_score, jgraph.predict(run, layout=layout).p_0.round(3).iloc[0])
"""


@pytest.mark.slow
def test_a_script_stops_on_sigterm_and_goes_on_in_two_processes(tmp_path):
    path, out = save_npz(tmp_path / "g.npz"), tmp_path / "run"
    command = [sys.executable, "-c", SCRIPT, str(path), str(out), str(10**9)]
    process = subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True)
    log = out / "metrics.csv"
    while process.poll() is None and not (log.exists() and log.read_text().count("\n") > 2):
        time.sleep(0.01)
    process.send_signal(signal.SIGTERM)
    ((status, _, said),) = endings([process], 120)
    done = len(pd.read_csv(log))
    assert status == 143 and f"saved after epoch {done}." in said and "Traceback" not in said

    ended = endings(start_processes(2, "-c", SCRIPT, path, out, done + 3), 300)
    assert [status for status, *_ in ended] == [0, 0], ended
    whole = fit(net(rate=0.2), jgraph.load(path), epochs=done + 3)
    assert_close(pd.read_csv(log).loss.to_numpy(), whole.history.loss.to_numpy(), 1e-3)
    assert ended[0][1].splitlines()[-1] == ended[1][1].splitlines()[-1]
    assert float(ended[0][1].split()[-2]) == whole.test_score
