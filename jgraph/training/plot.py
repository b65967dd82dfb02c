"""The picture of a run's curves."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from jgraph.training.objective import Row


def plot_curves(rows: Sequence[Row], metric: str, path: Path | BinaryIO) -> None:
    # A bare Figure needs no display and leaves a notebook's pyplot state alone.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.5))
    # An automatic layout would draw everything twice.
    figure.subplots_adjust(left=0.1, right=0.98, bottom=0.14, top=0.93, wspace=0.27)
    panels = [
        ("loss", {"loss": "training step", "val_loss": "validation"}),
        (metric, {"train_score": "training", "val_score": "validation"}),
    ]
    for axes, (title, curves) in zip(figure.subplots(1, 2), panels, strict=True):
        for column, label in curves.items():
            points = [(row["epoch"], row[column]) for row in rows if row.get(column) is not None]
            if points:
                axes.plot(*zip(*points, strict=True), "o" if len(points) == 1 else "-", label=label)
                axes.legend()
        axes.set_xlabel("epoch")
        axes.set_ylabel(title, parse_math=False)
    figure.savefig(path, dpi=110)
