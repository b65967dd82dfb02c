"""Lossy halos between two processes, over a link that is slowed on purpose."""

from dataclasses import replace
from typing import Any

import pandas as pd
import tyro

from benchmarks.link import Link, run
from jgraph.tasks import nodes

_VARIANTS: dict[str, dict[str, Any]] = {
    "fp32": {},
    "fp32, pipelined": {"pipeline": True},
    "int1": {"exchange": "int1"},
    "int1, pipelined": {"exchange": "int1", "pipeline": True},
}
_LONGEST_SECONDS = 10
"""A variant runs fewer epochs if they would spend longer than this on the link."""


def measure(link: Link, exchanging: float, epochs: int, devices: int, data: str) -> str:
    exact = nodes.checked(
        nodes.Config(
            data=data, layers=3, hidden=256, layout="halo", devices=devices, progress=False
        )
    )
    source = nodes.load(exact)
    trainers = {
        name: nodes.make_job(source, replace(exact, **flags)).trainer()
        for name, flags in _VARIANTS.items()
    }
    carried = {name: link.epoch(one, 1).carried for name, one in trainers.items()}  # It compiles.
    unslowed = link.epoch(trainers["fp32"], epochs).seconds

    wanted = unslowed * exchanging / (1 - exchanging)
    link.limit(bits := 8 * carried["fp32"] / wanted)
    found = {}
    for name, trainer in trainers.items():
        fitting = int(_LONGEST_SECONDS / (8 * carried[name] / bits))
        count = min(max(fitting, 1), epochs)
        seconds, sent, counted = link.epoch(trainer, count)
        found[name] = count, seconds, sent / 1e6, counted / 1e6

    table = pd.DataFrame(found, ["epochs", "seconds", "MB sent", "MB on the link"]).T
    table["speed-up"] = table.seconds["fp32"] / table.seconds
    return (
        f"{source}\nUnslowed, an epoch takes {unslowed:.3f} s. At {bits / 1e6:.0f} Mbit/s, fp32 "
        f"spends {1 - unslowed / table.seconds['fp32']:.1%} of its time exchanging.\n"
        + table.astype({"epochs": int}).to_string(float_format="{:,.3f}".format)
    )


def main(
    exchanging: float = 0.5,
    epochs: int = 20,
    devices: int = 2,
    data: str = "synthetic:nodes=50000,edges=660000,features=128,classes=40",
) -> None:
    """Time a 3 × 256 GCN on Halo. Needs root on Linux.

    Args:
        exchanging: the link is slowed so that fp32 should spend this share of an epoch on it.
        epochs: the most that a variant's mean is taken over.
        devices: those of both processes together.
        data: the graph, as for python -m jgraph nodes.
    """
    run("benchmarks.slow_link", exchanging=exchanging, epochs=epochs, devices=devices, data=data)


if __name__ == "__main__":
    tyro.cli(main)
