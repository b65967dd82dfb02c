"""FedDCT's comparison: central training, FedAvg and FedDCT, under each split of the data."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import pandas as pd
import tyro
from matplotlib.figure import Figure
from tqdm.auto import tqdm

from experiments.report import CURVES, new_folder, train_aside, write_report
from jgraph import InputError
from jgraph.cli import exit_status
from jgraph.config import fields
from jgraph.config.fields import option
from jgraph.data.datasets.synthetic import graph_set
from jgraph.federated.shares import Sharing
from jgraph.tasks import federated
from jgraph.tasks.federated.config import Partitioner
from jgraph.tasks.federated.trainer import FederatedTrainer

Method = Literal["central", "fedavg", "feddct"]
_PRESETS = {"images": "cifar10-small", "graphs": "nci1", "nodes": "cora"}
_SYNTHETIC = {"layers": 2, "hidden": 32, "rounds": 15, "batch_size": 16}


@dataclass(frozen=True)
class Config:
    """Train centrally, by FedAvg and by FedDCT, for the same passes over the data."""

    data: str | None = None
    """As for python -m jgraph federated; by default a synthetic set of small graphs."""
    preset: str | None = None
    """The preset that gives the other settings; by default cifar10-small, nci1 or cora."""
    rounds: int | None = None
    """By default the preset's."""
    clients: int = 4
    split_factor: int = option(4, minimum=2)
    """FedDCT's."""
    methods: tuple[Method, ...] = get_args(Method)
    """central is one client that holds everything."""
    splits: tuple[Literal[Sharing, Partitioner], ...] | None = None
    """By default the first three, or for one graph's nodes the last two."""
    seeds: int = option(1, minimum=1)
    """How many runs each row is the mean of."""
    devices: int = 1
    out: Path | None = None
    """The folder for the table, the curves and the plot; by default a new one under results/."""


def variants(config: Config, level: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
    setting, kinds = ("partitioner", Partitioner) if level == "nodes" else ("client_split", Sharing)
    if unfit := set(config.splits or ()) - set(get_args(kinds)):
        raise InputError(f"--splits {unfit.pop()} does not suit {level}")
    for method in config.methods:
        if method == "central":
            yield method, "none", {"clients": 1, "split_factor": 1}
            continue
        factor = config.split_factor if method == "feddct" else 1
        for split in config.splits or get_args(kinds):
            yield method, split, {"clients": config.clients, "split_factor": factor, setting: split}


def run(config: Config) -> pd.DataFrame:
    fields.check_values(config)
    if not config.methods:
        raise InputError("--methods needs at least one value")
    base = federated.Config(data=config.data or "", devices=config.devices)
    source = graph_set() if config.data is None else federated.load(base)
    given: dict[str, Any] = {"data": source.name, "devices": config.devices}
    given |= _SYNTHETIC if config.data is None and config.preset is None else {}
    given |= {} if config.rounds is None else {"rounds": config.rounds}
    preset = config.preset or _PRESETS.get(source.level, "cora")
    runs = [
        (method, split, federated.deal(source, federated.preset(preset, **given, **own, seed=seed)))
        for method, split, own in variants(config, source.level)
        for seed in range(config.seeds)
    ]
    folder, rows, curves = new_folder(config.out, "federated"), [], []
    for method, split, examples in tqdm(runs):
        names = {"method": method, "split": split}
        result, history = train_aside(FederatedTrainer(examples), examples.config.rounds, 1)
        curves += [names | {"round": row["epoch"], "val": row["val_score"]} for row in history]
        scores = {"val": result["val_score"], "test": result["test_score"]}
        costs = {name: result[name] for name in ("client_memory_bytes", "client_traffic_bytes")}
        rows.append(names | scores | costs)
    table = pd.DataFrame(rows).groupby(["method", "split"], sort=False).mean().reset_index()
    means = pd.DataFrame(curves).groupby(["method", "split", "round"], sort=False).mean()
    means.to_csv(folder / CURVES)
    title = f"{source.name}, {config.clients} clients, preset {preset}, {config.seeds} seed(s)"
    write_report(folder, title, table, _plot(means.reset_index()))
    return table


def _plot(curves: pd.DataFrame) -> Figure:
    splits = [split for split in curves.split.unique() if split != "none"] or ["none"]
    figure = Figure(figsize=(1 + 3.7 * len(splits), 3.8), layout="constrained")
    panels = figure.subplots(1, len(splits), sharey=True, squeeze=False)[0]
    for axes, split in zip(panels, splits, strict=True):
        for method, own in curves[curves.split.isin([split, "none"])].groupby("method"):
            axes.plot(own["round"], own.val, ".-", label=method)
        axes.set(title=split, xlabel="round")
    panels[0].set(ylabel="validation top-1")
    panels[0].legend()
    return figure


@exit_status
def main(arguments: Sequence[str]) -> int:
    run(tyro.cli(Config, args=arguments, prog="python -m experiments.federated"))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
