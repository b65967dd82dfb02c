"""Saving a benchmark's graph, and running one library on it in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, Literal

import numpy as np

import jgraph
from benchmarks.cases import REAL, SYNTHETIC

Allocator = Literal["tuned", "default", "huge-pages"]

# Tuned, glibc keeps freed memory, which spares the page faults of mapping it again. Only its main
# arena can do that for large blocks, and XLA allocates on other threads.
_ALLOCATORS = {
    "tuned": {
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(2**40),
        "MALLOC_ARENA_MAX": "1",
    },
    "default": {},
    "huge-pages": {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"},
}


def save_graph(name: str, data: Path | None, path: Path) -> str:
    """Write it under PyG's names, and describe it."""
    if name in SYNTHETIC:
        nodes, edges, features, classes = SYNTHETIC[name]
        dataset = jgraph.data.community_graph(nodes, edges, features=features, classes=classes)
    elif data is None:
        sys.exit(f"{name} needs --data, a folder that holds {REAL[name]}")
    else:
        dataset = jgraph.load(data / REAL[name])
    graph: Any = dataset.graph
    x, y, note = graph.nodes, dataset.labels, ""
    if x is None:
        x = np.random.default_rng(0).standard_normal((len(y), 128), np.float32)
        y, note = y.argmax(1), "; given 128 random features, and each node's first label"
    masks: Any = {f"{split}_mask": mask for split, mask in dataset.splits.items()}
    np.savez(path, x=x, y=y, edge_index=np.stack([graph.senders, graph.receivers]), **masks)
    return f"{dataset}{note}"


def run_module(module: str, *arguments: object, allocator: Allocator) -> str:
    """What `python -m module` prints."""
    inherited = {
        key: value
        for key, value in os.environ.items()
        if not key.startswith(("MALLOC_", "GLIBC_TUNABLES"))
    }
    done = subprocess.run(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=Path(__file__).parent.parent,
        env=inherited | _ALLOCATORS[allocator],
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{module} {' '.join(map(str, arguments))} failed:\n{done.stderr}")
    if "jgraph's native" in done.stderr:  # The warning of missing kernels.
        print(done.stderr, end="", file=sys.stderr)
    return done.stdout


def measure(library: str, case: str, data: Path, steps: int, allocator: Allocator) -> Any:
    printed = run_module("benchmarks.worker", library, case, data, steps, allocator=allocator)
    return json.loads(printed.splitlines()[-1])
