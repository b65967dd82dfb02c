"""Run each library in turn on the same synthetic graphs, and compare training steps."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import tyro

import jgraph
from benchmarks.cases import CASES, CLASSES, FEATURES

Library = Literal["jgraph", "pyg", "jraph"]
Allocator = Literal["tuned", "default", "huge-pages"]

# Tuned, glibc keeps freed memory, which spares the page faults of mapping it again.
_ALLOCATORS = {
    "tuned": {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)},
    "default": {},
    "huge-pages": {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"},
}
_FULL_SIZE = tuple(name for name in CASES if "tiny" not in name)


def main(
    cases: tuple[str, ...] = _FULL_SIZE,
    libraries: tuple[Library, ...] = ("jgraph", "pyg", "jraph"),
    allocators: tuple[Allocator, ...] = ("tuned", "default"),
    steps: int = 7,
) -> None:
    """Print step time, peak memory and their ratios to jgraph's. Needs Linux.

    Args:
        cases: names from benchmarks/cases.py.
        libraries: who runs. PyG comes with the `peers` extra.
        allocators: glibc's settings, the same for every library.
        steps: how many steps the median is taken over, after two that are not timed.
    """
    if unknown := set(cases) - set(CASES):
        sys.exit(f"there is no case {', '.join(unknown)}; choose from {', '.join(CASES)}")
    if "pyg" in libraries and not importlib.util.find_spec("torch_geometric"):
        sys.exit("PyG is missing: pip install '.[peers]', or pass --libraries jgraph jraph")
    for name in cases:
        with tempfile.TemporaryDirectory() as folder:
            data = Path(folder) / "graph.npz"
            print(f"\n{name}: {CASES[name]}\n{_save_graph(name, data)}", flush=True)
            rows = [
                {"allocator": allocator, "library": library}
                | _measure(library, name, data, steps, allocator)
                for allocator in allocators
                for library in libraries
            ]
        table = pd.DataFrame(rows)
        if "jgraph" in libraries:
            ours = table[table.library == "jgraph"].set_index("allocator")
            table["step / jgraph's"] = table.step / table.allocator.map(ours.step)
            table["jgraph's peak / this"] = table.allocator.map(ours.peak) / table.peak
        units = {
            "step": "step s",
            "peak": "peak host MiB",
            "setup": "set-up s",
            "loss": "last loss",
        }
        print(table.rename(columns=units).to_string(index=False, float_format="{:.4g}".format))


def _save_graph(case: str, path: Path) -> jgraph.Dataset:
    size = CASES[case].nodes, CASES[case].edges
    dataset = jgraph.data.community_graph(*size, features=FEATURES, classes=CLASSES)
    graph: Any = dataset.graph
    index = np.stack([graph.senders, graph.receivers])
    np.savez(
        path, x=graph.nodes, y=dataset.labels, edge_index=index, train_mask=dataset.splits["train"]
    )
    return dataset


def _measure(library: str, case: str, data: Path, steps: int, allocator: str) -> dict[str, float]:
    inherited = {
        key: value
        for key, value in os.environ.items()
        if not key.startswith(("MALLOC_", "GLIBC_TUNABLES"))
    }
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.worker", library, case, str(data), str(steps)],
        cwd=Path(__file__).parent.parent,
        env=inherited | _ALLOCATORS[allocator],
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{library} failed on {case}:\n{done.stderr}")
    if library == "jgraph":
        print(done.stderr, end="", file=sys.stderr)  # Such as the warning of missing kernels.
    return json.loads(done.stdout.splitlines()[-1])


if __name__ == "__main__":
    tyro.cli(main)
