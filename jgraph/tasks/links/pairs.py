"""Training on the pairs of a plain graph."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from jgraph.data import Dataset, transforms
from jgraph.data.dataset import has_weights
from jgraph.data.links import Links
from jgraph.data.schema import DataSchema
from jgraph.data.transforms.neighbourhoods import Neighbourhoods
from jgraph.data.transforms.pairs import Pairs
from jgraph.data.transforms.pipeline import NodePipeline
from jgraph.loaders.links import LinkLoader, WholeLinkLoader
from jgraph.planner import search
from jgraph.tasks import supervised
from jgraph.tasks.job import Job, make_optimizer
from jgraph.tasks.links.config import Config
from jgraph.tasks.links.scoring import PairScores
from jgraph.training import losses
from jgraph.training.objective import OutputLoss

_FEWEST_STEPS, _LARGEST_BATCH, _SAMPLED_BATCH = 8, 2**13, 2**10


def pipeline(config: Config) -> NodePipeline:
    """NCN counts degrees by itself, without the links that it is asked about."""
    found = supervised.node_pipeline(config, has_new_nodes=False, undirected=True)
    if config.model == "ncn" and config.node_inputs != "embeddings":
        return replace(found, without_features="ones")
    return found


def unlabelled(dataset: Dataset) -> Dataset:
    nodes = int(dataset.graph.n_node.sum())
    everyone = {"train": np.ones(nodes, bool)}
    return replace(dataset, labels=np.zeros(nodes, np.int32), splits=everyone, level="nodes")


def make_job(links: Links, given: Config, chooses_layout: bool) -> Job:
    """Messages pass along the training pairs only, also when the others are scored."""
    source, pairs = links.dataset, Pairs(links, given.split, given.seed, given.directed)
    trained, neighbourhoods = pairs.ends(pairs.linked["train"]), None
    if given.model == "ncn":
        neighbourhoods = Neighbourhoods(trained, pairs.nodes, given.directed)
        if has_weights(source):
            warnings.warn("ncn does not read the edges' weights", stacklevel=1)
    if has_weights(source) and neighbourhoods is None:
        is_trained = pairs.is_trained(source.graph.senders, source.graph.receivers)
        dataset = transforms.with_kept_edges(source, is_trained)
    else:
        dataset = transforms.with_edges(source, trained[0], trained[1], None)
    dataset = pipeline(given)(unlabelled(dataset))
    model, graphs, config = supervised.node_model(
        dataset, [dataset], given, outputs=given.hidden, directed=given.directed
    )
    _check_hits(pairs, config)
    loader = _loader(graphs[0], pairs, neighbourhoods, config)
    weights = None
    if config.class_weights == "balanced":
        weights = losses.balanced(np.array([[config.negatives], [1]]))
    loss = partial(losses.binary_cross_entropy, weights=weights)
    scores = PairScores(config, pairs, loader, loss)
    options = {
        "optimizer": make_optimizer(config, config.epochs, "epochs", len(loader)),
        "loss": OutputLoss(loss),
        "metrics": {},
        "hooks": [*[supervised.lossy_halos(config)] * config.is_one_step, scores],
    }
    problem = None
    if chooses_layout and config.is_one_step:  # Scoring the pairs costs the same on every layout.
        problem = search.Problem(graphs[0], model, losses.cross_entropy)
    split = "/".join(f"{len(keys):,}" for keys in pairs.linked.values())
    return Job(
        supervised.with_planned_layout(config, given, problem),
        model,
        loader,
        DataSchema.of(source, dataset, model.signature, config.scored_attention),
        options,
        config.patience,
        ["\n  ".join([links.describe(), *pairs.notes, f"linked pairs: split {split}"])],
    )


def _loader(
    dataset: Dataset, pairs: Pairs, neighbourhoods: Neighbourhoods | None, config: Config
) -> LinkLoader:
    if config.is_one_step:
        return WholeLinkLoader(dataset, pairs, config.negatives)
    links, most = len(pairs.linked["train"]), _SAMPLED_BATCH if config.fanout else _LARGEST_BATCH
    size = config.batch_size or -(-links // max(_FEWEST_STEPS, -(-links // most)))
    if neighbourhoods is not None and size >= links > 1:
        message = "with all links in one batch, ncn trains on a graph without any"
        warnings.warn(f"{message}; lower --batch-size", stacklevel=1)
    return LinkLoader(dataset, pairs, config.negatives, size, neighbourhoods, config.fanout)


def _check_hits(pairs: Pairs, config: Config) -> None:
    splits = ("val", "test") if config.metric == "hits" else ("test",)
    fewest = min(pairs.unlinked[split].size for split in splits)
    if 0 < fewest < config.hits_at:
        message = f"with {fewest} unlinked pairs in a split, Hits@{config.hits_at} is always 1"
        then = ", and the validation loss chooses the best epoch" * (config.metric == "hits")
        warnings.warn(f"{message}{then}; lower --hits-at", stacklevel=1)
