"""Training on users' items, or on triples."""

import warnings
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from flax import nnx

from jgraph.data import HeteroDataset, HeteroGraph
from jgraph.data.hetero import Metadata, Relation
from jgraph.data.links import Links
from jgraph.data.schema import DataSchema, Signature
from jgraph.data.transforms.pipeline import HeteroPipeline
from jgraph.data.transforms.queries import Queries
from jgraph.loaders.items import ItemLoader
from jgraph.loaders.triples import TripleLoader
from jgraph.models.kge import ComplEx, DistMult, RotatE
from jgraph.models.lightgcn import LightGCN
from jgraph.models.ranker import Ranker, TypedRanker
from jgraph.tasks.job import Job, make_optimizer
from jgraph.tasks.links.config import Config
from jgraph.tasks.links.scoring import ItemScores, TripleScores, cold
from jgraph.tasks.task_model import make_network
from jgraph.training.train_state import node_types_of

_OF_TRIPLES = {"complex": ComplEx, "distmult": DistMult, "rotate": RotatE}


def pipeline(config: Config) -> HeteroPipeline:
    keeps = config.node_inputs == "auto"
    return HeteroPipeline(keeps_features=keeps, unit_rows=config.unit_rows, rescale=config.rescale)


def graph_for(queries: Queries, config: Config) -> HeteroDataset:
    """That of the training links, with only what the model reads."""
    if config.model == "lightgcn":
        dataset: Any = queries.links.dataset
        nodes = {name: dataset.graph.nodes[name] for name in queries.types}
        bare = HeteroGraph(nodes, {queries.links.relation: queries.links.ends})  # type: ignore[dict-item]
        links = replace(queries.links, dataset=replace(dataset, graph=bare))
        queries = Queries(links, queries.owners)
    return queries.training_graph(with_triples=config.encoder != "none")


def make_model(
    config: Config, metadata: Metadata, relation: Relation | None, relations: int, seed: int
) -> Ranker:
    """For the `relation` from users to items, or else for triples of so many `relations`."""
    rngs = nnx.Rngs(jax.random.key(seed))
    if relation is None:
        encoder = None
        if config.encoder != "none":
            encoder = make_network(config.network, metadata, config.hidden, rngs)
        sizes = metadata.node_types[0].nodes, relations, config.hidden
        kind = _OF_TRIPLES[config.model]
        weight = config.regularization
        if weight is None:
            weight = float(np.clip(sizes[0] ** 0.5 / 2000, 0.01, 0.1))
        return kind(*sizes, regularization=weight, encoder=encoder, rngs=rngs)
    if config.model == "lightgcn":
        options: dict[str, Any] = {"layers": config.layers, "dropout": config.dropout}
        return LightGCN(metadata, relation, config.hidden, **options, rngs=rngs)
    return TypedRanker(make_network(config, metadata, config.hidden, rngs), relation[::2])


def make_job(links: Links, config: Config) -> Job:
    queries = Queries.split(links, config.split, config.seed)
    source = graph_for(queries, config)
    dataset: Any = pipeline(config)(source)
    model = make_model(config, dataset.metadata, links.relation, queries.relations, config.seed)
    loader: ItemLoader | TripleLoader
    if links.relation is None:
        trained = queries.answers(["train"])
        loader = TripleLoader(dataset, trained, config.batch_size, config.negatives)
    else:
        loader = ItemLoader(dataset, links.relation, config.regularization or 0.0)
    scores = (TripleScores if links.relation is None else ItemScores)(config, queries, loader)
    options = {
        "optimizer": make_optimizer(config, config.epochs, "epochs", len(loader)),
        "loss": loader.loss,
        "metrics": {},
        "hooks": [scores],
    }
    _check_inputs(queries, config)
    signature = Signature(
        "nodes", 0, config.hidden, queries.anchors, None, 0, None, dataset.metadata
    )
    learned = sorted(set(node_types_of(model).values()))
    split = "/".join(f"{size:,}" for size in queries.sizes().values())
    notes = "\n  ".join([links.describe(), *queries.notes, f"links: split {split}"])
    schema = DataSchema.of(source, dataset, signature, None, learned)
    return Job(config, model, loader, schema, options, config.patience, [notes])


def _check_inputs(queries: Queries, config: Config) -> None:
    dataset: Any = queries.links.dataset
    if config.model == "lightgcn" and len(dataset.graph.edges) > 1:
        message = "lightgcn reads only the relation that it predicts, unlike --model rgcn"
        warnings.warn(message, stacklevel=1)
    asking = np.unique(queries.of(["val", "test"])[0])
    if unseen := np.count_nonzero(cold(queries, config)[asking]):
        if queries.links.relation is None:
            message = (
                f"{unseen:,} entities of the held-out triples are in no training triple. Their "
                "triples are scored too, and will rank by chance"
            )
        else:
            message = (
                f"{unseen:,} users of the held-out links have none in training, and are given the "
                "most popular items"
            )
        warnings.warn(message, stacklevel=1)
