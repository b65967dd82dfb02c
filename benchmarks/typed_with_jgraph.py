"""A step of RGCN or HGT on DBLP, through `fit`'s trainer."""

import pickle
from functools import partial
from pathlib import Path
from typing import Any

import optax
from flax import nnx

import jgraph
from benchmarks.cases import DROPOUT, LEARNING_RATE, TYPED_SIZES, Prepared
from benchmarks.worker import peak_mib
from jgraph.data import HeteroDataset
from jgraph.training.fit import make_trainer


def prepare(name: str, data: Path) -> Prepared:
    nodes, edges, labels, train = pickle.loads(data.read_bytes())
    splits, before = {"train": train, "val": train, "test": train}, peak_mib()
    graph = jgraph.HeteroGraph(nodes, edges)
    dataset = HeteroDataset("DBLP", graph, labels, splits, node_type="author")
    layers, hidden, heads = TYPED_SIZES
    kind: Any = partial(jgraph.models.HGT, heads=heads) if name == "hgt" else jgraph.models.RGCN
    model = kind(dataset.metadata, hidden, 4, layers=layers, dropout=DROPOUT, rngs=nnx.Rngs(0))
    loader = jgraph.loaders.FullBatchLoader(dataset)
    trainer = make_trainer(model, loader, optimizer=optax.adam(LEARNING_RATE))

    def step() -> float:
        return trainer.train(1)["loss"] or 0.0

    return step, lambda: {"imports and data": before, "arrays": trainer.step.peak_bytes() / 2**20}
