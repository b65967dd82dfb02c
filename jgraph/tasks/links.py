"""Predicting which pairs of one graph's nodes are linked."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd

from jgraph.config import validate
from jgraph.config.data import FileSettings, check_shares
from jgraph.config.fields import changed, naming_flags, option
from jgraph.config.model import TRANSFORMERS
from jgraph.config.parallel import use_kernels
from jgraph.data import Dataset, to_scipy, transforms
from jgraph.data.images import Images
from jgraph.data.io.mapped import in_memory
from jgraph.data.io.sources import only_graphs
from jgraph.data.schema import DataSchema
from jgraph.data.transforms.pairs import Pairs
from jgraph.data.transforms.pipeline import NodePipeline
from jgraph.errors import InputError
from jgraph.inference import tables
from jgraph.inference.forward import Inference, ids_of
from jgraph.inference.saved_run import SavedRun
from jgraph.loaders.links import LinkLoader
from jgraph.planner import search
from jgraph.sharding import Layout
from jgraph.tasks import sources, supervised
from jgraph.tasks.job import Job, Task, make_optimizer, over_seeds
from jgraph.tasks.presets.choosing import from_preset
from jgraph.tasks.presets.links import LINK_PRESETS
from jgraph.tasks.supervised import WholeGraphSettings
from jgraph.training import losses, result
from jgraph.training.hooks import Hook
from jgraph.training.metrics import Metric, as_float, average_precision, hits, roc_auc
from jgraph.training.objective import OutputLoss

__all__ = ["Config", "Result", "preset", "run"]


@dataclass(frozen=True, kw_only=True)
class Config(WholeGraphSettings, FileSettings):
    """Train a model to tell linked pairs of nodes from others. A pair has no direction."""

    split: tuple[float, float, float] = (0.85, 0.05, 0.1)
    """The shares of the linked pairs for training, validation and test."""
    negatives: int = option(1, minimum=1, below=1000)
    """The unlinked pairs that an epoch draws for each linked one."""
    metric: Literal["roc_auc", "hits"] = "roc_auc"
    """What chooses the best epoch. The result has both."""
    metrics: tuple[Literal["average_precision"], ...] = option((), free="until finished")
    """More scores to report."""
    class_weights: Literal["none", "balanced"] = "none"
    """balanced gives the linked pairs as much weight in the loss as all the --negatives."""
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


@dataclass(frozen=True)
class Result(result.Result):
    """The training pairs are not scored."""

    test: dict[str, float]
    """`roc_auc` and `hits@K` on the test pairs."""
    common_neighbours: dict[str, float]
    """The same for the number of neighbours that a pair shares in the training graph."""


def preset(name: str, /, **settings: Any) -> Config:
    """A preset's settings, overridden by those given."""
    return from_preset(Config, without_effect, LINK_PRESETS, name, settings)


def run(config: Config) -> Result:
    """Train, or resume, the run in `config.out`. Each of several seeds has a folder in it."""
    chooses_layout, config = config.layout == "auto", checked(config)
    with use_kernels(config), naming_flags(config):
        source = only_graphs(sources.read_for_run(config, config.out, keeps_sparse=True))
        if source.level == "graphs":
            raise InputError(f"links takes one graph, and {config.data} is a set of many")
        task = Task("links", source, Result)

        def run_one(settings: Config) -> dict[str, Any]:
            return make_job(source, settings, chooses_layout).run(task)

        return Result(**over_seeds(task, config, run_one, partial(make_job, source)))


def without_effect(config: Config) -> dict[str, str]:
    reasons = validate.without_effect(config)
    reasons.pop("hidden", None)
    if config.is_clustered:
        reasons["reorder"] = "--reorder and --reform are for nodes and graphs, not links"
    if config.directed:
        reasons["directed"] = "--directed cannot go with links, whose pairs have no direction"
    if config.class_weights != "none" and config.negatives == 1:
        reasons["class_weights"] = "--class-weights needs --negatives above 1"
    return reasons


def checked(config: Config) -> Config:
    return supervised.checked_for_one_graph(config, without_effect)


def pipeline(config: Config) -> NodePipeline:
    return supervised.node_pipeline(config, has_new_nodes=False, undirected=True)


def make_job(source: Dataset, given: Config, chooses_layout: bool = False) -> Job:
    """Messages pass along the training pairs only, also when the others are scored."""
    pairs = Pairs(source.graph, given.split, given.seed)
    everyone = {"train": np.ones(pairs.nodes, bool)}
    dataset = replace(
        source, labels=np.zeros(pairs.nodes, np.int32), splits=everyone, level="nodes"
    )
    is_trained = pairs.is_trained(dataset.graph.senders, dataset.graph.receivers)
    dataset = pipeline(given)(transforms.with_kept_edges(dataset, is_trained))
    model, graphs, config = supervised.node_model(dataset, [dataset], given, outputs=given.hidden)
    sizes = {split: len(keys) for split, keys in pairs.linked.items()}
    fewest = min(sizes["test"], sizes["val"]) if config.metric == "hits" else sizes["test"]
    if 0 < fewest < config.hits_at:
        message = f"with {fewest} unlinked pairs in a split, Hits@{config.hits_at} is always 1"
        warnings.warn(f"{message}; lower --hits-at", stacklevel=1)
    scored = {
        "roc_auc": Metric(roc_auc),
        f"hits@{config.hits_at}": Metric(partial(hits, config.hits_at)),
    }
    weights = None
    if config.class_weights == "balanced":
        weights = losses.balanced(np.array([[config.negatives], [1]]))
    options = {
        "optimizer": make_optimizer(config, config.epochs, "epochs"),
        "loss": OutputLoss(partial(losses.binary_cross_entropy, weights=weights)),
        "metrics": scored | dict.fromkeys(config.metrics, Metric(average_precision)),
        "monitor": list(scored)[config.metric == "hits"],
        "hooks": [supervised.lossy_halos(config), _CommonNeighbours(pairs, scored)],
    }
    # Scoring the pairs costs the same on every layout.
    problem = search.Problem(graphs[0], model, losses.cross_entropy) if chooses_layout else None
    split = "/".join(f"{size:,}" for size in sizes.values())
    return Job(
        supervised.with_planned_layout(config, given, problem),
        model,
        LinkLoader(graphs[0], pairs, config.negatives),
        DataSchema.of(source, dataset, model.signature, config.scored_attention),
        options,
        config.patience,
        [f"{source.describe()}\n  linked pairs: split {split}"],
    )


class _CommonNeighbours(Hook):
    """Sets the model's test scores beside those of counting shared neighbours."""

    def __init__(self, pairs: Pairs, scored: dict[str, Metric]) -> None:
        self._pairs, self._scored = pairs, scored

    def on_result(self, result: dict[str, Any]) -> None:
        result |= {"test": {}, "common_neighbours": {}}
        if not len(linked := self._pairs.linked["test"]):
            return
        shared = self._pairs.common_neighbours(np.append(linked, self._pairs.unlinked["test"]))
        is_linked, everyone = np.arange(len(shared)) < len(linked), np.ones(len(shared), bool)
        for name, metric in self._scored.items():
            result["test"][name] = result["scores"]["test"][name]
            counted = jax.jit(metric.measure)(shared, is_linked, everyone)
            result["common_neighbours"][name] = as_float(counted)


class _Candidates(Inference):
    own_flags = "top", "nodes", "embeddings"

    def tables(
        self, source: Dataset | Images, layout: Layout, request: Any
    ) -> Iterator[pd.DataFrame]:
        dataset = in_memory(only_graphs(source))
        ids = ids_of(dataset)
        asked = _asked(ids, request.nodes) if request.nodes else np.arange(len(ids))
        rows = self.outputs(dataset, layout)
        if request.embeddings:
            return iter([tables.of_embeddings(ids, rows)])
        bare = replace(dataset, graph=dataset.graph._replace(edges=None))
        links = to_scipy(transforms.with_both_directions(bare))
        return iter([tables.of_candidates(ids, rows, links, asked, request.top)])


def _asked(ids: np.ndarray, given: tuple[str, ...]) -> np.ndarray:
    names = [str(name) for name in dict.fromkeys([given] if isinstance(given, str) else given)]
    places = pd.Index(ids.astype(str)).get_indexer(names)
    if (places < 0).any():
        raise InputError(f"--nodes {names[places.argmin()]} is not a node of the graph")
    return places


def inference(saved: SavedRun) -> Inference:
    trained = saved.settings(Config)
    make_model = partial(supervised.restored_model, saved, trained)
    return _Candidates(saved.schema, make_model, pipeline(trained), heads=trained.heads)
