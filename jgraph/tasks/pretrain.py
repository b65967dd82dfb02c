"""Training one encoder on several graphs without their labels, and scoring it frozen."""

import contextlib
import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import optax
from flax import nnx

from jgraph.config import fields
from jgraph.config.fields import changed, option
from jgraph.errors import InputError
from jgraph.models.augmentation import Sample
from jgraph.models.encoder import Encoder
from jgraph.sampling import subgraphs
from jgraph.sharding import Layout
from jgraph.tasks import run as running
from jgraph.tasks.corpus import Aligned, Corpus, CorpusSettings
from jgraph.tasks.embedder import Embedder
from jgraph.tasks.evaluation import EvaluationSettings, Scores, rounded
from jgraph.tasks.feed import Feed, lay_out
from jgraph.tasks.intake import Intake
from jgraph.tasks.presets import PRETRAIN_PRESETS, from_preset
from jgraph.tasks.pretrain_job import PretrainJob, Samples
from jgraph.tasks.pretrain_model import EncoderSettings
from jgraph.tasks.run_settings import RunSettings
from jgraph.training.boards import Boards, check_wandb
from jgraph.training.optimizer import Optimizer, Schedule, make_optimizer
from jgraph.training.run_folder import RunFolder

__all__ = ["Config", "Result", "preset", "run"]

_EPOCHS = {"ego": 5, "whole": 200}
_NEVER = 10**9


def _with_egos(default: Any, minimum: int | None = None) -> Any:
    return option(default, minimum=minimum, sampling=["ego"])


@dataclass(frozen=True, kw_only=True)
class Config(EvaluationSettings, RunSettings, EncoderSettings, CorpusSettings):
    """Pretrain one encoder on one or more graphs, without labels, and then score it frozen."""

    sampling: Literal["auto", "ego", "whole"] = "auto"
    """Batches of ego graphs, or one whole graph. auto is ego for several or on --layout batch."""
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
    seeds: int = option(1, minimum=1)
    """Pretrain from so many seeds, starting at --seed, and pool the results."""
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
    eval_every: int = option(_NEVER, minimum=1, free=True, probe=[True])
    """Probe after so many epochs too, and keep the best. By default only after the last."""
    wandb: str | None = option(None, free=True)
    """A project on Weights & Biases to log to, as well as to TensorBoard."""

    def __post_init__(self) -> None:
        self.listed_data()
        super().__post_init__()

    def decided(self) -> Self:
        is_ego = len(self.data) > 1 or self.layout == "batch"
        sampling: Any = self.sampling if self.sampling != "auto" else "ego" if is_ego else "whole"
        return replace(self, sampling=sampling, epochs=self.epochs or _EPOCHS[sampling])

    def without_effect(self) -> dict[str, str]:
        reasons = self.unused_by_encoder(len(self.data))
        if len(self.data) == 1 and self.weights is not None:
            reasons["weights"] = "--weights needs several graphs"
        if self.reference is not None and self.weights is None:
            reasons["reference"] = "--reference needs --weights"
        return reasons | fields.without_effect(self.decided())

    def checked(self) -> Self:
        """These settings on this machine, if all of them can go together."""
        config, graphs = self.decided().on_this_machine(), len(self.data)
        if reasons := config.without_effect():
            raise InputError("; ".join(reasons.values()))
        if config.sampling == "whole" and (graphs > 1 or config.layout == "batch"):
            cause = (
                f"takes one graph, not {graphs}" if graphs > 1 else "cannot run on --layout batch"
            )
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
        config.design(graphs)
        return config

    def counts(self, roots: list[int]) -> list[int]:
        """How many ego graphs each graph supplies in an epoch."""
        weights = [Fraction(str(weight)) for weight in self.weights or roots]
        base = int(np.argmax(roots)) if self.reference is None else self.reference
        counts = [weight * roots[base] // weights[base] for weight in weights]
        if not all(counts):
            raise InputError(f"under these --weights, {self.data[counts.index(0)]} gives no roots")
        return counts

    def embedder(self, encoder: Encoder | None, layout: Layout, progress: bool) -> Embedder:
        ego = (self.ego_size, self.pushes) if self.sampling == "ego" else None
        return Embedder(encoder, layout, self.batch_size, ego, progress)

    @property
    def keeps_best(self) -> bool:
        return self.eval_every != _NEVER

    def _sharded_layout(self) -> Literal["batch", "halo"]:
        return "batch" if self.sampling == "ego" else "halo"


@dataclass(frozen=True)
class Result(running.Result):
    """The three scores are the linear probes', as means over the graphs that have one."""

    graphs: dict[str, Scores]
    """Each graph's own probe and few-shot accuracies."""


def preset(name: str, /, **settings: Any) -> Config:
    """A preset's settings, overridden by those given."""
    return from_preset(Config, PRETRAIN_PRESETS, name, settings, "objective")


def run(config: Config) -> Result:
    """Pretrain, or resume, the run in `config.out`. Each of several seeds has a folder in it."""
    config = config.checked()
    with config.use_kernels():
        corpus = config.load()
        config.check_evaluation(corpus)
        config = config.with_text_encoder(corpus)
        graphs = config.align(corpus, config.progress)
        if config.seeds == 1:
            return _train(corpus, graphs, config)
        plan(graphs, config)  # Wrong settings are refused before a folder is made.

        def each_seed(folder: Path) -> Result:
            seeds = range(config.seed, config.seed + config.seeds)
            each = [replace(config, seed=n, seeds=1, out=folder / f"seed-{n}") for n in seeds]
            return _pooled([_train(corpus, graphs, one) for one in each])

        return running.repeated("pretrain", config, corpus, each_seed)


def plan(graphs: list[Aligned], config: Config) -> Callable[[], PretrainJob]:
    """Check the settings against the data. Calling the result samples it, or lays it out."""
    layout, epochs, counts = config.make_layout(), config.epochs or 1, [1]
    roots = [_roots(one, config) for one in graphs]
    if config.sampling == "ego":
        counts = config.counts([len(one) for one in roots])
    elif config.objective.startswith("graphmae") and config.mask_rate * len(graphs[0].features) < 1:
        raise InputError(f"--mask-rate {config.mask_rate} masks none of this graph's nodes")
    steps = -(-sum(counts) // config.batch_size)
    rate = config.learning_rate(epochs * steps, "updates")
    width, rngs = graphs[0].features.shape[1], nnx.Rngs(config.seed)
    model = config.make_model(width, len(graphs), epochs, steps, rngs)

    def probe(encoder: Encoder) -> dict[str, Scores]:
        embed = config.embedder(encoder, layout, config.progress)
        return {one.dataset.name: config.probe_scores(embed, one, config.seed) for one in graphs}

    def make_job() -> PretrainJob:
        adam = make_optimizer(config.optimizer, rate, config.weight_decay)
        optimizer = optax.chain(optax.clip_by_global_norm(config.clip_norm), adam)
        names, samples = (
            [one.dataset.name for one in graphs],
            _samples(graphs, roots, counts, config),
        )
        return PretrainJob(model, names, samples, layout, optimizer, rate, probe)

    return make_job


def _roots(graph: Aligned, config: Config) -> np.ndarray:
    takes_all = config.roots == "all" or not len(graph.labelled_nodes)
    return np.arange(len(graph.features)) if takes_all else graph.labelled_nodes


def _samples(
    graphs: list[Aligned], roots: list[np.ndarray], counts: list[int], config: Config
) -> Samples:
    layout, first = config.make_layout(), np.zeros(1, int)
    if config.sampling == "whole":
        part = graphs[0].features, subgraphs.whole(graphs[0].graph)
        only = first, lay_out([part], [first], layout, None)
        return lambda _: iter([only])
    sizes = config.ego_size, config.pushes, config.progress
    parts = [
        (one.features, subgraphs.ego_graphs(one.graph, own, *sizes))
        for one, own in zip(graphs, roots, strict=True)
    ]
    feed = Feed(parts, counts, config.batch_size, layout, config.seed)

    def samples(epoch: int) -> Iterator[tuple[np.ndarray, Sample]]:
        return ((feed.sources(members), sample) for members, sample in feed.samples(epoch))

    return samples


def _train(corpus: Corpus, graphs: list[Aligned], config: Config) -> Result:
    make_job = plan(graphs, config)
    with contextlib.ExitStack() as stack:

        def make_logging_job() -> PretrainJob:
            job, folder = make_job(), RunFolder(config.out).path
            boards = Boards(folder, config.wandb, asdict(config))
            job.boards = stack.enter_context(contextlib.closing(boards))
            return job

        def scores(job: PretrainJob) -> dict[str, Any]:
            embed = config.embedder(job.encoder, config.make_layout(), config.progress)
            each = zip(job.probed().items(), graphs, strict=True)
            found = {
                n: own | config.few_shot_scores(embed, one, config.seed) for (n, own), one in each
            }
            return {"graphs": found}

        first = corpus.datasets[0]
        planned = running.Plan(make_logging_job, Intake(encodings=first.encodings))
        return running.train("pretrain", config, corpus, planned, Result, scores)


def _pooled(results: list[Result]) -> Result:
    """Means over the seeds, and deviations over all their runs."""

    def pooled(each: list[Scores], name: str) -> float:
        values = [scores[name] for scores in each]
        if not name.endswith("_deviation"):
            return statistics.fmean(values)
        means = [scores[name.removesuffix("_deviation")] for scores in each]
        return math.sqrt(np.mean(np.square(values)) + np.var(means))

    graphs = {}
    for graph, first in results[0].graphs.items():
        each = [result.graphs[graph] for result in results]
        graphs[graph] = first | rounded(
            {name: pooled(each, name) for name in first if name != "ways"}
        )
    return replace(Result(**running.mean_fields(results)), graphs=graphs)
