"""The settings of the `pretrain` task."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal

import numpy as np

from jgraph.config import fields
from jgraph.config.fields import NEVER, changed, option, refuse
from jgraph.config.parallel import LayoutName, on_this_machine
from jgraph.config.trainer import RunSettings
from jgraph.data.io.parts import PartitionFolder
from jgraph.errors import InputError
from jgraph.models.encoder import Encoder
from jgraph.sharding import Layout
from jgraph.tasks.pretrain.corpus import (
    CorpusSettings,
)
from jgraph.tasks.pretrain.embedder import Embedder
from jgraph.tasks.pretrain.evaluation import EvaluationSettings
from jgraph.tasks.pretrain.model import EncoderSettings, design, unused_by_encoder
from jgraph.training.loggers import check_wandb
from jgraph.training.optimizer import Optimizer, Schedule

_EPOCHS = {"ego": 5, "whole": 200}


def _with_egos(default: Any, minimum: int | None = None) -> Any:
    return option(default, minimum=minimum, sampling=["ego"])


@dataclass(frozen=True, kw_only=True)
class Config(EvaluationSettings, RunSettings, EncoderSettings, CorpusSettings):
    """Pretrain one encoder on one or more graphs, without labels, and then score it frozen."""

    sampling: Literal["auto", "ego", "whole"] = "auto"
    """Batches of ego graphs, or one whole graph. auto is ego for several, for a mapped folder, or
    on --layout batch."""
    batch_size: int = _with_egos(64, 1)
    """The ego graphs in a step, over all devices."""
    ego_size: int = _with_egos(256, 1)
    """The most nodes in an ego graph."""
    pushes: int = _with_egos(1000, 1)
    """The most steps in which the sampler spreads a root's PageRank."""
    roots: Literal["splits", "all"] = _with_egos("splits")
    """The nodes of the three splits, or all. A graph without node splits gives all."""
    weights: tuple[float, ...] | None = _with_egos(None)
    """Each graph's share of an epoch; by default its number of roots."""
    reference: int | None = _with_egos(None, 0)
    """The graph whose roots an epoch takes once each, from 0; by default that with the most."""
    epochs: int | None = changed(RunSettings, "epochs", None)  # type: ignore[assignment]
    """By default 200 on a whole graph, and 5 of ego graphs."""
    optimizer: Optimizer = "adamw"
    """adam adds the weight decay to the gradient, and adamw to the update."""
    lr: float = changed(RunSettings, "lr", 1e-3)
    """The peak learning rate."""
    weight_decay: float = changed(RunSettings, "weight_decay", 0.04)
    """This times each parameter is its decay."""
    schedule: Schedule = "cosine"
    """How the rate falls by the end of the run: to zero, or if polynomial to --end-lr."""
    warmup: int = changed(RunSettings, "warmup", 0)
    """The updates over which the rate first rises."""
    clip_norm: float = option(3.0, minimum=1e-9)
    """The largest norm of the whole gradient."""
    eval_every: int = option(NEVER, minimum=1, free=True, probe=[True])
    """Probe after so many epochs too, and keep the best. By default only after the last."""
    wandb: str | None = option(None, free=True)
    """A project on Weights & Biases to log to, as well as to TensorBoard."""

    def __post_init__(self) -> None:
        self.listed_data()
        super().__post_init__()


def decided(config: Config) -> Config:
    is_mapped = any(one and one.is_mapped for one in map(PartitionFolder.at, config.data))
    is_ego = len(config.data) > 1 or config.layout == "batch" or is_mapped
    sampling = config.sampling if config.sampling != "auto" else "ego" if is_ego else "whole"
    return replace(config, sampling=sampling, epochs=config.epochs or _EPOCHS[sampling])


def without_effect(config: Config) -> dict[str, str]:
    reasons = unused_by_encoder(config, len(config.data))
    if len(config.data) == 1 and config.weights is not None:
        reasons["weights"] = "--weights needs several graphs"
    if config.reference is not None and config.weights is None:
        reasons["reference"] = "--reference needs --weights"
    return reasons | fields.without_effect(decided(config))


def checked(config: Config) -> Config:
    """These settings on this machine, if all of them can go together."""
    config, graphs = decided(config), len(config.data)
    config = on_this_machine(config, sharded_layout(config))
    refuse(without_effect(config))
    if config.sampling == "whole" and (graphs > 1 or config.layout == "batch"):
        cause = f"takes one graph, not {graphs}" if graphs > 1 else "cannot run on --layout batch"
        raise InputError(f"--sampling whole, which a preset may have set, {cause}")
    weights = config.weights
    if weights is not None and (
        len(weights) != graphs or not all(0 < w < math.inf for w in weights)
    ):
        raise InputError(f"--weights needs a number above 0 for each of the {graphs} graphs")
    if (config.reference or 0) >= graphs:
        raise InputError(f"--reference {config.reference} is not among 0 to {graphs - 1}")
    if config.wandb is not None:
        check_wandb()
    design(config, graphs)
    return config


def root_counts(config: Config, roots: list[int]) -> list[int]:
    """How many ego graphs each graph supplies in an epoch."""
    weights = [Fraction(str(weight)) for weight in config.weights or roots]
    base = int(np.argmax(roots)) if config.reference is None else config.reference
    counts = [weight * roots[base] // weights[base] for weight in weights]
    if not all(counts):
        raise InputError(f"under these --weights, {config.data[counts.index(0)]} gives no roots")
    return counts


def make_embedder(
    config: Config, encoder: Encoder | None, layout: Layout, progress: bool
) -> Embedder:
    ego = (config.ego_size, config.pushes) if config.sampling == "ego" else None
    return Embedder(encoder, layout, config.batch_size, ego, progress)


def sharded_layout(config: Config) -> LayoutName:
    return "batch" if config.sampling == "ego" else "halo"
