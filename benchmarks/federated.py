"""A federated round, beside a sequential PyTorch loop over the same clients and batches."""

import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import tyro

from jgraph.tasks import federated
from jgraph.tasks.federated.trainer import FederatedTrainer

CASES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "gin": ("nci1", "tu/NCI1.zip", {"clients": 20, "layers": 4, "hidden": 64, "batch_size": 32}),
    "cifar": ("cifar10-small", "cifar10", {"clients": 20, "flip": False}),
}
"""A preset, its data and its changes. GIN has three graph layers, as it counts its input too."""


def main(
    data: Path,
    cases: tuple[str, ...] = tuple(CASES),
    devices: int = 2,
    rounds: int = 5,
    only: Literal["torch", "scan", "vmap"] | None = None,
) -> None:
    """Print the median seconds of a round, batching included. Each figure has its own process.

    Args:
        data: a folder with tu/NCI1.zip and cifar10.
        cases: which of gin and cifar to run.
        devices: jgraph's devices. PyTorch has its usual threads.
        rounds: how many are timed, after one that is not.
        only: time this alone, in this process.
    """
    if only is not None:
        for case in cases:
            print(_seconds(data, case, devices, rounds, only))
        return
    rows: list[Any] = []
    for case in cases:
        for way in "torch", "scan", "vmap":
            flags = f"--cases {case} --devices {devices} --rounds {rounds} --only {way}".split()
            command = [sys.executable, "-m", "benchmarks.federated", "--data", str(data), *flags]
            seconds = float(subprocess.check_output(command))
            peer = seconds if way == "torch" else rows[-1][2] * rows[-1][3]
            rows.append((case, way, seconds, peer / seconds))
    print(pd.DataFrame(rows, columns=["case", "way", "seconds", "speed-up"]).round(3).to_string())


def _seconds(data: Path, case: str, devices: int, rounds: int, way: str) -> float:
    preset, path, changes = CASES[case]
    changes = changes | ({} if way == "torch" else {"devices": devices, "loop": way})
    config = federated.preset(preset, data=str(data / path), rounds=rounds + 1, **changes)
    examples = federated.deal(federated.load(config), config)
    train: Any
    if way == "torch":
        from benchmarks.federated_with_torch import Sequential

        train = Sequential(examples).train
    else:
        train = FederatedTrainer(examples).train
    times = []
    for epoch in range(1, rounds + 2):
        start = time.perf_counter()
        train(epoch)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


if __name__ == "__main__":
    tyro.cli(main)
