"""Predicting a label for each of many graphs, in batches."""

import dataclasses
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, get_args

import numpy as np

from jgraph.config import validate
from jgraph.config.data import GraphDataSettings
from jgraph.config.fields import changed, naming_flags, option, refuse
from jgraph.config.model import POOLING, READING_EDGES, UntypedModelName, taking
from jgraph.config.parallel import on_this_machine, use_kernels
from jgraph.config.trainer import RunSettings
from jgraph.config.validate import SupervisedSettings
from jgraph.data import Dataset, transforms
from jgraph.data.io.sources import are_molecules
from jgraph.data.io.tabular.options import MoleculeOptions
from jgraph.data.schema import DataSchema, Signature
from jgraph.data.transforms.pipeline import GraphSetPipeline
from jgraph.errors import InputError, check_option
from jgraph.inference.forward import Inference
from jgraph.inference.saved_run import SavedRun
from jgraph.layers.path_bias import HOPS, BiasKind
from jgraph.ops.pool import Pooling
from jgraph.tasks import sources, supervised
from jgraph.tasks.job import Job, Task, make_optimizer, over_seeds
from jgraph.tasks.presets.choosing import DEFAULT, from_preset
from jgraph.tasks.presets.graphs import GRAPH_PRESETS, MOLECULES
from jgraph.tasks.task_model import new_model
from jgraph.training import metrics
from jgraph.training.optimizer import Optimizer
from jgraph.training.result import Result, repeat
from jgraph.training.run_folder import summarising

__all__ = ["Config", "FoldsResult", "Result", "preset", "run"]

EdgeInputs = Literal["auto", "none"]


@dataclass(frozen=True, kw_only=True)
class Config(SupervisedSettings, GraphDataSettings, MoleculeOptions):
    """Train a model to predict classes, sets of labels or values for whole graphs."""

    model: UntypedModelName = "gin"
    """The network."""
    layers: int = changed(SupervisedSettings, "layers", 4)
    """How many layers there are. gin counts its input as one. appnp and dagnn have --hops."""
    dropout: float = changed(SupervisedSettings, "dropout", 0.1)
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
    pool: Pooling = option("mean", model=POOLING)
    """How the nodes' rows become their graph's. sqrt divides their sum by the root of their number.
    graphormer and gt have rules of their own."""
    edge_inputs: EdgeInputs | None = option(None, model=["gine", "gps", "gt"], undirected=[False])
    """auto is the data's edge features, if it has any. gine and gps take them by default."""
    path_bias: BiasKind = option(
        "none", model=taking("path_bias"), attention=["sparse", "full", "hybrid"], reform=["none"]
    )
    """graphormer: add to the scores a term for the distance, and for the edge or the path."""
    max_distance: int = option(
        1024, minimum=2, path_bias=["distance", "edge", "multi_hop"], attention=["full", "hybrid"]
    )
    """With --path-bias, nodes this far apart do not attend to each other."""
    metric: metrics.MetricName | None = None
    """What chooses the best epoch: by default the score that the set is published with, or else
    one that suits its labels."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_data_settings()
        if self.edge_inputs is not None:
            check_option("--edge-inputs", self.edge_inputs, get_args(EdgeInputs))


@dataclass(frozen=True)
class FoldsResult(Result):
    """Of cross-validation. Scores, times and bytes are means over the folds."""

    test_deviation: float = dataclasses.field()
    fold_test_scores: list[float]


def preset(name: str, /, **settings: Any) -> Config:
    """A preset's settings, overridden by those given. SMILES have a default of their own."""
    if name == DEFAULT and are_molecules(settings.get("data", "")):
        name = MOLECULES
    return from_preset(Config, without_effect, GRAPH_PRESETS, name, settings)


def run(config: Config) -> Result:
    """Train, or resume, the run in `config.out`. Each fold or seed has a folder in it."""
    config = checked(config)
    with use_kernels(config), naming_flags(config):
        source = load(config)
        has_folds = config.folds is not None and config.fold is None
        task = Task("graphs", source, FoldsResult if has_folds else Result)

        def run_one(settings: Config) -> dict[str, Any]:
            if has_folds:
                return _cross_validate(source, task, settings)
            return make_job(source, settings).run(task)

        return task.result(**over_seeds(task, config, run_one, partial(make_job, source)))


def without_effect(config: Config) -> dict[str, str]:
    reasons = validate.without_effect(config)
    reasons.pop("hidden", None)  # It is the width of integer features' embeddings too.
    if config.undirected and HOPS[config.path_bias]:
        reasons["path_bias"] = "--path-bias needs edge features, which --undirected removes"
    if config.model == "gt" and config.edge_inputs == "auto":
        if config.attention in ("full", "flash") or config.check_pattern:
            reasons["edge_inputs"] = "--edge-inputs needs gt's attention to follow the edges"
        elif config.reform != "none":
            reasons["edge_inputs"] = "--edge-inputs cannot go with --reform, which replaces edges"
    return reasons


def checked(config: Config) -> Config:
    """These settings on this machine, if all of them can go together."""
    config = on_this_machine(config, "batch")
    refuse(without_effect(config))
    validate.check_together(config)
    return config


def load(config: Config) -> Dataset:
    if config.smiles_column is None and are_molecules(config.data):
        config = replace(config, smiles_column="")  # The reader finds it.
    return sources.read_labelled(config, "graphs", config.out)


def pipeline(config: Config) -> GraphSetPipeline:
    edge_inputs = config.edge_inputs or ("auto" if config.model in READING_EDGES else "none")
    return GraphSetPipeline(
        node_inputs=config.node_inputs,
        undirected=config.undirected,
        keeps_edge_features=edge_inputs == "auto" or bool(HOPS[config.path_bias]),
    )


def prepare(source: Dataset, config: Config) -> Dataset:
    dataset = _with_fold(source, config, config.fold or 0)
    dataset = sources.with_split(dataset, config, config.seed, config.out)
    return pipeline(config)(sources.with_stored_scaling(dataset, config.out))


def make_job(source: Dataset, given: Config, metric: str | None = None) -> Job:
    """Check the settings against the data. `metric` replaces the default one."""
    dataset = prepare(source, given)
    options = supervised.scoring(dataset, given.metric or metric, given)
    signature = Signature.of(dataset)
    if not isinstance(signature.width, tuple) and (
        reason := validate.unused_by_model(given).get("hidden")
    ):
        raise InputError(reason)
    model = new_model(signature, given, given.seed, **_model_options(given))
    at_once = min(given.batch_size, int(np.any(list(dataset.splits.values()), 0).sum()))
    (tokens,), config = supervised.with_attention(model, [dataset], given, at_once)
    loader, options["hooks"] = supervised.graph_loader(tokens, config.batch_size, config)
    updates = config.epochs * len(loader)
    validate.check_hybrid(config, updates)
    options["optimizer"] = make_optimizer(config, updates, "updates")
    schema = DataSchema.of(source, dataset, signature, config.scored_attention)
    notes = [dataset.describe()]
    if source.graph.edges is not None and dataset.graph.edges is None:
        notes.append("  The edge features are not used. See --edge-inputs in --help")
    return Job(given, model, loader, schema, options, config.patience, notes)


def inference(saved: SavedRun) -> Inference:
    trained = saved.settings(Config)
    make_model = partial(supervised.restored_model, saved, trained, **_model_options(trained))
    return Inference(saved.schema, make_model, pipeline(trained), trained.batch_size, trained.heads)


def _model_options(config: Config) -> dict[str, Any]:
    return {
        "reduce": config.pool,
        "path_bias": config.path_bias,
        "max_distance": config.max_distance,
    }


def _with_fold(dataset: Dataset, config: Config, fold: int) -> Dataset:
    if config.folds is None:
        return dataset
    splits = transforms.stratified_fold(dataset.labels, config.folds, fold, config.seed)
    if (count := np.sum(list(splits.values()))) < config.folds:
        raise InputError(f"--folds {config.folds} is more than the {count} labelled graphs")
    return replace(dataset, splits=splits)


def _metric_of_all_folds(source: Dataset, config: Config) -> str:
    """A ranking, if that is the default, only if every fold has both outcomes in every split."""
    splits = (_with_fold(source, config, fold) for fold in range(config.folds or 0))
    names = [supervised.scoring(one, config.metric, config)["metrics"][0] for one in splits]
    return next((name for name in names if name not in metrics.RANKINGS), names[0])


def _cross_validate(source: Dataset, task: Task, config: Config) -> dict[str, Any]:
    metric = _metric_of_all_folds(source, config)
    make_job(source, config)  # Wrong settings are refused before a folder is made.
    folder, of_fold = task.folder(config), replace(task, result=Result)

    def run_fold(fold: int) -> dict[str, Any]:
        settings = replace(config, fold=fold, out=folder.path / f"fold-{fold}")
        job = make_job(source, settings, metric)
        return (replace(job, notes=()) if fold else job).run(of_fold)

    folds = range(config.folds or 0)
    return summarising(folder, partial(repeat, "fold", folds, run_fold, config.progress))
