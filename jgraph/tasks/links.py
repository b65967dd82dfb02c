"""Predicting which pairs of one graph's nodes are linked."""

import sys
import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from jgraph.config.fields import changed, option
from jgraph.data import Dataset, transforms
from jgraph.data.transforms.pairs import Pairs
from jgraph.errors import InputError
from jgraph.tasks import planner
from jgraph.tasks import run as running
from jgraph.tasks.attention import TRANSFORMERS
from jgraph.tasks.intake import Intake
from jgraph.tasks.link_job import LinkJob, measured
from jgraph.tasks.node_data import InputSettings
from jgraph.tasks.run import Plan
from jgraph.tasks.source import FileSettings, check_shares
from jgraph.tasks.whole_graph import WholeGraphSettings, model_for
from jgraph.training import objectives

__all__ = ["Config", "Result", "run"]


@dataclass(frozen=True, kw_only=True)
class Config(WholeGraphSettings, InputSettings, FileSettings):
    """Train a model to tell linked pairs of nodes from others. A pair has no direction."""

    split: tuple[float, float, float] = (0.85, 0.05, 0.1)
    """The shares of the linked pairs for training, validation and test."""
    negatives: int = option(1, minimum=1, below=1000)
    """The unlinked pairs that an epoch draws for each linked one."""
    metric: Literal["roc_auc", "hits"] = "roc_auc"
    """What chooses the best epoch. The result has both."""
    hits_at: int = option(50, minimum=1)
    """K of Hits@K: the share of linked pairs that outscore all but K - 1 of the unlinked."""
    hidden: int = changed(WholeGraphSettings, "hidden", 64)
    """The width of the layers, and of the nodes' rows that are multiplied."""
    dropout: float = changed(WholeGraphSettings, "dropout", 0.2)
    """The share of values that is dropped in training."""
    weight_decay: float = changed(WholeGraphSettings, "weight_decay", 0.0)
    """This times each parameter is its decay."""
    epochs: int = changed(WholeGraphSettings, "epochs", 100)
    """Train until this many steps on the whole graph are done."""
    attention: Literal["sparse", "full", "flash"] = option("sparse", model=TRANSFORMERS)
    """sparse follows the edges; full and flash take all pairs."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle_files()
        check_shares(self.split)

    def without_effect(self) -> dict[str, str]:
        reasons = super().without_effect()
        reasons.pop("hidden", None)
        if self.is_clustered:
            reasons["reorder"] = "--reorder and --reform are for nodes and graphs, not links"
        if self.directed:
            reasons["directed"] = "--directed cannot go with links, whose pairs have no direction"
        return reasons


@dataclass(frozen=True)
class Result(running.Result):
    """The training pairs are not scored."""

    test: dict[str, float]
    """`roc_auc` and `hits@K` on the test pairs."""
    common_neighbours: dict[str, float]
    """The same for the number of neighbours that a pair shares in the training graph."""


def run(config: Config) -> Result:
    """Train, or resume, the run in `config.out`."""
    is_open, config = config.layout == "auto", config.checked()
    with config.use_kernels():
        source = config.read_graphs()
        if source.level == "graphs":
            raise InputError(f"links takes one graph, and {config.data} is a set of many")
        pairs = Pairs(source.graph, config.split, config.seed)
        tested = partial(_tested, pairs, config.hits_at)
        planned = plan(source, pairs, config, is_open)
        return running.train("links", config, source, planned, Result, tested)


def plan(
    source: Dataset, pairs: Pairs, config: Config, chooses_layout: bool = False
) -> Plan[LinkJob]:
    """Messages pass along the training pairs only, also when the others are scored."""
    everyone = np.ones(pairs.nodes, bool)
    dataset = replace(
        source, labels=np.zeros(pairs.nodes, np.int32), splits={"train": everyone}, level="nodes"
    )
    graph: Any = dataset.graph
    dataset = transforms.with_kept_edges(dataset, pairs.is_trained(graph.senders, graph.receivers))
    dataset = config.with_inputs(transforms.with_both_directions(dataset))
    if config.node_inputs == "degrees":
        dataset = transforms.with_degree_features(dataset)
    given = config
    model, graphs, config = model_for(dataset, [dataset], config, outputs=config.hidden)
    sizes = {split: len(keys) for split, keys in pairs.linked.items()}
    if (
        0
        < (fewest := min(sizes["test"], sizes["val"] if config.metric == "hits" else np.inf))
        < config.hits_at
    ):
        message = f"with {fewest} unlinked pairs in a split, Hits@{config.hits_at} is always 1"
        warnings.warn(f"{message}; lower --hits-at", stacklevel=1)
    measures = _measures(config.hits_at)
    metric = list(measures)[config.metric == "hits"]
    objective = objectives.Objective(objectives.binary_cross_entropy, metric, measures[metric])
    optimizer = config.make_optimizer(config.epochs, "epochs")
    if chooses_layout:  # Scoring the pairs costs the same on every layout.
        config = planner.chosen(config, planner.Problem(graphs[0], model, objectives.cross_entropy))

    def make_job() -> LinkJob:
        if config.progress:
            split = "/".join(f"{size:,}" for size in sizes.values())
            print(f"{source.describe()}\n  linked pairs: split {split}", file=sys.stderr)
        how = objective, optimizer, config.make_layout(), config.lossiness(config.seed)
        return LinkJob(pairs, config.negatives, config.seed, graphs, model, *how, False)

    known = {"signature": model.signature, "attention": config.scored_attention}
    return Plan(make_job, Intake.of(source, dataset, **known), config.placing(given))


def _measures(hits_at: int) -> dict[str, objectives.Measure]:
    return {"roc_auc": objectives.roc_auc, f"hits@{hits_at}": partial(objectives.hits, hits_at)}


def _tested(pairs: Pairs, hits_at: int, job: LinkJob) -> dict[str, Any]:
    if not len(linked := pairs.linked["test"]):
        return {"test": {}, "common_neighbours": {}}
    shared = pairs.common_neighbours(np.append(linked, pairs.unlinked["test"]))
    scored = {
        "test": job.scored()["test"],
        "common_neighbours": (shared, np.arange(len(shared)) < len(linked)),
    }
    measures = _measures(hits_at)
    return {
        who: {
            name: objectives.as_float(measured(measure, *own)) for name, measure in measures.items()
        }
        for who, own in scored.items()
    }
