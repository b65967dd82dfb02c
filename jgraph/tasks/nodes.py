"""Predicting the labels of one graph's nodes, all of which are trained on in each step."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
from flax import nnx

from jgraph.data import Dataset, transforms
from jgraph.errors import InputError, check_option
from jgraph.tasks import options
from jgraph.tasks.architecture import ModelSettings
from jgraph.tasks.exchange import ExchangeSettings
from jgraph.tasks.node_data import DataSettings
from jgraph.tasks.node_job import NodeJob, NodeModel
from jgraph.tasks.presets import PRESETS
from jgraph.tasks.run import Result, RunSettings, train
from jgraph.training import objectives

__all__ = ["Config", "Result", "preset", "run"]


@dataclass(frozen=True, kw_only=True)
class Config(ExchangeSettings, RunSettings, ModelSettings, DataSettings):
    """Train a model to predict classes, sets of labels or values for the nodes of one graph."""

    metric: objectives.Metric | None = None
    """By default accuracy; roc_auc for two classes, micro_f1 for multilabel, rmse for values."""
    use_pp: bool = False
    """Make the first aggregation, or the first halo exchange, once and exactly, before training."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_data_settings()

    def without_effect(self) -> dict[str, str]:
        reasons = self.unused_by_model()
        if self.node_inputs == "embeddings":
            reasons.pop("hidden", None)  # It is their width.
        return reasons | options.without_effect(self)

    def checked(self) -> "Config":
        """These settings on this machine, if all of them can go together."""
        config = self.on_this_machine()
        if reasons := config.without_effect():
            raise InputError("; ".join(reasons.values()))
        if config.dense_layers >= config.layers:
            raise InputError(
                f"--dense-layers {config.dense_layers} fills all --layers {config.layers}"
            )
        if not config.lossiness(config.seed).is_exact and config.devices == 1:
            raise InputError("--exchange, --pipeline and --sample-rate need more than one device")
        return config


def preset(name: str, /, **settings: Any) -> Config:
    """A preset's settings, overridden by those given."""
    check_option("--preset", name, PRESETS)
    common = PRESETS[name]["*"]
    model: Any = settings.get("model", common.get("model", Config.model))
    config = Config(**common | PRESETS[name].get(model, {}) | settings)
    pointless = set(config.without_effect()) - set(settings)
    return replace(config, **{name: getattr(Config, name) for name in pointless})


def run(config: Config) -> Result:
    """Train, or resume, the run in `config.out`."""
    config = config.checked()
    with config.use_kernels():
        source = config.load()
        return train("nodes", config, source, plan(source, config))


def plan(source: Dataset, config: Config) -> Callable[[], NodeJob]:
    """Check the settings against the data. Calling the result does the work of laying it out."""
    dataset = config.prepare(source, config.seed)
    graphs = config.graphs(dataset)
    objective = objectives.choose(dataset, config.metric)
    rngs, width, embeddings = nnx.Rngs(config.seed), graphs[0].width, None
    if not width:
        if config.use_pp:
            raise InputError("--use-pp cannot go with learned embeddings, which change each epoch")
        width = config.hidden
        embeddings = jax.random.normal(rngs.params(), (len(dataset.labels), width)) * width**-0.5
    known = dataset.labels[dataset.splits["train"]]
    moments = transforms.moments(known) if dataset.target == "values" else None
    model = NodeModel(config.make_model(width, dataset.classes, rngs), embeddings, moments)

    def make_job() -> NodeJob:
        if config.progress:
            print(dataset, file=sys.stderr)
            if (
                config.use_pp
                and config.layout == "grid"
                and config.model in ("gat", "appnp", "dagnn")
            ):
                print(f"--use-pp saves {config.model} an exchange on Halo only", file=sys.stderr)
        optimizer, lossiness = config.make_optimizer(), config.lossiness(config.seed)
        layout = config.make_layout()
        return NodeJob(graphs, model, objective, optimizer, layout, lossiness, config.use_pp)

    return make_job
