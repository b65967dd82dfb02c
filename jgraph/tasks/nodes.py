"""Predicting the labels of one graph's nodes."""

import sys
from dataclasses import dataclass
from typing import Any, Self

from jgraph.config.fields import option
from jgraph.data import Dataset
from jgraph.errors import InputError
from jgraph.tasks import partitioned, planner
from jgraph.tasks.architecture import MESSAGE_PASSING
from jgraph.tasks.batch_job import BatchJob
from jgraph.tasks.batcher import Batcher
from jgraph.tasks.intake import Intake
from jgraph.tasks.node_data import DataSettings
from jgraph.tasks.node_job import NodeJob
from jgraph.tasks.presets import PRESETS, from_preset
from jgraph.tasks.run import Plan, Result, train
from jgraph.tasks.whole_graph import WholeGraphSettings, model_for
from jgraph.training import objectives

__all__ = ["Config", "Result", "preset", "run"]


@dataclass(frozen=True, kw_only=True)
class Config(WholeGraphSettings, DataSettings):
    """Train a model to predict classes, sets of labels or values for the nodes of one graph."""

    metric: objectives.Metric | None = None
    """By default accuracy; roc_auc for two classes, micro_f1 for multilabel, rmse for values."""
    use_pp: bool = option(False, model=MESSAGE_PASSING, seq_len=[None])
    """Make the first aggregation, or the first halo exchange, once and exactly, before training."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_data_settings()

    def without_effect(self) -> dict[str, str]:
        reasons = super().without_effect()
        if self.node_inputs == "embeddings":
            reasons.pop("hidden", None)  # It is their width.
        return reasons

    def checked(self) -> Self:
        config = super().checked()
        if config.seq_len is not None and not config.lossiness(config.seed).is_exact:
            raise InputError("a lossy exchange needs one graph for all steps, not --seq-len")
        return config


def preset(name: str, /, **settings: Any) -> Config:
    """A preset's settings, overridden by those given."""
    return from_preset(Config, PRESETS, name, settings)


def run(config: Config) -> Result:
    """Train, or resume, the run in `config.out`."""
    config, outline = partitioned.outlined(config, config.data, config)
    is_open, config = config.layout == "auto", config.checked()
    with config.use_kernels():
        is_as_stored = not (config.target or config.split_index or config.given_for_tables())
        source = outline if outline and is_as_stored else config.load()
        return train("nodes", config, source, plan(source, config, is_open), Result)


def plan(source: Dataset, config: Config, chooses_layout: bool = False) -> Plan[Any]:
    """Check the settings against the data. Calling the result does the work of laying it out."""
    dataset = config.prepare(source, config.seed)
    objective = objectives.choose(dataset, config.metric)
    graphs = config.graphs(dataset, config.seed)
    if config.use_pp and not graphs[0].width:
        raise InputError("--use-pp cannot go with learned embeddings, which change each epoch")
    given = config
    model, graphs, config = model_for(dataset, graphs, config)
    batcher = None
    if config.seq_len is not None or config.attention == "hybrid" or config.is_clustered:
        batcher = Batcher(graphs[0], config.make_layout(), 1, config, config.seed)
    steps = 1 if batcher is None else len(batcher.training)
    config.check_hybrid(config.epochs * steps)
    optimizer = config.make_optimizer(config.epochs, "epochs", steps)
    if chooses_layout and batcher is None:
        config = planner.chosen(config, planner.Problem(graphs[0], model, objective.loss))

    def make_job() -> NodeJob | BatchJob:
        if config.progress:
            print(dataset.describe(), file=sys.stderr)
            if (
                config.use_pp
                and config.layout != "halo"
                and config.devices != 1
                and config.model in ("gat", "appnp", "dagnn")
            ):
                print(f"--use-pp saves {config.model} an exchange on Halo only", file=sys.stderr)
        if batcher is not None:
            return BatchJob(batcher, model, objective, optimizer)
        layout, lossiness = config.make_layout(), config.lossiness(config.seed)
        return NodeJob(graphs, model, objective, optimizer, layout, lossiness, config.use_pp)

    known = {"signature": model.signature, "attention": config.scored_attention}
    return Plan(make_job, Intake.of(source, dataset, **known), config.placing(given))
