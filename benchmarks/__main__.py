"""Run each library in turn on the same graphs, and compare training steps and whole jobs."""

import importlib.util
import sys
import tempfile
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import tyro

from benchmarks import commands, federated
from benchmarks.cases import CASES, REAL
from benchmarks.processes import Allocator, measure_by_turns, save_graph

_WORKERS = {
    "jgraph": ("with_jgraph",),
    "jgraph-bfloat16": ("with_jgraph", 1, "bfloat16"),
    "halo-2": ("with_jgraph", 2),
    "halo-8": ("with_jgraph", 8),
    "pyg": ("with_pyg",),
    "pyg-narrow": ("with_pyg", "narrow"),
    "pyg-dense": ("with_pyg", "dense"),
    "pyg-bfloat16": ("with_pyg", "narrow", "bfloat16"),
    "products": ("with_products",),
    "jraph": ("with_jraph",),
}
"""Each library's module, and the variants that its `prepare` takes."""
_UNITS = {
    "seconds": "step s",
    "peak": "peak host MiB",
    "device_peak": "peak GPU MiB",
    "arrays": "the step's arrays MiB",
    "temporary": "a device's temporary MiB",
    "setup": "set-up s",
    "loss": "an early loss",
}


def main(
    cases: tuple[str, ...] = (),
    libraries: tuple[str, ...] = (
        "jgraph",
        "jgraph-bfloat16",
        "pyg",
        "pyg-narrow",
        "pyg-dense",
    ),
    allocators: tuple[Allocator, ...] = ("tuned",),
    steps: int = 5,
    data: Path | None = None,
    jobs: bool | None = None,
) -> None:
    """Print each case's figures, and then one table of all times beside jgraph's. Needs Linux.

    Args:
        cases: names from benchmarks/cases.py; by default all but the tiny and the largest.
        libraries: who runs, all in memory at once. PyG comes with the `peers` extra. pyg-narrow
            aggregates on the narrower side of each layer and keeps the transposed matrices, as
            jgraph does. pyg-dense stores sparse features dense, and pyg-bfloat16 adds autocast.
            products is the step's dense products alone, and halo-N is jgraph on N devices.
        allocators: glibc's settings, the same for every library.
        steps: the libraries take so many turns of a step, or of half a second if that is longer.
        data: the folder of the real graphs.
        jobs: also time Cora from start to exit, GIN's epoch and a federated round, beside PyG or
            PyTorch; by default if there is --data and no --cases, and pyg is among the libraries.
    """
    if jobs and data is None:
        sys.exit("--jobs needs --data")
    jobs = not cases and "pyg" in libraries if jobs is None else jobs
    left_out = {"tiny", "products", "products-tenth", *(() if data else REAL)}
    cases = cases or tuple(name for name in CASES if CASES[name].graph not in left_out)
    if unknown := set(cases) - set(CASES):
        sys.exit(f"there is no case {', '.join(unknown)}; choose from {', '.join(CASES)}")
    if unknown := set(libraries) - set(_WORKERS):
        sys.exit(f"there is no library {', '.join(unknown)}; choose from {', '.join(_WORKERS)}")
    if (jobs or "pyg" in " ".join(libraries)) and not importlib.util.find_spec("torch_geometric"):
        sys.exit("PyG is missing: pip install '.[peers]', or pass --libraries jgraph jraph")
    for allocator in allocators:
        seconds = _steps(cases, libraries, allocator, steps, data)
        if jobs and data is not None:
            seconds |= commands.from_start_to_exit("cora", data, 200, 3, allocator)
            seconds |= commands.gin_epoch(data, 3 * steps, allocator)
            ways = federated.seconds(data, "cifar", ("scan", "torch"), 2, steps, allocator)
            seconds["a federated round on images"] = {
                "jgraph": ways["scan"],
                "torch": ways["torch"],
            }
        print(f"\nSeconds, with the {allocator} allocator:\n{_summary(seconds)}")


def _steps(
    cases: Sequence[str],
    libraries: Sequence[str],
    allocator: Allocator,
    turns: int,
    data: Path | None,
) -> commands.Seconds:
    seconds = {}
    for graph, names in groupby(cases, lambda name: CASES[name].graph):
        with tempfile.TemporaryDirectory() as folder:
            print(f"\n{save_graph(graph, data, path := Path(folder) / 'graph.npz')}", flush=True)
            with np.load(path) as arrays:
                skipped = {"pyg-dense"} if "x" in arrays else set()
            for name in names:
                has_narrow = CASES[name].model in ("gcn", "graphsage")
                workers = {
                    library: (_WORKERS[library][0], name, path, *_WORKERS[library][1:])
                    for library in libraries
                    if library not in skipped and (has_narrow or library != "pyg-narrow")
                }
                table = pd.DataFrame(measure_by_turns(workers, turns, allocator)).T
                seconds[name] = table.seconds.to_dict()
                print(
                    f"{name}: {CASES[name]}\n{_as_text(table.rename(columns=_UNITS))}", flush=True
                )
    return seconds


def _summary(seconds: commands.Seconds) -> str:
    table = pd.DataFrame(seconds).T
    if "jgraph" in table:
        ratios = table.drop(columns="jgraph").div(table.jgraph, axis=0)
        table = table.join(ratios.add_suffix(" / jgraph"))
    return _as_text(table)


def _as_text(table: pd.DataFrame) -> str:
    return table.to_string(float_format="{:.4g}".format, na_rep="")


if __name__ == "__main__":
    tyro.cli(main)
