import json
import os
import tomllib

import jax
import numpy as np
import pandas as pd
import pytest

from jgraph.__main__ import main
from jgraph.tasks import nodes
from tests.support import ROOT, python, save_graphs, save_npz

NO_SPLIT = dict.fromkeys(["train_mask", "val_mask", "test_mask"])


def test_the_main_job_on_cora(real_data, tmp_path):
    cora = real_data / "planetoid" / "ind.cora.x"
    flags = *"--model gcn --layout halo --devices 4 --epochs 40 --out".split(), tmp_path
    done = python("-m", "jgraph", "nodes", "--data", cora, *flags, JAX_PLATFORMS="cpu")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["kernels"], result["devices"]) == ("native", 4)
    assert result["test_score"] > 0.79


def refusal(capsys, *flags):
    assert main(["nodes", *map(str, flags)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edge_index": np.array([[0], [60]])}, "id 60, which is out of range"),
        ({"x": np.where(np.arange(60)[:, None] == 7, np.nan, 1)}, "NaN, first at node 7"),
        ({"train_mask": np.zeros(60, bool)}, "no training nodes"),
        ({"y": np.arange(60) % 2 * 2 - 1} | NO_SPLIT, "every labelled node of g has class 1"),
        ({"y": 1.7e9 + np.arange(60) / 7}, "float32 cannot tell the targets apart"),
    ],
)
def test_wrong_data_ends_with_one_message(tmp_path, capsys, changes, message):
    data = save_npz(tmp_path / "g.npz", **changes)
    assert message in refusal(capsys, "--data", data, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_missing_or_truncated_file_ends_with_one_message(tmp_path, capsys):
    data = tmp_path / "g.npz"
    assert "g.npz does not exist" in refusal(capsys, "--data", data)
    for odd in "~nobody-at-all/g.npz", "g" * 5000:
        assert "does not exist" in refusal(capsys, "--data", odd)
    data.write_bytes(save_npz(data).read_bytes()[:2000])
    assert "g.npz cannot be read; is it truncated" in refusal(capsys, "--data", data)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--layout grid --devices 4 --replication 3", "--replication 3 does not divide the 4"),
        ("--layout halo --devices 4 --replication 2", "--replication needs --layout grid"),
        ("--layout single --devices 4", "one device"),
        (f"--devices {jax.device_count() + 1}", "devices were asked for"),
        ("--model graphsage --sender-degree in", "--sender-degree needs --model gcn"),
        ("--layout grid --exchange int1", "--exchange needs --layout halo, not grid"),
        ("--devices 1 --pipeline", "--pipeline needs --layout halo, not single"),
        ("--pipeline --sample-rate 0.5", "--sample-rate 0.5 cannot go with --pipeline"),
        ("--sync-every 3", "--sync-every 3 needs --pipeline"),
        ("--heads 2", "--heads needs --model gat"),
        ("--model gat --heads 3", "3 heads do not divide the hidden width 64"),
        ("--model appnp --layers 3", "--layers needs --model"),
        ("--model gcn --dense-layers 2", "--dense-layers 2 fills all --layers 2"),
        ("--model gcn --layers 1 --hidden 9", "--hidden needs a hidden layer"),
        ("--inductive --node-inputs embeddings", "--inductive cannot go with"),
        ("--use-pp --node-inputs embeddings", "--use-pp cannot go with"),
        ("--model gat --no-input-dropout --dropout 0.9", "--dropout needs --input-dropout"),
        ("--layout halo --devices 1 --exchange int1", "more than one device"),
        ("--metric rmse", "--metric rmse does not suit"),
        ("--split-index 1", "no split 1"),
        ("--schedule cosine --warmup 200", "--schedule would never start"),
        ("--dropout 1", "--dropout must be at least 0 and below 1"),
        ("--epochs 0", "--epochs must be at least 1"),
        ("--lr nan", "--lr must be"),
        ("--split 0.9 0.2 0.2", "--split"),
    ],
)
def test_wrong_settings_end_with_one_message(tmp_path, capsys, flags, message):
    out = tmp_path / "run"
    assert message in refusal(capsys, "--data", "synthetic:nodes=50", "--out", out, *flags.split())
    assert not out.exists()


def test_a_flag_beats_a_preset_even_at_its_default_value(monkeypatch):
    seen = []
    monkeypatch.setattr(nodes, "run", lambda config: seen.append(config) or config)
    monkeypatch.setattr(json, "dumps", lambda *_, **__: "")
    main(
        [
            "nodes",
            "--data",
            "x",
            "--hidden=64",
            "--bias",
            "--weight_decay",
            "0.1",
            "--preset",
            "hetu",
        ]
    )
    (config,) = seen
    assert (config.hidden, config.bias, config.weight_decay) == (64, True, 0.1)
    assert (config.epochs, config.split) == (100, (0.6, 0.2, 0.2))


def test_a_small_run_leaves_the_callers_device_count_alone(tmp_path):
    code = """
import jax
from jgraph.distributed.devices import take_devices
jax.config.update("jax_num_cpu_devices", 4)
print(len(take_devices(2)), jax.device_count())
"""
    assert python("-c", code, JAX_PLATFORMS="cpu").stdout.split() == ["2", "4"]


def test_outputs_that_overflow_end_the_run_before_they_are_scored_or_saved(tmp_path, capsys):
    data, out = save_npz(tmp_path / "g.npz", y=np.arange(60) % 2), tmp_path / "run"
    assert main(f"nodes --data {data} --devices 1 --lr 1e30 --epochs 1 --out {out}".split()) == 1
    assert "not finite at epoch 1" in capsys.readouterr().err
    assert not (out / "result.json").exists()
    assert not any((out / "checkpoints").iterdir())


def test_help_starts_with_an_example_and_the_common_flags(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["nodes", "--help"])
    text = capsys.readouterr().out
    top = "\n".join(text.splitlines()[:40])
    assert "python -m jgraph nodes --data" in top and "--epochs N" in top and "--out PATH" in top
    assert text.index("\nLossy halos:") < text.index("  --exchange NAME")
    assert text.count("\n  --seed N") == 1


def test_only_a_command_that_needs_labels_advises_them(tmp_path, capsys):
    (edges := tmp_path / "edges.csv").write_text("source,target\na,b\nb,c\nc,d\n")
    assert "give --labels" in refusal(capsys, "--edges", edges, "--out", tmp_path / "run")
    assert main(f"partition --edges {edges} --devices 2 --out {tmp_path / 'parts'}".split()) == 0
    assert "--label" not in capsys.readouterr().err


def test_the_version(capsys):
    assert main(["--version"]) == 0
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert capsys.readouterr().out == f"jgraph {version}\n"


@pytest.mark.parametrize(
    ("task", "flags", "other"),
    [
        ("nodes", "--metrics macro_f1 roc_auc", "macro_f1"),
        ("links", "--metrics average_precision --negatives 3 --hits-at 2", "average_precision"),
        ("graphs", "--metrics accuracy --model gcn --layers 2 --folds 3", "accuracy"),
    ],
)
def test_seeds_patience_weights_and_metrics_as_flags(tmp_path, capsys, task, flags, other):
    data = (save_graphs if task == "graphs" else save_npz)(tmp_path / "data.npz")
    out = tmp_path / "run"
    command = f"{task} --data {data} --out {out} --devices 1 --hidden 4 --lr 0.3 {flags}"
    command += " --epochs 99 --patience 2 --seeds 2 --class-weights balanced"
    assert main(command.split()) == 0
    printed, said = capsys.readouterr()
    result = json.loads(printed)
    each = [json.loads((out / f"seed-{n}" / "result.json").read_bytes()) for n in (0, 1)]
    assert result == json.loads((out / "result.json").read_bytes())
    assert result["seed_test_scores"] == [one["test_score"] for one in each]
    scores = [one["scores"]["test"][other] for one in each]
    assert result["scores"]["test"][other] == pytest.approx(sum(scores) / 2)
    spread = abs(scores[0] - scores[1]) / 2**0.5
    assert result["deviations"]["test"][other] == pytest.approx(spread)
    assert result["epochs"] < 99 and bool(result["per_class"]) == (task != "links")
    assert "seed 1 (2 of 2): running" in said and "\r" not in said
    assert ("fold 2 (3 of 3): roc_auc: validation" in said) == (task == "graphs")
    assert main(command.split()) == 0
    assert json.loads(capsys.readouterr().out) == result


@pytest.mark.slow
def test_a_second_run_compiles_nothing_unless_the_cache_is_switched_off(tmp_path):
    data, cache = save_npz(tmp_path / "graph.npz"), tmp_path / "cache"

    def kept_after(out, **variables):
        flags = "--data", data, "--model", "gcn", "--epochs", 2, "--out", tmp_path / out
        variables |= {"JGRAPH_CACHE": str(cache), "XLA_FLAGS": os.environ["XLA_FLAGS"]}
        done = python("-m", "jgraph", "nodes", *flags, "--no-progress", **variables)
        assert done.returncode == 0, done.stderr
        return {path.name: path.stat().st_mtime_ns for path in cache.glob("compiled/*-cache")}

    assert not kept_after("off", JAX_ENABLE_COMPILATION_CACHE="false")
    first = kept_after("first")
    assert any(name.startswith("jit_update") for name in first)
    assert kept_after("second") == first
    for name in first:
        (cache / "compiled" / name).write_bytes(b"damaged")
    assert all((cache / "compiled" / name).stat().st_size > 99 for name in kept_after("damaged"))
    curves = [pd.read_csv(tmp_path / out / "metrics.csv").loss for out in ("off", "second")]
    assert curves[0].equals(curves[1])
