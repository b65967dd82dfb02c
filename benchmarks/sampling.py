"""Sampled training: an epoch beside PyG's `NeighborLoader`, and accuracy beside the whole graph."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Literal

import numpy as np
import optax
import tyro
from flax import nnx

import jgraph
from benchmarks.cases import BATCH_SIZE, DROPOUT, FANOUT, LEARNING_RATE
from benchmarks.processes import save_graph
from jgraph.data.collate import in_batches
from jgraph.loaders import NeighborLoader
from jgraph.tasks import nodes
from jgraph.training.fit import make_trainer


def main(
    part: Literal["epoch", "accuracy"],
    /,
    data: Path | None = None,
    peer_python: Path = Path(sys.executable),
    dropout: float = DROPOUT,
    workers: int = 0,
    variants: tuple[str, ...] = ("matrix", "blocks"),
    seeds: int = 3,
) -> None:
    """Print one part's figures.

    Args:
        part: which measurement to make.
        data: for the accuracy, a folder with facebook.
        peer_python: a Python that has PyG with pyg-lib, such as conda-forge's.
        dropout: on each layer's input.
        workers: the processes that sample for PyG.
        variants: PyG's ways to compute a batch, out of edges, matrix and blocks.
        seeds: how many seeds the accuracy is the mean of.
    """
    if part == "accuracy":
        accuracy((data or sys.exit("the accuracy needs --data")) / "facebook", seeds)
        return
    with tempfile.TemporaryDirectory() as folder:
        print(save_graph("large", None, path := Path(folder) / "large.npz"))
        print("jgraph", json.dumps(with_jgraph(path, dropout)), flush=True)
        for variant in variants:
            arguments = "-m", "benchmarks.sampling_with_pyg", path, dropout, workers, variant
            command = map(str, [peer_python, "-W", "ignore", *arguments])
            subprocess.run(list(command), cwd=Path(__file__).parents[1], check=True)


def with_jgraph(path: Path, dropout: float) -> dict[str, Any]:
    dataset = jgraph.load(path)
    sizes = dataset.width, 256, dataset.classes
    model = jgraph.models.GraphSAGE(*sizes, layers=len(FANOUT), dropout=dropout, rngs=nnx.Rngs(0))
    loader = NeighborLoader(dataset, FANOUT, BATCH_SIZE)
    trainer = make_trainer(model, loader, optimizer=optax.adam(LEARNING_RATE))
    found: dict[str, Any] = {}
    for epoch, name in enumerate(["first epoch", "epoch"], 1):
        start = time.perf_counter()
        found[f"{name}'s loss"] = trainer.train(epoch)["loss"]
        found[name] = time.perf_counter() - start
    start = time.perf_counter()
    found["batches a second"] = sum(1 for _ in loader.epoch(3)) / (time.perf_counter() - start)
    trained = np.random.default_rng(0).permutation(np.flatnonzero(dataset.splits["train"]))
    start = time.perf_counter()
    edges = [len(loader._sampler(own, 0).edge_ids) for own in in_batches(trained, BATCH_SIZE)]
    found["sampled edges a second"] = sum(edges) / (time.perf_counter() - start)
    return found | {
        "edges a batch": np.median(edges),
        "compilations": len(trainer.step._steps._made),
    }


def accuracy(data: Path, seeds: int) -> None:
    for fanout in (), FANOUT[1:]:
        with tempfile.TemporaryDirectory() as out:
            settings: dict[str, Any] = {"data": data, "out": out, "seeds": seeds, "progress": False}
            result = nodes.run(
                nodes.preset("default", model="graphsage", fanout=fanout, **settings)
            )
            dataset, exact = jgraph.load(data, sparse=True), []
            for run in Path(out).glob("seed-*"):
                answers = jgraph.predict(run).prediction
                is_right = answers == np.array(dataset.class_names)[dataset.labels]
                exact.append(is_right[dataset.splits["test"]].mean())
        print(
            f"fan-outs {fanout}: test {result.test_score:.2%} ± {result.test_deviation:.2%}, "
            f"and {np.mean(exact):.2%} by predict",
            flush=True,
        )


if __name__ == "__main__":
    tyro.cli(main)
