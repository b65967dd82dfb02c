import importlib
import importlib.util
import math
import os
import statistics
import sys

import numpy as np
import pytest
from flax import nnx

from benchmarks import with_jraph
from benchmarks.cases import CASES
from jgraph.layers import GATLayer
from tests.support import assert_close, make_graph, python, random_graphs, save_npz

HAS_PYG = bool(importlib.util.find_spec("torch_geometric"))


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
@pytest.mark.slow
def test_the_command_trains_the_same_problem_in_every_library():
    libraries = ["jgraph", "jraph"] + ["pyg-narrow"] * HAS_PYG
    flags = "--cases graphsage-tiny --steps 5 --libraries".split()
    done = python("-m", "benchmarks", *flags, *libraries, XLA_FLAGS=os.environ["XLA_FLAGS"])
    assert done.returncode == 0, done.stderr
    lines = [line.split() for line in done.stdout.partition("Seconds")[0].splitlines()]
    losses = {row[0]: float(row[4]) for row in lines if row and row[0] in libraries}
    assert list(losses) == libraries
    assert max(losses.values()) < min(losses.values()) + 0.15
    assert max(losses.values()) < math.log(40)


def test_the_jraph_peers_attention_is_that_of_gat_layer():
    graph, layer = random_graphs([12]), GATLayer(5, 3, heads=2, rngs=nnx.Rngs(0))
    looped = make_graph([np.append(end, range(12)) for end in (graph.senders, graph.receivers)], 12)
    vectors = np.stack([layer.sender_vector[...], layer.receiver_vector[...]])
    found = with_jraph._attend(looped, graph.nodes, layer.linear.kernel[...], vectors)
    assert_close(found, layer(graph, graph.nodes))


def losses_of_gat(library, path, steps):
    prepare = importlib.import_module(f"benchmarks.with_{library}").prepare
    step, _ = prepare(CASES["gat-tiny"], path)
    return [step() for _ in range(steps)]


def test_gat_learns_as_far_in_every_library(tmp_path):
    path = save_npz(tmp_path / "graph.npz")
    libraries = ["jgraph", "jraph"] + ["pyg"] * HAS_PYG
    late = [statistics.mean(losses_of_gat(one, path, 100)[-20:]) for one in libraries]
    # Guessing gives 1.10, and a run without dropout nearly 0. Seeds differ by about 0.1.
    assert late == pytest.approx([0.25] * len(libraries), abs=0.15)


@pytest.mark.skipif(not HAS_PYG, reason="needs PyG")
def test_pygs_losses_repeat(tmp_path):
    path = save_npz(tmp_path / "graph.npz")
    first, second = (losses_of_gat("pyg", path, 2) for _ in range(2))
    assert first == pytest.approx(second, rel=1e-5)
