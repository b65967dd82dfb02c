"""The settings of the linear probe and of few-shot episodes, and scoring embeddings by them."""

import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from jgraph.config.fields import option
from jgraph.data import Dataset
from jgraph.errors import InputError
from jgraph.tasks.pretrain import few_shot
from jgraph.tasks.pretrain.corpus import Aligned, Corpus
from jgraph.tasks.pretrain.embedder import Embedder
from jgraph.tasks.pretrain.probe import linear_probe

Scores = dict[str, float]

_WAYS = 5
_OFA_CLASSES = {
    "arxiv": "5 10 15 16 17 18 30 33 37 39",
    "fb15k": "1 6 7 8 22 23 26 28 35 39 40 50 55 56 57 59 62 70 71 86 87 97 107 108 114 129 139 "
    "143 150 151 154 163 166 173 178 179 183 188 189 194 202 217 218 221 224 227 233 234",
}
"""By a word in the data set's name."""


def _probing(default: Any, minimum: float) -> Any:
    return option(default, minimum=minimum, probe=[True])


def _few_shot(default: Any, minimum: float | None = None) -> Any:
    return option(default, minimum=minimum, few_shot=[True])


@dataclass(frozen=True, kw_only=True)
class EvaluationSettings:
    """Probes and few-shot episodes"""

    probe: bool = True
    """Fit linear classifiers to the embeddings of each graph whose nodes have classes."""
    probe_runs: int = _probing(10, 1)
    """How many, from different starts."""
    probe_epochs: int = _probing(1000, 1)
    """Their most epochs. They stop after 300 below their best validation accuracy."""
    probe_lr: float = _probing(1e-3, 0)
    """Their Adam's rate."""
    probe_weight_decay: float = _probing(1e-4, 0)
    """This times each of their parameters is added to its gradient."""
    few_shot: bool = True
    """Classify nodes, or a knowledge graph's links, by the nearest mean of a few examples."""
    ways: int | None = _few_shot(None, 2)
    """The classes in an episode; by default 5, or all if there are fewer."""
    shots: int = _few_shot(5, 1)
    """The examples that are given of each."""
    queries: int = _few_shot(20, 1)
    """The examples of each that are classified."""
    episodes: int = _few_shot(500, 1)
    """The episodes in a run."""
    few_shot_runs: int = _few_shot(10, 1)
    """The runs that the deviation is taken over."""
    khop: int | None = _few_shot(None, 0)
    """Embed an example in its neighbourhood of so many hops. By default 1, or the whole graph
    if the encoder was trained on one."""
    draw: Literal["total", "train_test"] = _few_shot("total")
    """Examples from all splits, or the given ones from training and the queries from test."""
    class_pool: Literal["all", "ofa"] = _few_shot("all")
    """ofa keeps to the test classes that One For All takes of ogbn-arxiv and FB15K-237."""


def check_evaluation(settings: EvaluationSettings, corpus: Corpus) -> None:
    if settings.class_pool == "ofa" and all(_pool(one) is None for one in corpus.datasets):
        raise InputError(f"--class-pool ofa is for ogbn-arxiv and FB15K-237, not {corpus.name}")
    probed = [one for one in corpus.datasets if one.level == "nodes" and _has_classes(one)]
    given = (
        getattr(settings, name) != getattr(type(settings), name)
        for name in vars(settings)
        if name.startswith(("probe_", "eval_every"))
    )
    if not probed and any(given):
        message = f"the probe's flags do nothing: no nodes of {corpus.name} have classes"
        warnings.warn(message, stacklevel=1)
    for dataset in filter(_has_classes, corpus.datasets):
        if (
            settings.ways is not None
            and (count := len(_classes(settings, dataset))) < settings.ways
        ):
            raise InputError(
                f"--ways {settings.ways} needs so many classes with both training and test "
                f"examples, and {dataset.name} has {count}"
            )


def probe_scores(
    settings: EvaluationSettings, embed: Embedder, aligned: Aligned, seed: int
) -> Scores:
    dataset, nodes = aligned.dataset, aligned.labelled_nodes
    if not (settings.probe and dataset.level == "nodes" and _has_classes(dataset)):
        return {}
    found = linear_probe(
        embed(aligned, nodes),
        dataset.labels[nodes],
        {split: mask[nodes] for split, mask in dataset.splits.items()},
        runs=settings.probe_runs,
        epochs=settings.probe_epochs,
        lr=settings.probe_lr,
        weight_decay=settings.probe_weight_decay,
        seed=seed,
    )
    scores = {f"probe_{split}": np.mean(each) for split, each in found.items()}
    return rounded(
        scores | ({"probe_test_deviation": np.std(found["test"])} if "test" in found else {})
    )


def few_shot_scores(
    settings: EvaluationSettings, embed: Embedder, aligned: Aligned, seed: int
) -> Scores:
    dataset = aligned.dataset
    if not (settings.few_shot and _has_classes(dataset) and len(_classes(settings, dataset)) > 1):
        return {}
    classes = _classes(settings, dataset)
    episodes = few_shot.draw_episodes(
        dataset.labels,
        dataset.splits,
        classes,
        episodes=settings.few_shot_runs * settings.episodes,
        ways=(ways := settings.ways or min(_WAYS, len(classes))),
        shots=settings.shots,
        queries=settings.queries,
        draw=settings.draw,
        seed=seed,
    )
    ends = episodes if dataset.pairs is None else dataset.pairs[episodes]
    nodes, rows = np.unique(ends, return_inverse=True)
    hops = 1 if settings.khop is None and embed.ego is not None else settings.khop
    each = few_shot.accuracies(
        embed(aligned, nodes, hops), rows.reshape(ends.shape), settings.shots
    )
    runs = each.reshape(settings.few_shot_runs, -1).mean(1)
    return rounded({"few_shot": runs.mean(), "few_shot_deviation": runs.std()}) | {"ways": ways}


def _classes(settings: EvaluationSettings, dataset: Dataset) -> np.ndarray:
    usable = few_shot.usable_classes(dataset.labels, dataset.splits)
    pool = _pool(dataset) if settings.class_pool == "ofa" else None
    return usable if pool is None else np.intersect1d(usable, pool)


def rounded(scores: dict[str, Any]) -> Scores:
    return {name: round(float(score), 6) for name, score in scores.items()}


def _has_classes(dataset: Dataset) -> bool:
    return (
        dataset.target == "classes" and len(np.unique(dataset.labels[dataset.splits["train"]])) > 1
    )


def _pool(dataset: Dataset) -> np.ndarray | None:
    found = (listed for word, listed in _OFA_CLASSES.items() if word in dataset.name.lower())
    return next((np.array(listed.split(), int) for listed in found), None)
