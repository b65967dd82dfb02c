"""What a command does with no preset."""

import json

import numpy as np
import pandas as pd
import pytest

import jgraph
from jgraph import InputError
from jgraph.__main__ import main
from jgraph.data import transforms
from jgraph.tasks import nodes, plan, pretrain
from tests.support import assert_close, normal, save_npz

WORDS = (normal(0, 60, 90) > 1.5).astype(np.float32)


def train(command, out):
    assert main([*command.split(), "--no-progress", "--out", str(out)]) == 0
    return pd.read_csv(out / "metrics.csv").loss.to_numpy()


def test_rescaled_rows_have_the_stated_length(tmp_path):
    dataset = jgraph.load(save_npz(tmp_path / "graph.npz", x=np.full((60, 4), 300.0)))
    assert_close(transforms.rescaled(dataset).graph.nodes, np.full((60, 4), 2.0))
    zeros = transforms.with_features(dataset, np.zeros((60, 4), np.float32))
    assert not transforms.rescaled(zeros).graph.nodes.any()


def test_an_inductive_run_takes_its_scale_from_the_training_nodes(tmp_path):
    dataset = jgraph.load(save_npz(tmp_path / "graph.npz"))
    is_trained = dataset.splits["train"]
    rows = np.where(is_trained[:, None], 10, 70) * np.ones(4, np.float32)
    config = nodes.Config(data="x", rescale=True, inductive=True, out=tmp_path / "run")
    prepared = nodes.prepare(transforms.with_features(dataset, rows.astype(np.float32)), config)
    assert_close(prepared.graph.nodes, rows / 5)


@pytest.mark.parametrize(
    "task", ["nodes", "links --hits-at 5", "pretrain --rescale --no-probe --no-few-shot"]
)
def test_the_unit_of_the_features_changes_nothing(tmp_path, task):
    paths = [save_npz(tmp_path / f"{scale}.npz", x=scale * WORDS) for scale in (1, 100)]
    flags = "--hidden 8 --epochs 3 --devices 1"
    curves = [train(f"{task} --data {path} {flags}", path.with_suffix("")) for path in paths]
    assert_close(*curves, 1e-4)


def test_a_partition_folder_and_new_data_are_scaled_as_in_training(tmp_path):
    data, parts = save_npz(tmp_path / "graph.npz", x=50 * WORDS), tmp_path / "parts"
    assert main(f"partition --data {data} --devices 2 --out {parts}".split()) == 0
    flags = "--hidden 8 --epochs 3"
    expected = train(f"nodes --data {data} {flags} --devices 1", tmp_path / "whole")
    assert_close(train(f"nodes --data {parts} {flags}", tmp_path / "cut"), expected, 1e-4)
    own = jgraph.predict(tmp_path / "whole", devices=1).to_numpy()
    assert_close(jgraph.predict(tmp_path / "cut").to_numpy(), own, 1e-4)
    larger = save_npz(tmp_path / "larger.npz", x=500 * WORDS)
    assert not np.allclose(jgraph.predict(tmp_path / "whole", larger, devices=1).to_numpy(), own)

    record = json.loads((parts / "partition.json").read_bytes())
    stored = record.pop("row_length")
    (parts / "partition.json").write_text(json.dumps(record))
    assert jgraph.data.io.parts.PartitionFolder(parts).row_length() == pytest.approx(stored)


def test_a_named_model_keeps_its_network_and_flags_override_the_recipe():
    recipe, named = (nodes.preset("default", data="x", **own) for own in ({}, {"model": "gcn"}))
    assert recipe.residual and recipe.rescale and named.rescale
    assert (named.residual, named.layers, named.hidden, named.norm) == (False, 2, 64, "none")
    precomputed = nodes.preset("default", data="x", use_pp=True)
    assert (precomputed.residual, precomputed.layers) == (False, 2)
    assert not nodes.preset("default", data="x", standardize=True).rescale
    assert plan.preset("default", data="x").layers == recipe.layers
    with pytest.raises(InputError, match="--residual cannot go with --use-pp"):
        nodes.checked(nodes.preset("default", data="x", use_pp=True, residual=True))


def test_bgrl_has_defaults_of_its_own_only_on_a_whole_graph():
    whole, egos = (
        pretrain.preset("default", data=data, objective="bgrl") for data in ("a", [*"ab"])
    )
    assert (whole.momentum, egos.momentum) == (0.9, 0.996)


def test_a_run_goes_on_with_the_defaults_that_it_began_with(tmp_path, capsys):
    data = str(save_npz(tmp_path / "graph.npz"))
    nodes.run(nodes.Config(data=data, epochs=1, devices=1, out=tmp_path / "plain", progress=False))
    train(f"nodes --data {data} --epochs 1 --devices 1", tmp_path / "recipe")
    for name in "plain", "recipe":
        assert nodes.preset("default", data=data, out=tmp_path / name).residual == (name != "plain")
    assert len(train(f"nodes --data {data} --epochs 2 --devices 1", tmp_path / "plain")) == 2
    assert main(f"nodes --data {data} --model gcn --out {tmp_path / 'recipe'}".split()) == 2
    assert "--residual True (now False)" in capsys.readouterr().err


def test_the_help_gives_the_defaults_that_a_command_takes(capsys):
    with pytest.raises(SystemExit):
        main(["nodes", "--help"])
    text = " ".join(capsys.readouterr().out.split())
    assert "Default: off; on without --model." in text
    assert "unit does not matter. Default: on." in text
    with pytest.raises(SystemExit):
        main(["federated", "--help"])
    text = " ".join(capsys.readouterr().out.split())
    assert "Default: sgd; adam for one graph, sets of graphs." in text
