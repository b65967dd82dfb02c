"""Graphs, layouts and dense references that the tests share."""

import os
import re
import socket
import subprocess
import sys
from math import prod
from pathlib import Path

import jax
import jraph
import numpy as np
import pytest
from jax.sharding import Mesh

from jgraph.sharding import Batch, Grid, Halo, Sequence, Single

ROOT = Path(__file__).parent.parent


def make_graph(edges, nodes, features=None):
    """`edges` is text such as "0>1 1>2", or (senders, receivers)."""
    if isinstance(edges, str):
        edges = np.array([edge.split(">") for edge in edges.split()], np.int64).reshape(-1, 2).T
    senders, receivers = edges
    return jraph.GraphsTuple(
        nodes=features,
        edges=None,
        senders=senders,
        receivers=receivers,
        globals=None,
        n_node=np.array([nodes]),
        n_edge=np.array([len(senders)]),
    )


def random_graph(nodes=23, edges=90, width=5, seed=0):
    """Directed, with repeats, a double loop, a node that only sends and an isolated one."""
    rng = np.random.default_rng(seed)
    senders, receivers = rng.integers(nodes - 1, size=edges), rng.integers(nodes - 2, size=edges)
    senders[:5], receivers[:5] = [0, 0, 1, 1, nodes - 2], [0, 0, 2, 2, 3]
    return make_graph((senders, receivers), nodes, normal(seed, nodes, width))


def random_graphs(sizes, width=5, seed=0):
    """A batch of directed graphs without repeats or loops, with two integers for each edge."""
    rng, parts = np.random.default_rng(seed), []
    for nodes in sizes:
        ends = np.nonzero((rng.random((nodes, nodes)) < 0.3) & ~np.eye(nodes, dtype=bool))
        graph = make_graph(ends, nodes, rng.standard_normal((nodes, width), np.float32))
        parts.append(graph._replace(edges=rng.integers(3, size=(len(ends[0]), 2))))
    return jraph.batch_np(parts)


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def adjacency(graph, weights=1.0, self_loops=False):
    dense = np.zeros((graph.n_node.sum(),) * 2)
    np.add.at(dense, (graph.receivers, graph.senders), weights)
    if self_loops:
        np.fill_diagonal(dense, 1)
    return dense


def mesh(*shape):
    if prod(shape) > jax.device_count():
        pytest.skip(f"needs {prod(shape)} devices")
    return Mesh(np.array(jax.devices()[: prod(shape)]).reshape(shape), tuple("abc"[: len(shape)]))


def layout(name):
    """From a name such as single, single-reordered, halo3-random, grid2x2-sparse or batch4."""
    kind, sizes, variant = re.fullmatch(r"([a-z]+)([\dx]*)-?(\w*)", name).groups()
    if kind == "single":
        return Single(reorder=variant == "reordered")
    devices = mesh(*map(int, sizes.split("x")))
    if kind == "sequence":
        return Sequence(devices, reorder=variant == "reordered")
    if kind == "batch":
        return Batch(devices)
    if kind == "halo":
        options = {"": {}, "random": {"partitioner": "random"}, "cut": {"objective": "cut"}}
        return Halo(devices, **options[variant])
    if variant in ("none", "metis"):
        return Grid(devices, permutation=variant)
    if variant == "sparserandom":
        return Grid(devices, exchange="sparse", permutation="random")
    return Grid(devices, exchange=variant or "dense")


KINDS = ["single", "halo4", "grid3x2", "sequence4"]
ALL_LAYOUTS = """
    single single-reordered halo1 halo2-cut halo3-random halo4 halo8 grid1x1 grid1x2 grid2x2-metis
    grid3x1-none grid4x1-sparse grid4x2 sequence2-reordered sequence8 batch2
""".split()


def assert_close(actual, expected, tolerance=2e-5):
    def one(a, b):
        assert np.shape(a) == np.shape(b)
        np.testing.assert_allclose(
            np.asarray(a, np.float64), b, rtol=tolerance, atol=tolerance, equal_nan=False
        )

    jax.tree.map(one, actual, expected)


def collectives(compiled):
    """(kind, bytes of one device's result, the instruction) for each collective in the HLO."""
    kinds = "all-to-all|all-gather|all-reduce|reduce-scatter|collective-permute"
    found = re.findall(rf" = (.*?) ({kinds})(?:-start)?\((.*)", compiled.as_text())
    return [
        (
            kind,
            sum(
                int(bits) // 8 * prod(map(int, re.findall(r"\d+", dims)))
                for bits, dims in re.findall(r"[a-z](\d+)\[([\d,]*)\]", result)
            ),
            rest,
        )
        for result, kind, rest in found
    ]


def hlo_bytes(compiled, devices, copies=1):
    """The bytes that the compiled collectives of graph operations move, over all devices."""
    total = 0
    for kind, size, rest in collectives(compiled):
        if kind == "all-to-all":
            total += size * (devices - 1)
        elif kind == "collective-permute":
            total += size * len(re.findall(r"\{\d+,\d+\}", rest))
        elif kind == "all-reduce" and "shard_map" in rest:
            total += size * devices * 2 * (copies - 1) // copies
    return total


def python(*arguments, cwd=ROOT, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"XLA_FLAGS": ""} | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )


def save_npz(path, nodes=60, **changes):
    """A small learnable graph under PyG's names. A change to None leaves that array out."""
    rng = np.random.default_rng(0)
    y = np.arange(nodes) % 3
    senders = rng.integers(nodes, size=5 * nodes)
    arrays = {
        "x": normal(0, nodes, 6) + np.eye(6, dtype=np.float32)[y],
        "y": y,
        "edge_index": np.stack([senders, (senders + 3 * rng.integers(9, size=5 * nodes)) % nodes]),
        "train_mask": np.arange(nodes) < nodes // 2,
        "val_mask": np.arange(nodes) // (nodes // 4) == 2,
        "test_mask": np.arange(nodes) // (nodes // 4) == 3,
    } | changes
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    return path


def save_graphs(path, sizes=(3, 7, 1, 5, 4, 6) * 4, **changes):
    """A set of small graphs, whose class shifts their features."""
    graphs, y = random_graphs(sizes), np.arange(len(sizes)) // 2 % 2
    arrays = {
        "x": graphs.nodes + 2 * np.repeat(y, sizes)[:, None],
        "y": y,
        "edge_index": np.stack([graphs.senders, graphs.receivers]),
        "edge_attr": graphs.edges,
        "ptr": np.cumsum([0, *sizes]),
    } | changes
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    return str(path)


def save_cifar(folder, classes=10):
    """120 images in the binary version. There are three classes, each bright in its channel."""
    labels = np.arange(120) % 3
    pixels = np.random.default_rng(0).integers(100, size=(120, 32, 32, 3), dtype=np.uint8)
    pixels += 150 * np.eye(3, dtype=np.uint8)[labels, None, None]
    heads = [labels // 2, labels] if classes == 100 else [labels]
    records = np.column_stack([*heads, pixels.transpose(0, 3, 1, 2).reshape(120, -1)])
    names = [f"data_batch_{i}" for i in range(1, 6)] + ["test_batch"]
    names = names if classes == 10 else ["train", "test"]
    folder.mkdir(exist_ok=True)
    for name, part in zip(names, np.split(records, len(names)), strict=True):
        part.astype(np.uint8).tofile(folder / f"{name}.bin")
    return pixels, labels


def start_processes(count, *arguments, own=lambda _: ()):
    """`python *arguments` in `count` processes on loopback, each with its `own` flags too."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        joint = "--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", count
    commands = ([*arguments, *joint, "--process-id", i, *own(i)] for i in range(count))
    how = {"cwd": ROOT, "env": os.environ | {"JAX_PLATFORMS": "cpu"}, "text": True}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return [subprocess.Popen([sys.executable, *map(str, one)], **how, **pipes) for one in commands]


def endings(processes, timeout):
    """Each one's exit status, output and errors. None is left running."""
    try:
        texts = [process.communicate(timeout=timeout) for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [(process.returncode, *own) for process, own in zip(processes, texts, strict=True)]


def losses(trainer, epochs):
    """Those of so many epochs, and then the validation loss."""
    found = [trainer.train(epoch)["loss"] for epoch in range(1, epochs + 1)]
    return [*found, trainer.evaluate()["val_loss"]]


def first_batch(trainer):
    return next(trainer.batches(1))
