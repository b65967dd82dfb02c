"""Lossy halos between two processes, over a link that is slowed on purpose."""

from dataclasses import replace

import pandas as pd
import tyro

from benchmarks.link import Link, run
from jgraph.sharding.lossy.views import Exchange
from jgraph.tasks import nodes
from jgraph.training.trainer import LoaderTrainer

_LONGEST_SECONDS = 20
"""A variant runs fewer epochs if they would spend longer than this on the link."""


def measure(
    link: Link,
    exchanging: float,
    exchange: Exchange,
    epochs: int,
    repeats: int,
    devices: int,
    data: str,
) -> str:
    exact = nodes.checked(
        nodes.Config(
            data=data, layers=3, hidden=256, layout="halo", devices=devices, progress=False
        )
    )
    variants = {
        "fp32": exact,
        exchange: replace(exact, exchange=exchange),
        f"{exchange}, pipelined": replace(exact, exchange=exchange, pipeline=True),
    }
    source = nodes.load(exact)
    trainers = {name: nodes.make_job(source, one).trainer() for name, one in variants.items()}
    carried = {name: link.epoch(one, 1).carried for name, one in trainers.items()}  # It compiles.
    tables = [_compare(link, trainers, carried, exchanging, epochs) for _ in range(repeats)]
    return "\n\n".join([str(source), *tables])


def _compare(
    link: Link,
    trainers: dict[str, LoaderTrainer],
    carried: dict[str, float],
    exchanging: float,
    epochs: int,
) -> str:
    unslowed = link.epoch(trainers["fp32"], epochs).seconds
    bits = 8 * carried["fp32"] / (unslowed * exchanging / (1 - exchanging))
    found = {}
    with link.slowed(bits):
        for name, trainer in trainers.items():
            fitting = int(_LONGEST_SECONDS / (8 * carried[name] / bits))
            count = min(max(fitting, 1), epochs)
            seconds, sent, counted = link.epoch(trainer, count)
            found[name] = count, seconds, sent / 1e6, counted / 1e6

    table = pd.DataFrame(found, ["epochs", "seconds", "MB sent", "MB on the link"]).T
    table["speed-up"] = table.seconds["fp32"] / table.seconds
    return (
        f"Unslowed, an epoch takes {unslowed:.3f} s. At {bits / 1e6:.0f} Mbit/s, fp32 "
        f"spends {1 - unslowed / table.seconds['fp32']:.1%} of its time exchanging.\n"
        + table.astype({"epochs": int}).to_string(float_format="{:,.3f}".format)
    )


def main(
    exchanging: float = 0.5,
    exchange: Exchange = "fp32",
    epochs: int = 20,
    repeats: int = 1,
    devices: int = 2,
    data: str = "synthetic:nodes=25000,edges=330000,features=128,classes=40",
) -> None:
    """Time a 3 × 256 GCN on Halo. Needs root on Linux.

    Args:
        exchanging: the link is slowed so that fp32 should spend this share of an epoch on it.
        exchange: it runs without and with pipelining, beside fp32.
        epochs: the most that a variant's mean is taken over.
        repeats: how often the link is set and all are timed.
        devices: those of both processes together.
        data: the graph, as for python -m jgraph nodes.
    """
    timing = {"exchanging": exchanging, "epochs": epochs, "repeats": repeats}
    run("benchmarks.slow_link", exchange=exchange, devices=devices, data=data, **timing)


if __name__ == "__main__":
    tyro.cli(main)
