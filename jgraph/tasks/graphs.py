"""Predicting a label for each of many graphs, in batches."""

import statistics
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from flax import nnx

from jgraph.config.fields import changed, option
from jgraph.data import Dataset
from jgraph.errors import InputError
from jgraph.layers.path_bias import HOPS, BiasKind
from jgraph.ops.aggregate import Reduce
from jgraph.tasks.architecture import MESSAGE_PASSING, ModelName
from jgraph.tasks.attention import TRANSFORMERS
from jgraph.tasks.batch_job import BatchJob
from jgraph.tasks.batcher import Batcher
from jgraph.tasks.graph_data import GraphDataSettings
from jgraph.tasks.intake import Intake
from jgraph.tasks.predictor import Predictor, Signature
from jgraph.tasks.presets import GRAPH_PRESETS, from_preset
from jgraph.tasks.run import Plan, Result, mean_fields, repeated, train
from jgraph.tasks.run_settings import RunSettings
from jgraph.tasks.settings import Settings
from jgraph.training import objectives
from jgraph.training.optimizer import Optimizer

__all__ = ["Config", "FoldsResult", "Result", "preset", "run"]


@dataclass(frozen=True, kw_only=True)
class Config(Settings, GraphDataSettings):
    """Train a model to predict classes, sets of labels or values for whole graphs."""

    model: ModelName = "gin"
    """The network."""
    layers: int = changed(Settings, "layers", 4)
    """How many layers there are. gin counts its input as one. appnp and dagnn have --hops."""
    dropout: float = changed(Settings, "dropout", 0.1)
    """The share of values that is dropped in training."""
    epochs: int = changed(RunSettings, "epochs", 100)
    """Train until this many passes over the training graphs are done."""
    optimizer: Optimizer = "adamw"
    """adam adds the weight decay to the gradient, and adamw to the update."""
    lr: float = changed(RunSettings, "lr", 1e-3)
    """The peak learning rate."""
    weight_decay: float = changed(RunSettings, "weight_decay", 0.01)
    """This times each parameter is its decay."""
    batch_size: int = option(32, minimum=1)
    """The graphs in a step, over all devices."""
    pool: Reduce = option("mean", model=MESSAGE_PASSING)
    """How the nodes' outputs become their graph's. The transformers have readouts of their own."""
    path_bias: BiasKind = option(
        "none", model=["graphormer"], attention=["sparse", "full", "hybrid"], reform=["none"]
    )
    """graphormer: add to the scores a term for the distance, and for the edge or the path."""
    max_distance: int = option(
        1024, minimum=2, path_bias=["distance", "edge", "multi_hop"], attention=["full", "hybrid"]
    )
    """With --path-bias, nodes this far apart do not attend to each other."""
    metric: objectives.Metric | None = None
    """By default the one that the set is published with, or else one that suits its labels."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_data_settings()

    def without_effect(self) -> dict[str, str]:
        reasons = super().without_effect()
        reasons.pop("hidden", None)  # It is the width of integer features' embeddings too.
        if self.undirected and HOPS[self.path_bias]:
            reasons["path_bias"] = "--path-bias needs edge features, which --undirected removes"
        return reasons

    def _sharded_layout(self) -> Literal["batch"]:
        return "batch"


@dataclass(frozen=True)
class FoldsResult(Result):
    """Of cross-validation. Scores, times and bytes are means over the folds."""

    test_deviation: float
    fold_test_scores: list[float]


def preset(name: str, /, **settings: Any) -> Config:
    """A preset's settings, overridden by those given."""
    return from_preset(Config, GRAPH_PRESETS, name, settings)


def run(config: Config) -> Result:
    """Train, or resume, the run in `config.out`. Each of several folds has a folder in it."""
    config = config.checked()
    with config.use_kernels():
        source = config.load()
        if config.folds is not None and config.fold is None:
            return _cross_validate(source, config, config.folds)
        return train("graphs", config, source, plan(source, config), Result)


def plan(source: Dataset, config: Config) -> Plan[BatchJob]:
    """Check the settings against the data. Calling the result gives the job."""
    dataset = config.prepare(source, config.seed)
    objective = objectives.choose(dataset, config.metric)
    graph: Any = dataset.graph if HOPS[config.path_bias] else dataset.graph._replace(edges=None)
    model = make_model(Signature.of(replace(dataset, graph=graph)), config)
    if config.model in TRANSFORMERS:
        graph = model.network.prepare(graph)
        config = config.suited_to(graph)
    hops = None if config.path_bias == "none" else HOPS[config.path_bias]
    layout = config.make_layout()
    size, seed = config.batch_size, config.seed
    batcher = Batcher(replace(dataset, graph=graph), layout, size, config, seed, hops)
    config.check_full_attention(batcher.size, int(graph.n_node.max()), hops)
    updates = config.epochs * len(batcher.epoch(0))
    config.check_hybrid(updates)
    optimizer = config.make_optimizer(updates, "updates")

    def make_job() -> BatchJob:
        if config.progress:
            print(dataset.describe(), file=sys.stderr)
        return BatchJob(batcher, model, objective, optimizer)

    known = {"signature": model.signature, "attention": config.scored_attention}
    return Plan(make_job, Intake.of(source, dataset, **known))


def make_model(signature: Signature, config: Config) -> Predictor:
    if not isinstance(signature.width, tuple) and (
        reason := config.unused_by_model().get("hidden")
    ):
        raise InputError(reason)
    biases = {"path_bias": config.path_bias, "max_distance": config.max_distance}
    options = biases if config.model == "graphormer" else {}
    return Predictor(signature, config, nnx.Rngs(config.seed), config.pool, **options)


def _metric_of_all_folds(source: Dataset, config: Config, folds: int) -> Any:
    """A ranking, if that is the default, only if every fold has both outcomes in every split."""
    splits = (config.with_fold(source, fold, config.seed) for fold in range(folds))
    names = [objectives.choose(dataset, config.metric).metric for dataset in splits]
    return next((name for name in names if name not in objectives.RANKINGS), names[0])


def _cross_validate(source: Dataset, config: Config, folds: int) -> FoldsResult:
    metric = _metric_of_all_folds(source, config, folds)
    plan(source, replace(config, fold=0))  # Wrong settings are refused before a folder is made.

    def each_fold(folder: Path) -> FoldsResult:
        results: list[Result] = []
        for fold in range(folds):
            one = replace(config, fold=fold, out=folder / f"fold-{fold}")
            make_job = plan(source, replace(one, metric=metric))
            results.append(train("graphs", one, source, make_job, Result))
        scores: list[Any] = [result.test_score for result in results]
        spread = {"test_deviation": statistics.stdev(scores), "fold_test_scores": scores}
        return FoldsResult(**mean_fields(results) | spread)

    return repeated("graphs", config, source, each_fold)
