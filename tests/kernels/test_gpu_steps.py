"""Training steps, compiled by XLA's GPU back end for GPUs that need not be there."""

import importlib.util
import re
from functools import cache
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import jgraph
from jgraph import models
from jgraph.kernels import targets
from jgraph.tasks import plan
from jgraph.training import train_step
from tests.support import layout, make_graph, normal, python

pytestmark = pytest.mark.skipif(
    not any(importlib.util.find_spec(f"jax_cuda{major}_plugin") for major in (12, 13)),
    reason="needs JAX's CUDA plugin, which .ci/check-cuda installs",
)

WIDTH, CLASSES = 64, 8
LAYOUTS = ["single", "halo4-random", "grid2x2", "sequence4", "batch4"]
OPTIONS = {
    "GAT": {"heads": 2, "attention_dropout": 0.1},
    "GINE": {"layers": 1},
    "GPS": {"heads": 4, "layers": 1, "attention": "sparse"},
    "GT": {"heads": 4, "layers": 1},
    "Graphormer": {"heads": 4, "layers": 1},
    "APPNP": {"hops": 2},
    "DAGNN": {"hops": 2},
}
ATTENDING = "GAT", "GT", "Graphormer"
TYPED = "RGCN", "HGT", "SimpleHGN", "SeHGNN"


@cache
def rings(nodes=256, degree=256, reach=256):
    """Four graphs of so many nodes, in which a node receives from some of the next `reach`."""
    receivers = np.repeat(np.arange(4 * nodes), degree)
    steps = np.random.default_rng(0).integers(reach, size=len(receivers))
    senders = receivers // nodes * nodes + (receivers + steps) % nodes
    graphs = make_graph((senders, receivers), 4 * nodes, normal(0, 4 * nodes, WIDTH))
    return graphs._replace(n_node=np.full(4, nodes), n_edge=np.full(4, nodes * degree))


def make_model(name, **options):
    options = OPTIONS.get(name, {}) | {"dropout": 0.1} | options
    return nnx.eval_shape(
        lambda: getattr(models, name)(WIDTH, WIDTH, CLASSES, **options, rngs=nnx.Rngs(0))
    )


def training(model, node_type=None):
    """A step of Adam on a graph, and the shapes of its state."""
    structure, params, rest = nnx.split(model, nnx.Param, ...)
    optimizer = optax.adam(1e-2)

    def step(state, graph):
        def loss(params):
            model = nnx.merge(structure, params, state[1], copy=True)
            logits = model(graph).astype(jnp.float32)
            nodes = graph if node_type is None else graph[node_type]
            labels = jax.nn.one_hot(nodes.node_ids % CLASSES, CLASSES)
            losses = optax.softmax_cross_entropy(logits, labels) * nodes.node_mask
            return losses.mean(), nnx.split(model, nnx.Param, ...)[2]

        (value, rest), gradients = jax.value_and_grad(loss, has_aux=True)(state[0])
        updates, moments = optimizer.update(gradients, state[2])
        return (optax.apply_updates(state[0], updates), rest, moments), value

    return step, (params, rest, jax.eval_shape(optimizer.init, params))


def compiled(gpu, step, state, graph, pipelined=False):
    """`graph` is laid out on this machine's devices, for which as many GPUs stand in."""
    graph, mesh = targets.moved_to(gpu, graph)
    return targets.compile_for(gpu, step, state, graph, mesh=mesh, pipelined=pipelined)


@cache
def laid_out(where, **sizes):
    return jgraph.shard(rings(**sizes), layout(where))


def instructions(executable):
    """In the order of the schedule, without those inside fusions, whose results are not stored."""
    text = executable.as_text()
    fused = set(re.findall(r" fusion\(.*calls=(%[\w.-]+)", text))
    bodies = re.findall(r"^(?:ENTRY )?(%[\w.-]+) \(.*\{\n((?:  .*\n)*)\}", text, re.MULTILINE)
    return [line for name, body in bodies if name not in fused for line in body.splitlines()]


def calls(executable):
    """Each of our handlers that is called, with its kind or direction."""
    found = set()
    for line in instructions(executable):
        if handler := re.search(r'custom_call_target="jgraph_(\w+)"', line):
            found.add(" ".join([handler[1], *re.findall(r'(?:kind|direction) = "(\w+)"', line)]))
    return found


def edges_times_width(executable, graph):
    """The float arrays with as many values as the smallest tile has edges × columns."""
    rows = jax.tree.leaves(graph.tiling, lambda one: isinstance(one, jgraph.tile.Rows))
    slots = min(one.columns.shape[-1] for one in rows if isinstance(one, jgraph.tile.Rows))
    limit = slots * WIDTH // graph.tiling.column_parts
    shapes = re.findall(r"f\d+\[([\d,]+)\]", "\n".join(instructions(executable)))
    assert shapes
    return {shape for shape in shapes if prod(map(int, shape.split(","))) >= limit}


# Each model meets each layout, on one of the two GPUs by turns.
STEPS = [
    (name, where, ("t4", "h100")[(i + j) % 2])
    for i, name in enumerate(one for one in models.__all__ if one not in ("GINE", "GPS", *TYPED))
    for j, where in enumerate(LAYOUTS)
]
# These two are made of GIN's sums and GT's attention, so one layout each is enough.
STEPS += [("GINE", "halo4-random", "t4"), ("GPS", "sequence4", "h100")]


@pytest.mark.parametrize(("name", "where", "gpu"), STEPS)
def test_each_step_calls_our_kernels_and_holds_no_edges_times_width(name, where, gpu):
    graph = laid_out(where)
    step = compiled(gpu, *training(make_model(name)), graph)
    passes = {"attention forward", "attention by_receiver", "attention by_sender"}
    expected = passes if name in ATTENDING else {"product sums"}
    assert calls(step) == (expected | passes if name == "GPS" else expected)
    assert not edges_times_width(step, graph)
    assert "cusparse" not in step.as_text()


@pytest.mark.parametrize(
    ("name", "where"), [*zip(TYPED, ["grid2x2", "halo4-random", "single", "single"], strict=True)]
)
def test_a_typed_step_calls_our_kernels(name, where):
    ring = rings(degree=8)
    edges = {("user", name, "item"): (ring.senders, ring.receivers) for name in ("buys", "rates")}
    typed = jgraph.HeteroGraph({"user": ring.nodes, "item": ring.nodes}, edges)
    typed = typed.with_reverse_relations()
    network = getattr(models, name)(typed.metadata("user"), WIDTH, CLASSES, rngs=nnx.Rngs(0))
    graph = jgraph.shard(typed, layout(where))
    mesh = targets.moved_to("h100", graph["user"])[1]
    graph = graph._map(lambda _, own: targets.moved_to("h100", own)[0])
    step = targets.compile_for("h100", *training(network, "user"), graph, mesh=mesh)
    assert calls(step) >= {"attention forward" if name == "HGT" else "product sums"}
    assert "cusparse" not in step.as_text()


def test_a_planted_array_of_edges_times_width_is_found():
    def step(weights, graph):
        messages = jgraph.gather(graph, graph.nodes) @ weights
        return jgraph.scatter(graph, jnp.tanh(messages))

    graph = laid_out("halo4-random")
    assert edges_times_width(compiled("t4", step, normal(0, WIDTH, WIDTH), graph), graph)


@pytest.mark.parametrize("name", ["GCN", "GT"])
def test_the_kernels_read_bfloat16_rows_as_they_are(name):
    step = compiled("h100", *training(make_model(name, dtype=jnp.bfloat16)), laid_out("single"))
    ours = [line for line in instructions(step) if 'custom_call_target="jgraph_' in line]
    assert any("bf16[1024," in line for line in ours)


@pytest.mark.parametrize(
    "layouts",
    ["halo2 halo4", "grid2x1 grid4x1", "sequence2 sequence4", "batch2 batch4"],
)
def test_memory_falls_with_the_device_count(layouts):
    peaks = [peak_bytes(where) for where in ["single", *layouts.split()]]
    assert peaks[1] < 0.85 * peaks[0]
    assert peaks[2] < 0.7 * peaks[1]


@cache
def peak_bytes(where):
    graph = jgraph.shard(rings(nodes=16_000, degree=8, reach=50), layout(where))
    return targets.peak_bytes(compiled("t4", *training(make_model("GCN", layers=3)), graph))


def lossy_step(gpu, **options):
    """GCN's step on the view of a Halo graph that `jgraph.lossy` would hand it."""

    class Viewed(Exception):
        pass

    def until_viewed(graph):
        if isinstance(graph.node_ids, jax.core.Tracer):  # The dry run, which finds the width.
            return step(jax.tree.map(jnp.zeros_like, state), graph)
        raise Viewed(graph)

    step, state = training(make_model("GCN", layers=3))
    with pytest.raises(Viewed) as viewed:
        jgraph.lossy(until_viewed, **options)(laid_out("halo4-random"))
    return compiled(gpu, step, state, *viewed.value.args, pipelined=True)


def exchanges(executable):
    """For each exchange: whether it is asynchronous, and the kernels that run meanwhile."""
    lines, found = instructions(executable), []
    for first, line in enumerate(lines):
        if start := re.match(r"\s*(%\S+) = .* (?:all-to-all|collective-permute)-start\(", line):
            last = next(i for i, one in enumerate(lines) if f"-done({start[1]})" in one)
            between = "\n".join(lines[first + 1 : last])
            kernels = re.findall(r'custom_call_target="(\S+)"', between)
            found.append(('"is_sync":true' not in line, kernels))
    return found


@pytest.mark.parametrize("gpu", ["t4", "h100"])
def test_a_pipelined_halo_travels_while_the_kernels_run(gpu):
    step = lossy_step(gpu, exchange="int4", pipeline=True)
    assert calls(step) == {"product sums", "quantise", "dequantise"}
    found = exchanges(step)
    assert len(found) == 5  # Three layers forward, and two backward.
    assert all(is_asynchronous and kernels for is_asynchronous, kernels in found)


def test_an_exact_halo_has_to_wait_for_its_exchanges():
    training_step = training(make_model("GCN", layers=3))
    found = exchanges(compiled("t4", *training_step, laid_out("halo4-random"), pipelined=True))
    assert len(found) == 5
    assert not all(is_asynchronous and kernels for is_asynchronous, kernels in found)


SCATTER_ADD = """
import sys, jax, numpy as np
if sys.argv[1] == "late":
    jax.numpy.ones(1)
import jgraph
from jgraph.kernels import atomics, targets
from jgraph.tasks import plan
from jgraph.training import train_step
from tests.support import random_graphs
graph = jgraph.shard(random_graphs([30, 30]))
targets.compile_for("t4", lambda graph: jgraph.pool(graph, graph.nodes), graph)
print(atomics.obstacle())
"""


@pytest.mark.parametrize("imported", ["first", "late"])
def test_a_scatter_add_is_an_atomic_add_or_else_that_is_said(imported, tmp_path):
    done = python("-c", SCATTER_ADD, imported, XLA_FLAGS=f"--xla_dump_to={tmp_path}")
    ptx = "".join(path.read_text() for path in tmp_path.glob("*.ptx"))
    is_slow = imported == "late" and jax.__version__ in ("0.10.2", "0.11.0")
    assert (".cas." in ptx, ".add.f32" in ptx) == (is_slow, not is_slow), done.stderr
    assert ("Import jgraph first" in done.stdout) == is_slow


def test_plan_says_whether_a_job_fits_a_named_gpu():
    def planned(gpu, devices):
        data = "synthetic:nodes=400000,edges=200000,features=4"
        settings = {"hidden": 2048, "layers": 4, "partitioner": "random", "link_speed": 100.0}
        return plan.run(
            plan.Config(data=data, gpu=gpu, devices=devices, progress=False, **settings)
        )

    (small,), (large,) = (planned(gpu, 1).layouts for gpu in ("t4", "h100"))
    activations = 400_000 * 2048 * 4
    assert 3 * activations < small["memory"] < 12 * activations
    assert (small["fits"], large["fits"]) == (False, True)
    assert planned("t4", 4).choice is not None


def test_fit_compiles_a_pipelined_step_with_the_latency_hiding_scheduler(monkeypatch):
    asked = []
    monkeypatch.setattr(train_step, "compiler_options", lambda on: asked.append(on) or {})
    data = jgraph.load("synthetic:nodes=60")
    model = models.GCN(data.width, 4, data.classes, rngs=nnx.Rngs(0))
    hooks = [jgraph.LossyHalos(pipeline=True, sync_every=2)]
    jgraph.fit(model, data, layout=layout("halo2"), hooks=hooks, epochs=2, progress=False)
    assert asked == [True, False]
