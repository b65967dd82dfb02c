"""The validation scores by which the tasks' and the models' defaults were chosen."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tyro

from benchmarks.default_candidates import COMPARISONS, SETS, Comparison
from jgraph import text
from jgraph.data import Dataset, load, transforms
from jgraph.tasks import federated, graphs, links, nodes, pretrain
from jgraph.tasks.federated.trainer import FederatedTrainer
from jgraph.tasks.job import Job
from jgraph.tasks.pretrain.corpus import Corpus, align

SCALINGS: dict[str, Callable[[Dataset], Dataset]] = {
    "given": lambda data: data,
    "unit rows": transforms.with_unit_rows,
    "times 100": lambda data: transforms.with_features(data, 100 * data.graph.nodes),
}
_QUIET: dict[str, Any] = {"devices": 1, "progress": False}


class Trial(NamedTuple):
    task: str
    model: str
    candidate: str
    set: str
    scaling: str


def main(
    data: Path,
    tasks: tuple[str, ...] = (),
    models: tuple[str, ...] = (),
    scores: Path = Path("defaults.csv"),
) -> None:
    """Print, for each candidate and set, the worst validation score of the three scalings.

    Args:
        data: a folder with planetoid, heterophilous, facebook, cora-text, tu and ogb.
        tasks: only these commands.
        models: only these models or objectives.
        scores: each run's score is added to this table, and runs that are in it are not repeated.
    """
    warnings.simplefilter("ignore")
    if not scores.exists():
        scores.write_text(",".join([*Trial._fields, "score"]) + "\n")
    for comparison in COMPARISONS:
        task, model = comparison.task, comparison.model
        if task not in (tasks or [task]) or model not in (models or [model]):
            continue
        done = set(pd.read_csv(scores).set_index(list(Trial._fields)).index)
        wanted = []
        for trial, source in _trials(comparison, data):
            wanted.append(trial)
            if trial not in done:
                settings = comparison.candidates[trial.candidate]
                score = 100 * _SCORERS[task](SCALINGS[trial.scaling](source), settings)
                pd.DataFrame([[*trial, score]]).to_csv(scores, mode="a", header=False, index=False)
        table = pd.DataFrame(wanted).merge(pd.read_csv(scores))
        worst = table.pivot_table("score", "candidate", "set", "min", sort=False)
        worst["most behind"] = (worst.max() - worst).max(axis=1)
        print(f"\n{task}, {model}\n{worst.round(1).to_string()}", flush=True)


def _trials(comparison: Comparison, data: Path) -> Iterator[tuple[Trial, Dataset]]:
    """Those that would repeat the run on the given features are left out."""
    for name in comparison.sets:
        source = load(data / SETS[name])
        if source.texts is not None:
            rows = text.encode(source.texts, progress=False).astype(np.float32)
            source = transforms.with_features(source, rows)
        features = source.graph.nodes
        are_real = not np.issubdtype(features.dtype, np.integer)
        has_unit_rows = np.allclose(abs(features).sum(1), 1)
        for candidate, settings in comparison.candidates.items():
            scalings = ["given"]
            if are_real and not has_unit_rows:
                scalings.append("unit rows")
            if are_real and not settings.get("rescale"):
                scalings.append("times 100")
            for scaling in scalings:
                yield Trial(comparison.task, comparison.model, candidate, name, scaling), source


def _supervised(task: Any) -> Callable[[Dataset, dict[str, Any]], float]:
    def score(source: Dataset, settings: dict[str, Any]) -> float:
        config = task.checked(task.Config(data=source.name, **settings | _QUIET))
        return _best(task.make_job(source, config))

    return score


def _pretrained(source: Dataset, settings: dict[str, Any]) -> float:
    config = pretrain.checked(pretrain.Config(data=(source.name,), **settings | _QUIET))
    config = replace(config, few_shot=False)
    return _best(pretrain.make_job(align(config, Corpus([source]), False), config))


def _best(job: Job) -> float:
    """A run that diverges keeps the best score that it had."""
    trainer, settings, best = job.trainer(), job.settings, 0.0
    for epoch in range(1, settings.epochs + 1):
        if not np.isfinite(trainer.train(epoch)["loss"] or 0):
            break
        if epoch % settings.eval_every == 0 or epoch == settings.epochs:
            best = max(best, trainer.evaluate()["val_score"] or 0)
    return best


def _federated(source: Dataset, settings: dict[str, Any]) -> float:
    config = federated.Config(clients=4, rounds=100, **settings | _QUIET)
    trainer, best = FederatedTrainer(federated.deal(source, config)), 0.0
    for round in range(1, config.rounds + 1):
        if trainer.train(round)["failed"] == config.clients:
            break
        best = max(best, trainer.scores("val")["val_score"] or 0)
    return best


_SCORERS = {
    "nodes": _supervised(nodes),
    "links": _supervised(links),
    "graphs": _supervised(graphs),
    "pretrain": _pretrained,
    "federated": _federated,
}

if __name__ == "__main__":
    tyro.cli(main)
