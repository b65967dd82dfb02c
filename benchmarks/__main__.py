"""Run each library in turn on the same graphs, and compare training steps."""

import importlib.util
import sys
import tempfile
from itertools import groupby
from pathlib import Path
from typing import Literal

import pandas as pd
import tyro

from benchmarks.cases import CASES, REAL
from benchmarks.processes import Allocator, measure, save_graph

Library = Literal["jgraph", "pyg", "pyg-narrow", "products", "jraph", "halo-2", "halo-8"]
_UNITS = {
    "step": "step ms",
    "peak": "peak host MiB",
    "device_peak": "peak GPU MiB",
    "temporary": "a device's temporary MiB",
    "setup": "set-up s",
    "loss": "last loss",
}


def main(
    cases: tuple[str, ...] = (),
    libraries: tuple[Library, ...] = ("jgraph", "pyg", "pyg-narrow", "products"),
    allocators: tuple[Allocator, ...] = ("tuned", "default"),
    steps: int = 7,
    data: Path | None = None,
) -> None:
    """Print step time, peak memory and their ratios to jgraph's. Needs Linux.

    Args:
        cases: names from benchmarks/cases.py; by default all but the tiny and the largest.
        libraries: who runs. PyG comes with the `peers` extra. pyg-narrow aggregates on the
            narrower side of each layer and keeps the transposed adjacency, as jgraph does.
            products is the step's dense products
            alone, and halo-N is jgraph on N devices.
        allocators: glibc's settings, the same for every library.
        steps: the median is taken over so many steps or a second, after two that are not timed.
        data: the folder of the real graphs.
    """
    left_out = {"tiny", "products", "products-tenth", *(() if data else REAL)}
    cases = cases or tuple(name for name in CASES if CASES[name].graph not in left_out)
    if unknown := set(cases) - set(CASES):
        sys.exit(f"there is no case {', '.join(unknown)}; choose from {', '.join(CASES)}")
    if "pyg" in " ".join(libraries) and not importlib.util.find_spec("torch_geometric"):
        sys.exit("PyG is missing: pip install '.[peers]', or pass --libraries jgraph jraph")
    for graph, names in groupby(cases, lambda name: CASES[name].graph):
        with tempfile.TemporaryDirectory() as folder:
            print(f"\n{save_graph(graph, data, path := Path(folder) / 'graph.npz')}", flush=True)
            for name in names:
                rows = [
                    {"allocator": allocator, "library": library}
                    | measure(library, name, path, steps, allocator)
                    for allocator in allocators
                    for library in libraries
                    if CASES[name].model in ("gcn", "graphsage") or library != "pyg-narrow"
                ]
                print(f"{name}: {CASES[name]}\n{_as_text(pd.DataFrame(rows))}", flush=True)


def _as_text(table: pd.DataFrame) -> str:
    table["step"] *= 1e3
    if (table.library == "jgraph").any():
        ours = table[table.library == "jgraph"].set_index("allocator")
        table["step / jgraph's"] = table.step / table.allocator.map(ours.step)
        table["jgraph's peak / this"] = table.allocator.map(ours.peak) / table.peak
    named = table.rename(columns=_UNITS)
    return named.to_string(index=False, float_format="{:.4g}".format, na_rep="")


if __name__ == "__main__":
    tyro.cli(main)
