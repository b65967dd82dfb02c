"""Whole jobs beside PyG's: a command from start to exit, and an epoch with its batching."""

import itertools
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import pandas as pd
import tyro

from benchmarks.cases import CASES, DROPOUT, LEARNING_RATE, Prepared
from benchmarks.processes import Allocator, measure_by_turns, run_module, save_graph
from jgraph.tasks import graphs

Seconds = dict[str, dict[str, float]]
"""By job, and then by library."""

_PEERS = {"pyg": (), "pyg-narrow": ("narrow",), "pyg-dense": ("dense",)}


def main(data: Path, epochs: int = 200, repeats: int = 3, allocator: Allocator = "tuned") -> None:
    """Print the median of each one's seconds. jgraph's command also saves checkpoints and a plot.

    Args:
        data: a folder with planetoid/ and tu/NCI1.zip.
        epochs: of the GCN, each with an evaluation.
        repeats: how often each command runs.
        allocator: glibc's settings, the same for both.
    """
    found = from_start_to_exit("cora", data, epochs, repeats, allocator)
    found |= from_start_to_exit("pubmed", data, epochs, repeats, allocator)
    found |= gin_epoch(data, 3 * repeats, allocator)
    print(pd.DataFrame(found).T.to_string(float_format="{:.3f}".format, na_rep=""))


def from_start_to_exit(
    graph: str, data: Path, epochs: int, repeats: int, allocator: Allocator
) -> Seconds:
    """A first run has an empty compilation cache. A second has the first's, and a new folder."""
    taken = defaultdict(list)

    def timed(name: str, module: str, *arguments: object, **variables: str) -> None:
        start = time.perf_counter()
        run_module(module, *arguments, allocator=allocator, **variables)
        taken[name].append(time.perf_counter() - start)

    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            save_graph(graph, data, path := folder / f"{graph}.npz")
            flags = ["--data", path, "--model", "gcn", "--no-rescale", "--no-progress"]
            flags += ["--hidden", CASES[f"gcn-{graph}"].hidden, "--epochs", epochs]
            flags += ["--dropout", DROPOUT, "--lr", LEARNING_RATE, "--weight-decay", 0]
            cache = {"JGRAPH_CACHE": str(folder / "cache")}
            for run in "first", "second":
                timed(run, "jgraph", "nodes", *flags, "--out", folder / run, **cache)
            for peer, variants in _PEERS.items():
                timed(peer, "benchmarks.with_pyg", f"gcn-{graph}", path, epochs, *variants)
    medians = {name: statistics.median(seconds) for name, seconds in taken.items()}
    peers = {peer: medians[peer] for peer in _PEERS}
    return {
        f"{graph} from start to exit, {run} run": {"jgraph": medians[run], **peers}
        for run in ("first", "second")
    }


def gin_epoch(data: Path, turns: int, allocator: Allocator) -> Seconds:
    workers = {library: ("commands", "gin", data, library) for library in ("jgraph", "pyg")}
    found = measure_by_turns(workers, turns, allocator)
    return {"an epoch of GIN on NCI1": {name: one["seconds"] for name, one in found.items()}}


def prepare(_: str, data: Path, library: str) -> Prepared:
    settings = {"data": str(data / "tu/NCI1.zip"), "batch_size": 128, "epochs": 1000}
    config = graphs.checked(graphs.preset("nci1", **settings))
    if library == "pyg":
        from benchmarks.gin_with_pyg import training

        return training(config)[1], dict
    trainer, epochs = graphs.make_job(graphs.load(config), config).trainer(), itertools.count(1)
    return lambda: trainer.train(next(epochs))["loss"] or 0.0, dict


if __name__ == "__main__":
    tyro.cli(main)
