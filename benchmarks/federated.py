"""A federated round, beside a sequential PyTorch loop over the same clients and batches."""

import itertools
import math
from pathlib import Path
from typing import Any

import pandas as pd
import tyro

from benchmarks.cases import Prepared
from benchmarks.processes import Allocator, measure_by_turns
from jgraph.tasks import federated
from jgraph.tasks.federated.trainer import FederatedTrainer

CASES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "gin": ("nci1", "tu/NCI1.zip", {"clients": 20, "layers": 4, "hidden": 64, "batch_size": 32}),
    "cifar": ("cifar10-small", "cifar10", {"clients": 20, "flip": False}),
}
"""A preset, its data and its changes. GIN has three graph layers, as it counts its input too."""
_MOST_ROUNDS = 200


def main(
    data: Path,
    cases: tuple[str, ...] = tuple(CASES),
    devices: int = 2,
    rounds: int = 5,
    allocator: Allocator = "tuned",
) -> None:
    """Print the median seconds of a round, batching included. Each figure has its own process.

    Args:
        data: a folder with tu/NCI1.zip and cifar10.
        cases: which of gin and cifar to run.
        devices: jgraph's devices. PyTorch has its usual threads.
        rounds: at least so many are timed, after two that are not.
        allocator: glibc's settings, the same for both.
    """
    rows = []
    for case in cases:
        found = seconds(data, case, ("torch", "scan", "vmap"), devices, rounds, allocator)
        rows += [(case, way, own, found["torch"] / own) for way, own in found.items()]
    print(pd.DataFrame(rows, columns=["case", "way", "seconds", "speed-up"]).round(3).to_string())


def seconds(
    data: Path, case: str, ways: tuple[str, ...], devices: int, rounds: int, allocator: Allocator
) -> dict[str, float]:
    workers = {way: ("federated", case, data, way, devices) for way in ways}
    found = measure_by_turns(workers, rounds, allocator)
    return {way: figures["seconds"] for way, figures in found.items()}


def prepare(case: str, data: Path, way: str, devices: str) -> Prepared:
    preset, path, changes = CASES[case]
    changes = changes | ({} if way == "torch" else {"devices": int(devices), "loop": way})
    config = federated.preset(preset, data=str(data / path), rounds=_MOST_ROUNDS, **changes)
    examples = federated.deal(federated.load(config), config)
    train: Any
    if way == "torch":
        from benchmarks.federated_with_torch import Sequential

        train = Sequential(examples).train
    else:
        train = FederatedTrainer(examples).train
    rounds = itertools.cycle(range(1, _MOST_ROUNDS + 1))
    return lambda: (train(next(rounds)) or {}).get("loss", math.nan), dict


if __name__ == "__main__":
    tyro.cli(main)
