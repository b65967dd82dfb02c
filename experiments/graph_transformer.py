"""TorchGT's comparison: each kind of attention on each device count, by score, time and memory."""

import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import tyro
from matplotlib.figure import Figure
from tqdm.auto import tqdm

from experiments.report import new_folder, train_aside, write_report
from jgraph import Dataset, InputError
from jgraph.cli import exit_status
from jgraph.config import fields
from jgraph.config.fields import option
from jgraph.data import community_graph
from jgraph.distributed.devices import take_devices
from jgraph.tasks import nodes

Kind = Literal["sparse", "reformed", "hybrid", "flash", "full"]
_PROBED_LENGTHS = {"linear": (16_384, 32_768), "quadratic": (1024, 2048, 3072)}


@dataclass(frozen=True)
class Config:
    """Train one graph transformer on one whole graph, on the Sequence layout."""

    data: str = "synthetic:nodes=1000,classes=2"
    """The graph, as for python -m jgraph nodes."""
    model: Literal["graphormer", "gt"] = "graphormer"
    layers: int = 2
    hidden: int = 64
    heads: int = 8
    epochs: int = 30
    lr: float = 0.003
    attention: tuple[Kind, ...] = ("sparse", "reformed", "hybrid", "flash", "full")
    """reformed is sparse attention with --reform densest."""
    devices: tuple[int, ...] = (1, 4)
    """The device counts."""
    memory: float = option(24.0, minimum=0.001)
    """The GB of one device, for which the longest sequence is estimated."""
    out: Path | None = None
    """The folder for the table and the plot; by default a new one under results/."""

    def settings(self, kind: Kind, devices: int) -> nodes.Config:
        shared = ("data", "model", "layers", "hidden", "heads", "epochs", "lr")
        chosen: dict[str, Any] = {name: getattr(self, name) for name in shared}
        chosen |= {"reform": "densest"} if kind == "reformed" else {"attention": kind}
        return nodes.checked(
            nodes.Config(**chosen, dropout=0.1, layout="sequence", devices=devices, progress=False)
        )


def measure(source: Dataset, settings: nodes.Config) -> dict[str, Any]:
    trainer = nodes.make_job(source, settings).trainer()
    result, rows = train_aside(trainer, settings.epochs, 5)
    return {
        "metric": result["metric"],
        "val": result["val_score"],
        "test": result["test_score"],
        "step ms": 1e3 * statistics.mean(row["seconds"] or 0 for row in rows[len(rows) > 1 :]),
        "MB a device": trainer.step.peak_bytes() / 1e6,
    }


def longest_sequence(source: Dataset, settings: nodes.Config, limit: float) -> int:
    """Where the curve through XLA's figures for a few lengths reaches `limit` bytes.

    Those steps are compiled and not run, on synthetic graphs of the same width and mean degree.
    """
    is_quadratic = settings.attention in ("full", "hybrid")
    lengths, held = _PROBED_LENGTHS["quadratic" if is_quadratic else "linear"], []
    settings = replace(settings, attention="full" if is_quadratic else settings.attention)
    for length in lengths:
        edges = int(min(source.graph.n_edge.sum() / len(source.labels), length / 4) * length)
        sizes = {"features": max(source.width, 1), "classes": max(source.classes, 2)}
        graph = community_graph(length, edges, **sizes)
        trainer = nodes.make_job(graph, replace(settings, remat=True)).trainer()
        trainer.step.compiled(next(trainer.batches(1)))
        held.append(trainer.step.peak_bytes())
    curve = np.polynomial.Polynomial.fit(lengths, np.subtract(held, limit), len(lengths) - 1)
    return int(float(f"{max(curve.roots().real.max(), 0):.2g}"))


def run(config: Config) -> pd.DataFrame:
    fields.check_values(config)
    if not (config.attention and config.devices):
        raise InputError("--attention and --devices each need at least one value")
    take_devices(max(config.devices))
    runs = {pair: config.settings(*pair) for pair in product(config.attention, config.devices)}
    source = nodes.load(next(iter(runs.values())))
    for settings in runs.values():
        nodes.make_job(source, settings)  # Wrong settings are refused before a folder is made.
    folder = new_folder(config.out, "graph_transformer")
    rows = [
        {"attention": kind, "devices": devices}
        | measure(source, settings)
        | {"longest": longest_sequence(source, settings, config.memory * 1e9)}
        for (kind, devices), settings in tqdm(runs.items())
    ]
    table = pd.DataFrame(rows).astype({"val": float, "test": float})
    title = (
        f"{source}\n{config.model}, {config.layers} × {config.hidden}, {config.epochs} epochs. "
        f"longest: the tokens estimated to fit {config.memory:g} GB a device, with --remat True"
    )
    write_report(folder, title, table, _plot(table))
    return table


def _plot(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(13, 3.8), layout="constrained")
    labels = {"test": f"test {table.metric[0]}", "longest": "longest sequence"}
    columns = "test", "step ms", "MB a device", "longest"
    for axes, column in zip(figure.subplots(1, 4), columns, strict=True):
        for kind, rows in table.groupby("attention", sort=False):
            axes.plot(rows.devices, rows[column], "o-", label=kind)
        axes.set(xlabel="devices", xticks=table.devices.unique(), ylabel=labels.get(column, column))
        axes.set_yscale("linear" if column == "test" else "log")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


@exit_status
def main(arguments: Sequence[str]) -> int:
    run(tyro.cli(Config, args=arguments, prog="python -m experiments.graph_transformer"))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
