"""What released programs and stored files rely on. Add to tests/promised/, and never change it."""

import json
import re
import shutil

import pandas as pd
import pytest

import jgraph
from docs import make_reference
from jgraph.__main__ import main
from tests.support import ROOT, assert_close

PROMISED = ROOT / "tests" / "promised"
FORMAT_1_COMMANDS = json.loads((PROMISED / "format-1" / "commands.json").read_bytes())
FLAGS = json.loads((PROMISED / "flags.json").read_bytes())


def test_public_names_keep_their_arguments_and_defaults():
    promised = json.loads((PROMISED / "names.json").read_bytes())
    now = {name: make_reference.parameters(found) for name, found in make_reference.public()}
    assert set(now) == set(promised), "a new public name is promised too: add it to names.json"
    for name, before in promised.items():
        without_defaults = {one.partition("=")[0] for one in now[name]}  # One may gain a default.
        assert set(before) <= set(now[name]) | without_defaults, name
        if name.endswith("Result"):  # It is read and not made, so it may gain fields anywhere.
            continue
        positional = before[: before.index("*")] if "*" in before else before
        assert now[name][: len(positional)] == positional, name
        assert all("=" in one or "*" in one for one in set(now[name]) - set(before)), name


def test_a_graph_keeps_its_attributes():
    graph = jgraph.shard(jgraph.load("synthetic:nodes=50").graph)
    names = "nodes edges globals node_ids edge_ids graph_ids graph_mask in_degree out_degree"
    assert {*names.split(), "loop_count", "num_nodes", "num_edges", "_replace"} <= set(dir(graph))


@pytest.mark.parametrize("placement", ["", "--layout grid --devices 3"])
@pytest.mark.filterwarnings("ignore:each process reads all")
def test_format_1_folders_predict_and_resume(tmp_path, placement):
    run, parts = shutil.copytree(PROMISED / "run-1", tmp_path / "run"), PROMISED / "partition-1"
    if not placement:
        assert_close(
            jgraph.predict(run, parts).to_numpy(),
            pd.read_csv(run / "predictions.csv").to_numpy(),
            1e-4,
        )
    train = f"nodes --data {parts} --hidden 4 --norm batch --epochs 6 --out {run} {placement}"
    assert main(train.split()) == 0
    expected = pd.read_csv(PROMISED / "run-1-continued.csv")
    assert_close(pd.read_csv(run / "metrics.csv").loss.to_numpy(), expected.loss.to_numpy(), 1e-4)


@pytest.mark.parametrize("name", FORMAT_1_COMMANDS)
def test_a_format_1_run_of_each_task_predicts_and_resumes(tmp_path, monkeypatch, capsys, name):
    monkeypatch.chdir(shutil.copytree(PROMISED / "format-1", tmp_path / "stored"))
    settings = {"top": 2} if name == "links" else {}
    settings |= {} if name == "nodes-on-grid" else {"devices": 1}
    found, expected = jgraph.predict(name, **settings), pd.read_csv(f"{name}/predictions.csv")
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-4)

    def train(length):
        capsys.readouterr()
        assert main(f"{FORMAT_1_COMMANDS[name]} {length} --out {name}".split()) == 0
        return json.loads(capsys.readouterr().out)

    stored = json.loads((tmp_path / "stored" / name / "result.json").read_bytes())
    assert stored.items() <= train(2).items()
    assert train(4)["epochs"] == 4
    columns = ["epoch", "loss", "val_score", "val_loss"]
    found, expected = pd.read_csv(f"{name}/metrics.csv"), pd.read_csv(f"{name}-continued.csv")
    assert set(expected) <= set(found)
    found, expected = found[columns], expected[columns]
    pd.testing.assert_frame_equal(found[:3], expected[:3], rtol=1e-4)
    # The quantiser's noise follows the rows' last bits, which differ between kinds of CPU.
    pd.testing.assert_frame_equal(found, expected, rtol=2e-3 if "pipelined" in name else 1e-4)


@pytest.mark.parametrize("task", FLAGS)
def test_every_released_flag_is_in_the_help(task, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([task, "--help"])
    assert set(FLAGS[task].split()) <= set(re.findall(r"--[\w-]+", capsys.readouterr().out))
