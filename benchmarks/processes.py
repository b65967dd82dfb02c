"""Saving a benchmark's graph, and running each library on it in a process of its own."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

import jgraph
from benchmarks.cases import REAL, SYNTHETIC, TRAINING_SHARES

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
        dataset = jgraph.load(data / REAL[name], sparse=True)
    note = ""
    if name in TRAINING_SHARES:
        train = np.random.default_rng(0).random(len(dataset.labels)) < TRAINING_SHARES[name]
        splits = {split: mask & ~train for split, mask in dataset.splits.items()}
        dataset = replace(dataset, splits=splits | {"train": train})
    if not dataset.width:
        x = np.random.default_rng(0).standard_normal((len(dataset.labels), 128), np.float32)
        labels = dataset.labels.argmax(1).astype(np.int32)
        dataset = replace(dataset, graph=dataset.graph._replace(nodes=x), labels=labels)
        dataset = replace(dataset, class_names=None, metric=None)
        note = "; given 128 random features, and each node's first label"
    jgraph.data.save(replace(dataset, ids=None, texts=None), path)
    return f"{dataset}{note}"


def start_module(
    module: str, *arguments: object, allocator: Allocator, **variables: str
) -> subprocess.Popen[str]:
    """`python -m module`, with these environment `variables`. Its errors are shown."""
    inherited = {
        key: value
        for key, value in os.environ.items()
        if not key.startswith(("MALLOC_", "GLIBC_TUNABLES", "JAX_COMPILATION_CACHE_DIR"))
    }
    return subprocess.Popen(
        [sys.executable, "-W", "ignore::UserWarning", "-m", module, *map(str, arguments)],
        cwd=Path(__file__).parent.parent,
        env=inherited | _ALLOCATORS[allocator] | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def run_module(module: str, *arguments: object, allocator: Allocator, **variables: str) -> str:
    """What it prints."""
    process = start_module(module, *arguments, allocator=allocator, **variables)
    printed = process.communicate()[0]
    if process.returncode:
        sys.exit(f"{module} {' '.join(map(str, arguments))} failed")
    return printed


def measure_by_turns(
    workers: Mapping[str, Sequence[object]], turns: int, allocator: Allocator
) -> dict[str, Any]:
    """The figures of each of these, which are arguments of benchmarks.worker.

    One runs while the others wait. Taking turns spreads a shared machine's slow spells over all.
    """

    def answer(name: str, request: str) -> Any:
        process = running[name]
        assert process.stdin and process.stdout
        print(request, file=process.stdin, flush=True)
        return json.loads(process.stdout.readline() or sys.exit(f"{name} failed"))

    with contextlib.ExitStack() as stack:
        running = {}
        for name, arguments in workers.items():
            process = start_module("benchmarks.worker", *arguments, allocator=allocator)
            running[name] = stack.enter_context(process)
            answer(name, "prepare")
        for _ in range(turns):
            for name in running:
                answer(name, "time")
        return {name: answer(name, "report") for name in running}
