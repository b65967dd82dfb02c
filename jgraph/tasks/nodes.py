"""Node classification on one graph, all of which is trained on in each step."""

import sys
from dataclasses import asdict, dataclass, replace
from typing import Any

import jax
from flax import nnx
from jaxtyping import Array

from jgraph.data import Dataset, load, transforms
from jgraph.errors import InputError, check_option
from jgraph.graph import Graph
from jgraph.sharding.shard import shard
from jgraph.tasks import options
from jgraph.tasks.architecture import ModelSettings
from jgraph.tasks.options import option
from jgraph.tasks.presets import PRESETS
from jgraph.tasks.run import Result, RunSettings, train
from jgraph.training.learner import Learner
from jgraph.training.objectives import CLASSIFICATION
from jgraph.training.run_folder import Row, RunFolder

__all__ = ["Config", "Result", "preset", "run"]


@dataclass(frozen=True, kw_only=True)
class Config(RunSettings, ModelSettings):
    """Train a model to classify the nodes of one graph."""

    data: str = option(free=True)
    """An .npz or Planetoid file; cora, citeseer or pubmed; or synthetic."""
    unit_rows: bool = False
    """Scale each node's features so that their absolute values sum to 1."""
    split: tuple[float, float, float] | None = None
    """Training, validation and test shares: a seeded, stratified split replaces the data's own."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.split is not None and not (min(self.split) >= 0 and sum(self.split) < 1 + 1e-9):
            raise InputError(f"--split needs shares that sum to at most 1, not {self.split}")


def preset(name: str, /, **settings: Any) -> Config:
    """A preset's settings, overridden by those given."""
    check_option("--preset", name, PRESETS)
    common = PRESETS[name]["*"]
    model: Any = settings.get("model", common.get("model", Config.model))
    config = Config(**common | PRESETS[name].get(model, {}) | settings)
    pointless = set(options.without_effect(config)) - set(settings)
    return replace(config, **{name: getattr(Config, name) for name in pointless})


def run(config: Config) -> Result:
    """Train, or resume, the run in `config.out`."""
    config = config.on_this_machine()
    if reasons := options.without_effect(config):
        raise InputError("; ".join(reasons.values()))
    with config.use_kernels():
        source = load(config.data)
        dataset = prepare(source, config)
        model = config.make_model(dataset.width, dataset.classes, config.seed)
        folder = RunFolder(config.out)
        with folder.claim("nodes", source.digest(), asdict(config), options.fixed_defaults(config)):
            if config.progress:
                print(dataset, file=sys.stderr)
            return train(NodeJob(dataset, model, config), folder, config, dataset.name)


def prepare(dataset: Dataset, config: Config) -> Dataset:
    if config.split is not None:
        splits = transforms.stratified_split(dataset.labels, config.split, config.seed)
        dataset = replace(dataset, splits=splits)
    if not dataset.splits["train"].any():
        raise InputError(f"{config.data} has no training nodes")
    return transforms.with_unit_rows(dataset) if config.unit_rows else dataset


class NodeJob:
    def __init__(self, dataset: Dataset, model: nnx.Module, config: Config) -> None:
        self.objective = CLASSIFICATION
        self.graph = shard(dataset.graph, config.make_layout())
        self.labels = self.graph.put(dataset.labels)
        self.masks = self.graph.put({k: mask for k, mask in dataset.splits.items() if mask.any()})
        self.batch = self.graph, self.labels, self.masks["train"]
        sharding = self.graph.tiling.node_sharding
        self.learner = Learner(model, config.make_optimizer(), self._loss, sharding)
        self._scores = jax.jit(self._score)

    def train(self, epoch: int) -> Row:
        step = self.learner.step(*self.batch)
        return {"loss": step.loss, "seconds": step.seconds, "bytes": step.bytes_sent}

    def evaluate(self) -> Row:
        params, buffers, _ = self.learner.state
        scores = jax.device_get(self._scores(params, buffers, self.graph, self.labels, self.masks))
        names = "train_score", "val_score", "test_score", "val_loss"
        return {name: float(str(scores[name])) if name in scores else None for name in names}

    def _loss(self, model: Any, graph: Graph, labels: Array, mask: Array) -> Array:
        return self.objective.loss(model(graph, weights=graph.edges), labels, mask)

    def _score(
        self, params: Any, buffers: Any, graph: Graph, labels: Array, masks: dict[str, Array]
    ) -> dict[str, Array]:
        model = self.learner.model(params, buffers)
        model.eval()
        outputs = model(graph, weights=graph.edges)
        scores = {f"{k}_score": self.objective.score(outputs, labels, masks[k]) for k in masks}
        if "val" in masks:
            scores["val_loss"] = self.objective.loss(outputs, labels, masks["val"])
        return scores
