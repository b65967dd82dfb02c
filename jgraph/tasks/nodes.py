"""Predicting the labels of one graph's nodes."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from flax import nnx

from jgraph.data import Dataset, sequences, transforms
from jgraph.errors import InputError
from jgraph.tasks.architecture import MESSAGE_PASSING
from jgraph.tasks.attention import TRANSFORMERS
from jgraph.tasks.batch_job import BatchJob
from jgraph.tasks.batcher import Batcher
from jgraph.tasks.exchange import ExchangeSettings
from jgraph.tasks.node_data import DataSettings
from jgraph.tasks.node_job import NodeJob
from jgraph.tasks.options import option
from jgraph.tasks.predictor import Predictor, Signature
from jgraph.tasks.presets import PRESETS, from_preset
from jgraph.tasks.run import Result, train
from jgraph.tasks.settings import Settings
from jgraph.training import objectives

__all__ = ["Config", "Result", "preset", "run"]


@dataclass(frozen=True, kw_only=True)
class Config(ExchangeSettings, Settings, DataSettings):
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
        if self.layout == "batch":
            raise InputError("--layout batch is for sets of many graphs; take sequence or halo")
        config = super().checked()
        if not config.lossiness(config.seed).is_exact:
            if config.devices == 1:
                raise InputError(
                    "--exchange, --pipeline and --sample-rate need more than one device"
                )
            if config.seq_len is not None:
                raise InputError("a lossy exchange needs one graph for all steps, not --seq-len")
        return config

    def _sharded_layout(self) -> Literal["halo", "sequence"]:
        is_whole = self.needs_whole_graphs or self.reorder or self.check_pattern
        return "sequence" if is_whole else "halo"


def preset(name: str, /, **settings: Any) -> Config:
    """A preset's settings, overridden by those given."""
    return from_preset(Config, PRESETS, name, settings)


def run(config: Config) -> Result:
    """Train, or resume, the run in `config.out`."""
    config = config.checked()
    with config.use_kernels():
        source = config.load()
        return train("nodes", config, source, plan(source, config), Result)


def plan(source: Dataset, config: Config) -> Callable[[], Any]:
    """Check the settings against the data. Calling the result does the work of laying it out."""
    dataset = config.prepare(source, config.seed)
    objective = objectives.choose(dataset, config.metric)
    graphs = config.graphs(dataset, config.seed)
    if config.model in TRANSFORMERS:
        model, graphs, config = _transformer(dataset, graphs, config)
    else:
        if config.use_pp and not graphs[0].width:
            raise InputError("--use-pp cannot go with learned embeddings, which change each epoch")
        model = _model(dataset, graphs[0], config)
    layout, batcher = config.make_layout(), None
    if config.seq_len is not None or config.attention == "hybrid" or config.is_clustered:
        batcher = Batcher(graphs[0], layout, 1, config, config.seed)
    steps = 1 if batcher is None else len(batcher.training)
    config.check_hybrid(config.epochs * steps)
    optimizer = config.make_optimizer(config.epochs, "epochs", steps)

    def make_job() -> NodeJob | BatchJob:
        if config.progress:
            print(dataset, file=sys.stderr)
            if (
                config.use_pp
                and config.layout != "halo"
                and config.devices != 1
                and config.model in ("gat", "appnp", "dagnn")
            ):
                print(f"--use-pp saves {config.model} an exchange on Halo only", file=sys.stderr)
        if batcher is not None:
            return BatchJob(batcher, model, objective, optimizer)
        lossiness = config.lossiness(config.seed)
        return NodeJob(graphs, model, objective, optimizer, layout, lossiness, config.use_pp)

    return make_job


def _model(dataset: Dataset, trained_on: Dataset, config: Config) -> Predictor:
    signature = Signature.of(transforms.with_features(dataset, trained_on.graph.nodes))
    return Predictor(signature, config, nnx.Rngs(config.seed))


def _transformer(
    dataset: Dataset, graphs: list[Dataset], config: Config
) -> tuple[Predictor, list[Dataset], Config]:
    """The model, its prepared graphs, and the settings once the pattern is checked."""
    if not graphs[0].width:
        ids = np.arange(len(dataset.labels), dtype=np.int32)[:, None]
        graphs = [transforms.with_features(graphs[0], ids)]
    if config.reform != "none" and dataset.graph.edges is not None:
        raise InputError("--reform replaces edges, so it cannot keep the data's edge weights")
    if len(graphs) > 1 and (config.attention == "hybrid" or config.is_clustered):
        graphs = [sequences.joined(graphs)]
    model = _model(dataset, graphs[0], config)
    network = model.network
    graphs = [sequences.with_tokens(one, network.prepare(one.graph)) for one in graphs]
    for one in graphs:
        config = config.suited_to(one.graph)
    config.check_full_attention(1, max(int(np.max(one.graph.n_node)) for one in graphs))
    network.attention = config.scored_attention
    return model, graphs, config
