"""What a one-bit exchange costs in one process, where it can save no time: a step beside fp32's."""

import statistics
from dataclasses import replace

import pandas as pd
import tyro

from jgraph.tasks import nodes
from jgraph.training.objective import Row
from jgraph.training.trainer import LoaderTrainer


def main(data: tuple[str, ...], devices: int = 4, hidden: int = 256, steps: int = 100) -> None:
    """Time a 3-layer GCN on Halo. The variants take turns, step by step, so all share any noise.

    Args:
        data: the graphs, as for python -m jgraph nodes.
        devices: the number of parts.
        hidden: the width of the hidden layers.
        steps: how many steps the median is taken over.
    """
    rows = []
    for name in data:
        exact = nodes.checked(
            nodes.Config(
                data=name, layers=3, hidden=hidden, layout="halo", devices=devices, progress=False
            )
        )
        variants = {
            "fp32": exact,
            "int1": replace(exact, exchange="int1"),
            "int1, pipelined": replace(exact, exchange="int1", pipeline=True),
        }
        source = nodes.load(exact)
        trainers = [nodes.make_job(source, config).trainer() for config in variants.values()]
        epochs = [[_epoch(one, epoch) for one in trainers] for epoch in range(1, steps + 3)][2:]
        times = [
            statistics.median(row["seconds"] or 0 for row in one)
            for one in zip(*epochs, strict=True)
        ]
        for variant, seconds, row in zip(variants, times, epochs[-1], strict=True):
            rows.append((source.name, variant, 1e3 * seconds, seconds / times[0], row["bytes"]))
    columns = ["data", "exchange", "step ms", "step / fp32's", "bytes sent"]
    print(pd.DataFrame(rows, columns=columns).to_string(index=False, float_format="{:.3f}".format))


def _epoch(trainer: LoaderTrainer, epoch: int) -> Row:
    row = trainer.train(epoch)
    for hook in trainer.hooks:
        hook.on_epoch(row)
    return row


if __name__ == "__main__":
    tyro.cli(main)
