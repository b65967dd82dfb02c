"""Input that would end in a wrong model is refused, mended or warned of."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest

import jgraph
from jgraph import InputError
from jgraph.errors import TrainingWarning
from jgraph.tasks import federated, graphs, links, nodes
from tests.support import normal, save_graphs, save_npz

SMALL = {"hidden": 4, "epochs": 3, "progress": False, "devices": 1}
KINDS = np.arange(300) % 3


def table(seed=0):
    """300 nodes of three kinds, of which the last 60 are tested on."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": [f"n{i}" for i in range(300)],
            "mass": (600 + 20 * KINDS + 30 * rng.standard_normal(300)).round(2),
            "shape": rng.choice(["round", "flat", "long"], 300),
            "label": np.array(["blue", "green", "red"])[KINDS],
            "split": np.repeat(["train", "val", "test"], [180, 60, 60]),
        }
    )


def saved(folder, rows):
    folder.mkdir(exist_ok=True)
    rows.to_csv(folder / "nodes.csv", index=False)
    ids = rows.id.to_numpy()
    pd.DataFrame({"source": ids[:-3], "target": ids[3:]}).to_csv(folder / "edges.csv", index=False)
    return folder


def train(data, out, **settings):
    return nodes.run(nodes.Config(data=data, out=out, **SMALL | settings))


def said(function, *arguments, **settings):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TrainingWarning)
        result = function(*arguments, **settings)
    return result, " ".join(str(one.message) for one in caught)


@pytest.mark.parametrize("task", [nodes, links, federated], ids=lambda task: task.__name__)
def test_data_that_differs_only_in_scale_or_names_is_other_data(tmp_path, task):
    settings = {"out": tmp_path / "run", "hidden": 4, "progress": False, "devices": 1}
    settings |= {"rounds": 1, "clients": 2, "slow_start": 0} if task is federated else {"epochs": 1}
    settings |= {"hits_at": 2} if task is links else {}
    config = task.Config(data=saved(tmp_path / "tables", rows := table()), **settings)
    first, digest = task.run(config), jgraph.load(config.data).digest()
    changes = [
        {"mass": 1024 * rows.mass},
        {"shape": rows["shape"] + "s"},
        {"label": rows.label + "ish"},
    ]
    for change in changes:
        assert jgraph.load(saved(tmp_path / "tables", rows.assign(**change))).digest() == digest
        with pytest.raises(InputError, match=r"other data \(.*, whose .* differ\)"):
            task.run(config)
    saved(tmp_path / "tables", rows)
    assert task.run(config) == first


@pytest.mark.parametrize("seed", range(3))
def test_changing_only_test_rows_never_changes_an_inductive_runs_losses(tmp_path, seed):
    rng, clean = np.random.default_rng(seed), table(seed)
    changed, rows = clean.copy(), 240 + rng.choice(60, 5, replace=False)
    changed.loc[rows, "mass"] = [99_999_999, np.nan, *rng.normal(0, 1e4, 3)]
    changed.loc[rows, "shape"] = rng.choice(["new", "flat", None], 5)
    settings = [{}, {"standardize": True}, {"inductive": False, "seq_len": 90}][seed]
    curves = []
    for name, one in ("clean", clean), ("changed", changed):
        out = tmp_path / f"run-{name}"
        result = train(saved(tmp_path / name, one), out, **{"inductive": True} | settings)
        curves.append(pd.read_csv(out / "metrics.csv")[["loss", "val_loss", "val_score"]])
    assert curves[0].equals(curves[1])
    if "seq_len" not in settings:
        found = jgraph.predict(out, devices=1).set_index("id").prediction[changed.id[240:]]
        assert (found.to_numpy() == changed.label[240:]).mean() == pytest.approx(result.test_score)


def test_held_out_graphs_do_not_decide_which_columns_are_scaled(tmp_path):
    x = (normal(0, 104, 2) > 0).astype(np.float32)
    masks = {
        f"{name}_mask": np.arange(24) // 8 == i for i, name in enumerate(["train", "val", "test"])
    }

    def trained_rows(x):
        config = graphs.Config(data=save_graphs(tmp_path / "g.npz", x=x, **masks), out=tmp_path)
        return graphs.prepare(graphs.load(config), config).graph.nodes[:30]

    assert np.array_equal(trained_rows(np.vstack([x[:-1], [[7, 7]]]).astype("f")), trained_rows(x))


def test_data_without_validation_rows_gets_some_or_is_refused(tmp_path):
    result, words = said(train, save_npz(tmp_path / "g.npz", val_mask=None), tmp_path / "run")
    assert result.val_score is not None and "6 of its 30 training nodes are held out" in words
    assert [one["support"] for one in result.per_class["val"].values()] == [2, 2, 2]
    masks = dict.fromkeys(["train_mask", "val_mask", "test_mask"])
    with pytest.raises(InputError, match=r"no two training labels are alike.*--target values"):
        train(save_npz(tmp_path / "h.npz", y=np.arange(60), **masks), tmp_path / "none")


def test_a_run_of_the_first_release_goes_on_with_its_own_reading_of_the_data(tmp_path):
    """That release drew no validation rows, and took no edge attribute for a weight."""
    plain, out = save_npz(tmp_path / "plain.npz", val_mask=None), tmp_path / "run"
    out.mkdir()
    record = {"format": 1, "task": "nodes", "data_digest": jgraph.load(plain).digest()}
    stored = record | {"kernels": "native", "settings": {"hidden": 4}}
    (out / "settings.json").write_text(json.dumps(stored))
    data = save_npz(tmp_path / "g.npz", val_mask=None, edge_attr=np.linspace(1, 9, 300))
    assert train(data, out, epochs=2).val_score is None
    assert train(data, out, epochs=3).val_score is None
    assert jgraph.predict(out, devices=1).equals(jgraph.predict(out, plain, devices=1))


@pytest.mark.parametrize("kind", ["category", "number", "value"])
def test_a_column_that_gives_the_labels_away_is_named(tmp_path, kind):
    rows = table()
    if kind == "value":
        rows = rows.assign(label=normal(0, 300))
    _, words = said(train, saved(tmp_path / "clean", rows), tmp_path / "run", epochs=1)
    assert "alone predicts" not in words
    leak = {"category": ["b", "c", "a"], "number": [7.5, 1.5, 3.5]}.get(kind)
    rows["copy"] = 3 - 2 * rows.label if leak is None else np.array(leak)[KINDS]
    _, words = said(train, saved(tmp_path / "leaky", rows), tmp_path / "other", epochs=1)
    assert "the column copy alone predicts the validation labels perfectly" in words


def test_the_baseline_stands_beside_the_score_and_a_model_under_it_is_named(tmp_path):
    y = (np.arange(60) % 5 == 0).astype(int)
    data = save_npz(tmp_path / "g.npz", x=np.ones((60, 1)), y=y, edge_index=np.zeros((2, 0), int))
    result, words = said(train, data, tmp_path / "run", metric="accuracy")
    assert result.baseline == {"val_score": pytest.approx(0.8), "test_score": pytest.approx(0.8)}
    assert "no better than always answering" in words
    values = normal(1, 60).astype(float)
    result, _ = said(train, save_npz(tmp_path / "h.npz", y=values), tmp_path / "values")
    expected = np.sqrt(np.mean(np.square(values[45:] - values[:30].mean())))
    assert result.baseline["test_score"] == pytest.approx(expected, 1e-5)


def test_a_run_that_was_cut_short_says_so(tmp_path):
    data, settings = save_npz(tmp_path / "g.npz"), {"hidden": 16, "dropout": 0.0, "lr": 0.05}
    result, words = said(train, data, tmp_path / "run", **settings)
    assert result.best_epoch == 3 and "the loss was still falling fast" in words
    assert said(train, data, tmp_path / "run", **settings, epochs=150)[1] == ""
