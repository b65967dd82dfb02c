"""Real processes on loopback."""

import json
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest

from jgraph.__main__ import main
from jgraph.tasks import nodes
from jgraph.training.checkpoints import Checkpoints
from tests.support import assert_close, endings, save_graphs, save_npz, start_processes

pytestmark = pytest.mark.slow
_OF_ONE_GRAPH = ["halo", "grid --replication 2", "sequence"]
_PRETRAIN = "pretrain --data {nodes} --layers 1 --epochs 3 --no-few-shot --probe-epochs 2"
_LINKS = "links --data {nodes} --epochs 2 --hits-at 2"
TASKS = {
    "nodes": ("nodes --data {nodes} --epochs 4", _OF_ONE_GRAPH),
    "links": (f"{_LINKS} --model gcn --layers 1", ["halo", "sequence"]),
    "ncn": (f"{_LINKS} --batch-size 99", ["grid --replication 2"]),
    "sampled": (f"{_LINKS} --batch-size 99 --fanout 2", ["halo"]),
    "triples": ("links --data {triples} --type-column 2 --epochs 2 --negatives 1", ["halo"]),
    "graphs": (
        "graphs --data {graphs} --model gcn --layers 1 --epochs 3 --batch-size 32",
        ["batch", *_OF_ONE_GRAPH],
    ),
    "pretrain": (f"{_PRETRAIN} --sampling whole", _OF_ONE_GRAPH),
    "egos": (f"{_PRETRAIN} --sampling ego --ego-size 4 --batch-size 64", ["batch"]),
    "federated": (
        "federated --data {graphs} --clients 4 --split-factor 2 --rounds 3 --slow-start 0"
        " --layers 2 --batch-size 4",
        ["auto"],
    ),
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    rows = [f"{node},{step},{(node + step) % 50}\n" for node in range(50) for step in (1, 2)]
    (triples := folder / "triples.csv").write_text("".join(rows))
    graphs = save_graphs(folder / "graphs.npz")
    return {"nodes": save_npz(folder / "nodes.npz"), "graphs": graphs, "triples": triples}


def in_two_processes(commands):
    started = start_processes(2, "-m", "tests.in_processes", json.dumps(commands), "--devices", 4)
    first, second = endings(started, 500)
    assert (first[0], second[0]) == (0, 0), first[2] + second[2]
    assert "{" not in second[1]


def curve(out):
    return pd.read_csv(out / "metrics.csv")[["epoch", "loss"]].to_numpy()


@pytest.mark.parametrize(
    "names", ["nodes links ncn sampled triples graphs", "pretrain egos federated"]
)
def test_two_processes_give_the_curve_of_one(names, data, tmp_path):
    runs = {}
    for name in names.split():
        command = (
            TASKS[name][0].format(**data) + " --no-progress" + " --hidden 8" * (name != "graphs")
        )
        assert main(f"{command} --devices 1 --out {tmp_path / name}".split()) == 0
        for layout in TASKS[name][1]:
            out = tmp_path / f"{name}-{layout.split()[0]}"
            runs[f"{command} --layout {layout} --out {out}"] = out, tmp_path / name
    in_two_processes(list(runs))
    for out, alone in runs.values():
        assert_close(curve(out), curve(alone), 2e-4)
        results = [json.loads((one / "result.json").read_text()) for one in (out, alone)]
        assert results[0]["devices"] == 4
        assert results[0]["test_score"] == pytest.approx(results[1]["test_score"], abs=0.01)


def test_processes_resume_a_lossy_run_on_a_partition_exactly_and_predict(data, tmp_path):
    parts, broken, whole = (tmp_path / name for name in ("parts", "broken", "whole"))
    assert main(f"partition --data {data['nodes']} --devices 4 --out {parts}".split()) == 0
    # Not int4, whose noise is drawn anew if a sum across processes differs in its last bit.
    train = f"nodes --data {parts} --hidden 8 --exchange bf16 --pipeline --no-progress"
    for out, epochs in (whole, 6), (broken, 2):
        assert main(f"{train} --epochs {epochs} --out {out}".split()) == 0
    predict = f"predict --run {broken} --out {tmp_path / 'early.csv'}"  # First, it starts JAX.
    in_two_processes([predict, f"{train} --epochs 6 --out {broken}", f"predict --run {broken}"])
    assert_close(curve(broken), curve(whole), 1e-4)
    assert main(f"predict --run {whole} --data {data['nodes']} --devices 1".split()) == 0
    assert_close(
        *(pd.read_csv(out / "predictions.csv").to_numpy() for out in (broken, whole)), 1e-3
    )


def test_a_run_with_plain_settings_resumes_when_only_the_first_has_its_folder(data, tmp_path):
    out = tmp_path / "0"
    nodes.run(nodes.Config(data=str(data["nodes"]), epochs=1, devices=1, out=out, progress=False))
    command = f"-m jgraph nodes --data {data['nodes']} --epochs 2 --layout halo --devices 2"
    started = start_processes(2, *command.split(), own=lambda id: ("--out", tmp_path / str(id)))
    first, second = endings(started, 200)
    assert (first[0], second[0]) == (0, 0), first[2]
    assert len(curve(out)) == 2


def test_differing_settings_end_both_with_the_cause(data, tmp_path):
    command = "-m", "jgraph", "nodes", "--data", data["nodes"], "--out", tmp_path
    for status, _, errors in endings(start_processes(2, *command, own=lambda i: ("--seed", i)), 60):
        assert status == 2
        assert "differ in --seed: process 0 has 0, and process 1 has 1" in errors


def test_a_signal_saves_and_a_killed_worker_ends_the_other(data, tmp_path, monkeypatch):
    monkeypatch.setenv("JGRAPH_CACHE", str(cache := tmp_path / "cache"))
    command = f"nodes --data {data['nodes']} --layout halo --hidden 8 --no-progress --out".split()
    metrics = tmp_path / "run" / "metrics.csv"

    def ended_by(number, rows):
        started = start_processes(2, "-m", "jgraph", *command, metrics.parent, "--epochs", 10**6)
        deadline = time.monotonic() + 300
        while not metrics.exists() or metrics.read_text().count("\n") < rows:
            assert started[0].poll() is None and time.monotonic() < deadline, endings(started, 30)
            time.sleep(0.05)
        started[1].send_signal(number)
        return endings(started, 30)

    first, second = ended_by(signal.SIGTERM, 3)
    saved = len(curve(metrics.parent))
    assert (first[0], second[0]) == (143, 143)
    assert f"SIGTERM: saved after epoch {saved}." in first[2]
    assert not list(cache.glob("compiled/*-cache"))  # In JAX 0.12, those would hang the next run.
    status, _, errors = ended_by(signal.SIGKILL, saved + 3)[0]
    assert status != 0
    assert "was killed" in errors or "unhealthy" in errors
    epochs = ["--epochs", str(len(curve(metrics.parent)) + 1), "--devices", "3"]
    for out in metrics.parent, tmp_path / "unbroken":
        assert main([*command, str(out), *epochs]) == 0
    assert_close(curve(metrics.parent), curve(tmp_path / "unbroken"), 1e-3)


def test_a_signal_during_the_last_save_is_not_lost(data, tmp_path, monkeypatch):
    save = Checkpoints.save

    def interrupted(*arguments, **named):
        signal.raise_signal(signal.SIGTERM)
        save(*arguments, **named)

    command = f"nodes --data {data['nodes']} --hidden 8 --devices 1 --epochs 1 --out {tmp_path}"
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save", interrupted)
        assert main(command.split()) == 143
    assert not (tmp_path / "result.json").exists()
    assert main(command.split()) == 0
    assert len(curve(tmp_path)) == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--processes 2", "need --coordinator and --process-id too"),
        ("--processes 2 --process-id 0 --coordinator 127.0.0.1", "must be HOST:PORT"),
        ("--processes 2 --process-id 2 --coordinator 127.0.0.1:1", "counts from 0"),
    ],
)
def test_flags_that_cannot_join_are_refused(flags, cause, capsys):
    assert main(["nodes", "--data", "synthetic", *flags.split()]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="threads are counted in /proc")
def test_each_device_may_block_two_threads_in_gloo():
    """With one for each, Grid's stages on 16 devices sometimes waited for ever."""
    program = (
        "import pathlib\n"
        "from jgraph.distributed import coordination, devices\n"
        "coordination.count = lambda: 2\n"
        "devices.make_cpu_devices(100)\n"
        "devices.jax.devices()\n"
        "names = pathlib.Path('/proc/self/task').glob('*/comm')\n"
        "print(sum('Eigen' in name.read_text() for name in names))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert int(done.stdout) >= 200
