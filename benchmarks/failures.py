"""Kill a run of two processes at random moments, fill its disk, and compare the curves."""

import random
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import tyro

from benchmarks import hosts
from jgraph.training.run_folder import StoredRun

_TRAIN = shlex.split(
    "-m jgraph nodes --data synthetic:nodes=500 --layout halo --exchange int8 --pipeline"
    " --model gcn --checkpoint-every 5 --no-progress"
)
_TIMINGS = ["seconds", "waiting"]


def main(kills: int = 20, seed: int = 0) -> None:
    """It mounts a small tmpfs, so it needs root on Linux, or `unshare -rm`.

    Args:
        kills: how often one of the processes gets SIGKILL. Every other time is during a save.
        seed: seeds the moments and the victims.
    """
    with tempfile.TemporaryDirectory() as name:
        (disk := Path(name) / "disk").mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], check=True)
        try:
            _break_and_compare(disk, kills, random.Random(seed))
        finally:
            subprocess.run(["umount", disk], check=True)


def _break_and_compare(disk: Path, kills: int, rng: random.Random) -> None:
    run, unbroken = StoredRun(disk / "run"), StoredRun(disk.parent / "unbroken")
    log, waits, in_saves = disk.parent / "log", [], 0

    def start(out: StoredRun, epochs: int) -> list[subprocess.Popen[bytes]]:
        return hosts.start(2, [*_TRAIN, "--epochs", epochs, "--out", out.path], log)

    def training() -> list[subprocess.Popen[bytes]]:
        """Processes that have made a checkpoint of their own."""
        before, started = run.saved_epochs(), start(run, 10**6)
        while run.saved_epochs() == before:
            if started[0].poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.01)
        return started

    def is_saving() -> bool:
        return any(run.checkpoints.glob("*tmp*"))

    for turn in range(kills):
        started = training()
        time.sleep(rng.uniform(0, 0.5))
        while turn % 2 and not is_saving():
            time.sleep(0.001)
        saved, in_saves, killed_at = run.saved_epochs(), in_saves + is_saving(), time.monotonic()
        rng.choice(started).kill()
        statuses = [process.wait(60) for process in started]
        waits.append(time.monotonic() - killed_at)
        assert all(statuses), "a survivor reported success"
        assert run.saved_epochs() >= saved, "a finished checkpoint was lost"
    print(f"{kills} kills, {in_saves} during a save; survivors took up to {max(waits):.1f} s")

    started, saved = training(), run.saved_epochs()
    flags = "--devices", "2", "--epochs", str(10**6), "--out", run.path
    rival = subprocess.run([sys.executable, *_TRAIN, *flags], capture_output=True, timeout=60)
    print("a second run on the same --out:", rival.stderr.decode().strip())
    with (disk / "filler").open("wb", buffering=0) as filler:
        while started[0].poll() is None:
            if free := shutil.disk_usage(disk).free:
                subprocess.run(
                    ["head", "-c", str(free), "/dev/zero"], stdout=filler, stderr=subprocess.DEVNULL
                )
            time.sleep(0.005)
    print(
        "a full disk:", [process.wait(30) for process in started], log.read_text().splitlines()[-1]
    )
    (disk / "filler").unlink()
    assert run.saved_epochs() >= saved, "a finished checkpoint was lost"

    epochs = run.saved_epochs() + 10
    for out in run, unbroken:
        hosts.finish(start(out, epochs), log)
    found, expected = (pd.read_csv(out.metrics).drop(columns=_TIMINGS) for out in (run, unbroken))
    pd.testing.assert_frame_equal(found, expected, check_exact=True)
    print(f"all {epochs} rows of metrics.csv equal the unbroken run's")


if __name__ == "__main__":
    tyro.cli(main)
