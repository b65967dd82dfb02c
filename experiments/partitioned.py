"""Sylvie's comparison: each exchange with and without pipelining, by score, bytes and time."""

import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
import tyro
from matplotlib.figure import Figure
from tqdm.auto import tqdm

from experiments import phases
from experiments.report import CURVES, new_folder, train_aside, write_report
from jgraph import Dataset, InputError
from jgraph.cli import exit_status
from jgraph.config import fields
from jgraph.config.fields import option
from jgraph.config.model import ModelName
from jgraph.sharding.lossy.views import Exchange
from jgraph.sharding.partition import partitioners
from jgraph.tasks import nodes

_UNTIMED_EPOCHS = 5
_CURVES = ["epoch", "loss", "seconds", "val_score", "test_score", "bits", "pipelined"]


@dataclass(frozen=True)
class Config:
    """Train one model on Halo under each exchange, synchronously and pipelined."""

    data: str = "synthetic:nodes=2500,edges=8000,classes=5"
    """The graph, as for python -m jgraph nodes."""
    preset: str = "sylvie"
    """The preset of python -m jgraph nodes that gives the other settings."""
    model: ModelName | None = None
    """By default the preset's, as are --hidden, --layers and --epochs."""
    hidden: int | None = None
    layers: int | None = None
    epochs: int | None = None
    devices: int = option(4, minimum=2)
    """The number of parts."""
    partitioner: partitioners.Method = "metis"
    """random cuts most edges, so that most rows are lossy."""
    exchange: tuple[Exchange, ...] = ("fp32", "int1", "adaptive")
    """The exchanges to compare."""
    pipeline: tuple[bool, ...] = (False, True)
    """Each exchange runs in each of these ways. For adaptive, that is only how it starts."""
    seeds: int = option(1, minimum=1)
    """How many runs each row is the mean of."""
    out: Path | None = None
    """The folder for the table, the curves and the plot; by default a new one under results/."""


def measure(source: Dataset, settings: nodes.Config) -> tuple[dict[str, Any], pd.DataFrame]:
    """One run's row of the table, and its curves."""
    trainer = nodes.make_job(source, settings).trainer()
    result, rows = train_aside(trainer, settings.epochs, settings.eval_every)
    curves = pd.DataFrame(rows)
    seconds = statistics.mean(curves.seconds[min(_UNTIMED_EPOCHS, len(rows) - 1) :])
    # The last epoch's mode is profiled, and its shares are applied to the mean epoch.
    text = trainer.step.compiled(next(trainer.batches(1)))[0].as_text() or ""
    profile = phases.phase_seconds(lambda: trainer.step(next(trainer.batches(1))), text, 10)
    row = {
        "metric": result["metric"],
        "val": result["val_score"],
        "test": result["test_score"],
        "sent MB": curves.bytes.mean() / 1e6,
        "peak MB": trainer.step.peak_bytes() / 1e6,
        "epoch ms": 1e3 * seconds,
    }
    scale = 1e3 * seconds / sum(profile.values())
    return row | {f"{phase} ms": scale * part for phase, part in profile.items()}, curves[_CURVES]


def run(config: Config) -> pd.DataFrame:
    fields.check_values(config)
    for name in "exchange", "pipeline":
        if not getattr(config, name):
            raise InputError(f"--{name} needs at least one value")
    chosen = {name: getattr(config, name) for name in ("model", "hidden", "layers", "epochs")}
    given = {name: value for name, value in chosen.items() if value is not None}
    where = {
        "layout": "halo",
        "devices": config.devices,
        "partitioner": config.partitioner,
        "progress": False,
    }
    base = nodes.checked(nodes.preset(config.preset, data=config.data, **where, **given))
    source = nodes.load(base)
    nodes.make_job(source, base)  # Wrong settings are refused before a folder is made.
    folder = new_folder(config.out, "partitioned")

    rows, curves = [], []
    runs = product(config.exchange, config.pipeline, range(config.seeds))
    for exchange, pipeline, seed in tqdm(list(runs)):
        which: dict[str, Any] = {"exchange": exchange, "pipeline": pipeline, "seed": seed}
        row, curve = measure(source, replace(base, **which))
        rows.append(which | row)
        curves.append(curve.assign(**which))
    pd.concat(curves).to_csv(folder / CURVES, index=False)
    by_variant = pd.DataFrame(rows).drop(columns="seed").astype({"val": float, "test": float})
    groups = by_variant.groupby(["exchange", "pipeline", "metric"], sort=False)
    table = groups.mean().reset_index()
    if config.seeds > 1:
        table.insert(5, "test sd", groups.test.std().to_numpy())
        table.insert(4, "val sd", groups.val.std().to_numpy())
    title = (
        f"{source}\n{base.model}, width {base.hidden}, preset {config.preset}, {base.epochs} "
        f"epochs, {config.devices} {config.partitioner} parts, {config.seeds} seed(s)"
    )
    write_report(folder, title, table, _plot(table))
    return table


def _plot(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(12, 1.8 + 0.35 * len(table)), layout="constrained")
    score, sent, times = figure.subplots(1, 3, sharey=True)
    names = table.exchange + table.pipeline.map({False: "", True: ", pipelined"})
    score.errorbar(table.test, names, xerr=table.get("test sd"), fmt="o")
    score.set(xlabel=f"test {table.metric[0]}")
    score.locator_params("x", nbins=4)
    score.invert_yaxis()
    sent.bar_label(sent.barh(names, table["sent MB"]), fmt="%.3g", padding=2)
    sent.set(xlabel="MB sent in an epoch")
    sent.margins(x=0.15)
    left = 0
    for phase in reversed(phases.WAITS + phases.WORK):
        times.barh(names, table[f"{phase} ms"], left=left, label=phase)
        left += table[f"{phase} ms"]
    times.set(xlabel="milliseconds an epoch")
    times.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


@exit_status
def main(arguments: Sequence[str]) -> int:
    run(tyro.cli(Config, args=arguments, prog="python -m experiments.partitioned"))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
