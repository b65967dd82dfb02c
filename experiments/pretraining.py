"""GraphAlign's comparison: raw features, one graph, plain joint and aligned joint training."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_args

import pandas as pd
import tyro
from matplotlib.figure import Figure
from tqdm.auto import tqdm

from experiments.report import new_folder, train_aside, write_report
from jgraph import InputError
from jgraph.cli import exit_status
from jgraph.config import fields
from jgraph.config.fields import option
from jgraph.config.parallel import make_layout
from jgraph.models.encoder import Encoder
from jgraph.tasks import pretrain
from jgraph.tasks.pretrain.config import make_embedder
from jgraph.tasks.pretrain.corpus import Aligned, align, load_corpus
from jgraph.tasks.pretrain.evaluation import check_evaluation, few_shot_scores, probe_scores
from jgraph.tasks.pretrain.model import ObjectiveName, view_changes

Method = Literal["raw", "untrained", "one", "joint", "aligned"]
_SYNTHETIC = tuple(f"synthetic:nodes=2500,edges=20000,classes=5,seed={seed}" for seed in range(3))


@dataclass(frozen=True)
class Config:
    """Pretrain in several ways, and score each encoder on the same graphs."""

    data: tuple[str, ...] = _SYNTHETIC[:2]
    """The graphs to pretrain on, as for python -m jgraph pretrain."""
    unseen: tuple[str, ...] | None = None
    """Graphs that are only scored; by default a third synthetic one if --data is left alone."""
    preset: str = "small-joint"
    """The preset of python -m jgraph pretrain that gives the other settings."""
    objective: ObjectiveName = "graphmae"
    epochs: int | None = None
    """By default the preset's."""
    methods: tuple[Method, ...] = get_args(Method)
    """raw scores the features, and untrained the aligned encoder as it starts. one trains on each
    graph alone. joint has neither centring nor experts, and aligned has both."""
    ways: int | None = None
    """The classes in a few-shot episode; by default 5."""
    seeds: int = option(1, minimum=1)
    """How many pretraining runs each row is the mean of."""
    out: Path | None = None
    """The folder for the table and the plot; by default a new one under results/."""


def variants(config: Config) -> Iterator[tuple[str, Method, pretrain.Config]]:
    given: dict[str, Any] = {"objective": config.objective, "ways": config.ways, "progress": False}
    given |= {} if config.epochs is None else {"epochs": config.epochs}
    aligned = pretrain.checked(
        pretrain.preset(config.preset, data=config.data, sampling="ego", **given)
    )
    plain = replace(aligned, centre=False, experts=1)
    for method in config.methods:
        if method == "raw":
            yield "raw features", method, plain
            yield "centred features", method, aligned
        elif method == "one":
            for index, changes in enumerate(view_changes(plain, len(config.data))):
                own: dict[str, Any] = {
                    "data": config.data[index : index + 1],
                    "edge_mode": ("directed_to_undirected" if changes.is_directed else "random",),
                    "drop_edge_rate": (changes.edge_rate,),
                    "drop_feature_rate": changes.feature_rates[:1],
                    "drop_feature_rate_2": changes.feature_rates[1:],
                }
                yield (
                    f"graph {index + 1} alone",
                    method,
                    replace(plain, weights=None, reference=None, **own),
                )
        else:
            yield method, method, plain if method == "joint" else aligned


def encoder_of(method: Method, graphs: list[Aligned], settings: pretrain.Config) -> Encoder | None:
    if method == "raw":
        return None
    job = pretrain.make_job(graphs, replace(settings, probe=False, few_shot=False))
    trainer, epochs = job.trainer(), settings.epochs or 1
    if method != "untrained":
        train_aside(trainer, epochs, eval_every=epochs)
    return trainer.train_state.model().encoder


def run(config: Config) -> pd.DataFrame:
    fields.check_values(config)
    if len(config.data) < 2 or not config.methods:
        raise InputError("--data needs at least two graphs, and --methods at least one value")
    unseen = config.unseen or (_SYNTHETIC[2:] if config.data == Config.data else ())
    runs = list(variants(config))
    everything = replace(runs[0][2], data=config.data + unseen)
    corpus = load_corpus(everything)
    check_evaluation(everything, corpus)
    inputs = {on: align(replace(everything, centre=on), corpus, on) for on in (True, False)}
    folder = new_folder(config.out, "pretraining")

    rows = []
    for (name, method, settings), seed in tqdm([(r, s) for r in runs for s in range(config.seeds)]):
        graphs, settings = inputs[settings.centre], replace(settings, seed=seed)
        seen = [graphs[config.data.index(source)] for source in settings.data]
        encoder = encoder_of(method, seen, settings)
        embed = make_embedder(settings, encoder, make_layout(settings), False)
        for index, graph in enumerate(graphs):
            scores = probe_scores(settings, embed, graph, seed)
            scores |= few_shot_scores(settings, embed, graph, seed)
            label = graph.dataset.name + " (unseen)" * (index >= len(config.data))
            rows.append({"graph": label, "encoder": name} | scores)
    table = pd.DataFrame(rows).groupby(["graph", "encoder"], sort=False).mean().reset_index()
    table = table.filter(regex="^(graph|encoder|probe_test|few_shot|ways)")
    table = table.sort_values("graph", kind="stable")
    title = f"{config.objective}, preset {config.preset}, {config.seeds} seed(s): {corpus.name}"
    write_report(folder, title, table, _plot(table))
    return table


def _plot(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(12, 4.5), layout="constrained")
    titles = {"probe_test": "linear probe: test accuracy", "few_shot": "few-shot accuracy"}
    for axes, (column, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        if column in table:
            bars = table.pivot(index="graph", columns="encoder", values=column).dropna(how="all")
            bars[table.encoder.unique()].plot.barh(ax=axes, xlabel=title, ylabel="", legend=False)
            handles = axes.get_legend_handles_labels()
            axes.invert_yaxis()
    if table.columns.isin(titles).any():
        figure.legend(*handles, loc="outside right upper")
    return figure


@exit_status
def main(arguments: Sequence[str]) -> int:
    run(tyro.cli(Config, args=arguments, prog="python -m experiments.pretraining"))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
