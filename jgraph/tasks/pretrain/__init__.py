"""Training one encoder on several graphs without their labels, and scoring it frozen."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import optax
import pandas as pd
from flax import nnx

from jgraph.config.fields import NEVER, naming_flags
from jgraph.config.parallel import (
    LayoutName,
    use_kernels,
)
from jgraph.data import Dataset
from jgraph.data.images import Images
from jgraph.data.io.sources import only_graphs
from jgraph.data.schema import DataSchema
from jgraph.errors import InputError
from jgraph.inference import tables
from jgraph.inference.forward import Inference, ids_of
from jgraph.inference.saved_run import SavedRun
from jgraph.loaders.ego import EgoGraphLoader, Part, sample_of
from jgraph.models.encoder import Encoder
from jgraph.sampling import subgraphs
from jgraph.sharding import Layout
from jgraph.tasks.job import Job, Task, learning_rate, over_seeds
from jgraph.tasks.presets.choosing import DEFAULT, from_preset
from jgraph.tasks.presets.pretrain import PRETRAIN_PRESETS
from jgraph.tasks.pretrain.config import (
    Config,
    checked,
    decided,
    make_embedder,
    root_counts,
    sharded_layout,
    without_effect,
)
from jgraph.tasks.pretrain.corpus import (
    Aligned,
    Corpus,
    align,
    load_corpus,
    with_text_encoder,
)
from jgraph.tasks.pretrain.evaluation import (
    Scores,
    check_evaluation,
    rounded,
)
from jgraph.tasks.pretrain.hooks import Figures, Probes, StepLogger
from jgraph.tasks.pretrain.model import design, make_model
from jgraph.training import optimizer, result
from jgraph.training.run_folder import StoredRun, agreed

__all__ = ["Config", "Result", "preset", "run"]


@dataclass(frozen=True)
class Result(result.Result):
    """The three scores are the linear probes', as means over the graphs that have one."""

    graphs: dict[str, Scores]
    """Each graph's own probe and few-shot accuracies."""


def preset(name: str, /, **settings: Any) -> Config:
    """A preset's settings, overridden by those given. `default` has none for ego graphs."""
    if name == DEFAULT and decided(plain := Config(**settings)).sampling == "ego":
        return plain
    return from_preset(Config, without_effect, PRETRAIN_PRESETS, name, settings, "objective")


def run(config: Config) -> Result:
    """Pretrain, or resume, the run in `config.out`. Each of several seeds has a folder in it."""
    config = checked(config)
    with use_kernels(config), naming_flags(config):
        corpus = load_corpus(config, ogb_texts=not agreed(partial(_began_on_features, config)))
        check_evaluation(config, corpus)
        config = with_text_encoder(config, corpus)
        graphs, task = align(config, corpus, config.progress), Task("pretrain", corpus, Result)

        def run_one(settings: Config) -> dict[str, Any]:
            job = make_job(graphs, settings)
            logger = StepLogger(StoredRun(settings.out).path, settings.wandb, asdict(settings))
            job.options["hooks"].append(logger)
            return job.run(task)

        return Result(**over_seeds(task, config, run_one, partial(make_job, graphs), _pooled))


def _began_on_features(config: Config) -> bool:
    """Such a run goes on with them, even if texts have since been put beside its data."""
    folder = StoredRun(config.out)
    if config.text_encoder is not None or not folder.settings.is_file():
        return False
    return folder.record()["settings"].get("text_encoder") is None


def make_job(graphs: list[Aligned], config: Config) -> Job:
    """Check the settings against the data."""
    epochs, counts, is_ego = config.epochs or 1, [1], config.sampling == "ego"
    roots = [_roots(one, config) for one in graphs]
    if is_ego:
        counts = root_counts(config, [len(one) for one in roots])
    elif config.objective.startswith("graphmae") and config.mask_rate * len(graphs[0].features) < 1:
        raise InputError(f"--mask-rate {config.mask_rate} masks none of this graph's nodes")
    steps = -(-sum(counts) // config.batch_size)
    rate = learning_rate(config, epochs * steps, "updates")
    width, first = graphs[0].features.shape[1], graphs[0].dataset
    model = make_model(config, width, len(graphs), epochs, steps, nnx.Rngs(config.seed))

    def make_parts() -> list[Part]:
        if not is_ego:
            return [(graphs[0].features, subgraphs.whole(graphs[0].graph))]
        sizes = config.ego_size, config.pushes, config.progress
        return [
            (one.features, subgraphs.ego_graphs(one.graph, own, *sizes))
            for one, own in zip(graphs, roots, strict=True)
        ]

    adam = optimizer.make_optimizer(config.optimizer, rate, config.weight_decay)
    names = [one.dataset.name for one in graphs]
    options = {
        "optimizer": optax.chain(optax.clip_by_global_norm(config.clip_norm), adam),
        "loss": lambda model, batch: model.loss(sample_of(batch)),
        "metrics": {},
        "mode": "last" if config.eval_every == NEVER else "max",
        "hooks": [Figures(model, names, rate), Probes(graphs, config)],
    }
    loader = EgoGraphLoader(first, make_parts, counts, config.batch_size if is_ego else None)
    return Job(config, model, loader, DataSchema(encodings=first.encodings), options)


def _roots(graph: Aligned, config: Config) -> np.ndarray:
    takes_all = config.roots == "all" or not len(graph.labelled_nodes)
    return np.arange(len(graph.features)) if takes_all else graph.labelled_nodes


def _pooled(results: list[dict[str, Any]]) -> dict[str, Any]:
    """Means over the seeds, and deviations over all their runs."""

    def pooled(each: list[Scores], name: str) -> float:
        values = [scores[name] for scores in each]
        if not name.endswith("_deviation"):
            return statistics.fmean(values)
        means = [scores[name.removesuffix("_deviation")] for scores in each]
        return math.sqrt(np.mean(np.square(values)) + np.var(means))

    graphs = {}
    for graph, first in results[0]["graphs"].items():
        each = [one["graphs"][graph] for one in results]
        graphs[graph] = first | rounded(
            {name: pooled(each, name) for name in first if name != "ways"}
        )
    return {"graphs": graphs}


def stored_encoder(saved: SavedRun, trained: Config) -> Encoder:
    width = saved.checkpoint["job"]["in_width"]
    encoder = Encoder(width, design(trained, len(trained.data)), nnx.Rngs(0))
    saved.restore(encoder, "encoder.")
    return encoder


@dataclass(frozen=True, kw_only=True)
class _Embeddings(Inference):
    trained: Config

    @property
    def sharded_layout(self) -> LayoutName:
        return sharded_layout(self.trained)

    @property
    def ogb_texts(self) -> bool:
        return self.trained.text_encoder is not None

    def tables(
        self, source: Dataset | Images, layout: Layout, request: Any
    ) -> Iterator[pd.DataFrame]:
        dataset = only_graphs(source)
        if dataset.level == "graphs":
            raise InputError(f"the model takes one graph, unlike {dataset}")
        encoder, ids = self.make_model(), ids_of(dataset)
        (aligned,) = align(self.trained, Corpus([dataset]), False, encoder.in_width)
        embed = make_embedder(self.trained, encoder, layout, request.progress)
        return iter([tables.of_embeddings(ids, embed(aligned, np.arange(len(ids))))])


def inference(saved: SavedRun) -> Inference:
    trained = saved.settings(Config)
    return _Embeddings(saved.schema, partial(stored_encoder, saved, trained), trained=trained)
