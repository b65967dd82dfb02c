import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jgraph
from jgraph.kernels import library
from jgraph.kernels.operands import Factors
from jgraph.kernels.products import peaks, product
from tests.support import adjacency, assert_close, make_graph, normal, python, random_graph

cpu_only = pytest.mark.skipif(jax.default_backend() != "cpu", reason="the native kernels")


@cpu_only
@pytest.mark.parametrize("width", [1, 3, 16, 41, 128, 257, 600])
def test_native_loops_at_any_width(width):
    graph = random_graph(width=width)
    sharded = jgraph.shard(graph)
    tile, w = sharded.tiling.tile, normal(1, 90)
    weights = sharded.put_edges(w)[:, None]
    x, g, a = graph.nodes, normal(2, 23, width), adjacency(graph, w)
    low = x.astype(jnp.bfloat16)
    with jgraph.kernels.use("native"):
        assert_close(product(tile, Factors(weights, x), "receivers"), a @ x)
        assert_close(product(tile, Factors(weights, low), "receivers"), a @ low.astype(float))
        assert_close(product(tile, Factors(weights, None, g), "senders"), a.T @ g)
        dots = sharded.get_edges(product(tile, Factors(None, x, g), "edges"))
        assert_close(dots[:, 0], (g @ x.T)[graph.receivers, graph.senders], 1e-4)
        expected = np.full(x.shape, -np.inf, np.float32)
        np.maximum.at(expected, graph.receivers, w[:, None] * x[graph.senders])
        np.testing.assert_array_equal(peaks(tile, weights, x), expected)


@cpu_only
@pytest.mark.parametrize("limit", ["plain", "avx2"])
@pytest.mark.slow
def test_narrower_instruction_sets(limit):
    if library.load("cpu").jgraph_instruction_set().decode() in ("plain", limit):
        pytest.skip("this CPU has nothing wider")
    report = "from jgraph.kernels.library import load; print(load('cpu').jgraph_instruction_set())"
    assert limit in python("-c", report, JGRAPH_CPU_ISA=limit).stdout
    chosen = "(native_loops and not portable) or (tied_maxima and single and native)"
    places = "tests/kernels", "tests/ops", "tests/images", "-k", chosen
    flags = os.environ["XLA_FLAGS"]
    done = python("-m", "pytest", "-q", *places, JGRAPH_CPU_ISA=limit, XLA_FLAGS=flags)
    assert done.returncode == 0, done.stdout


def test_heads_have_their_own_weights(kernels):
    graph = random_graph(width=12)
    sharded = jgraph.shard(graph)
    w, g = normal(1, 90, 3), normal(2, 23, 3, 4)
    a = np.stack([adjacency(graph, column) for column in w.T])
    x = graph.nodes.reshape(23, 3, 4)

    def multiply(w, x):
        factors = Factors(sharded.put_edges(w), x.reshape(23, 12))
        return product(sharded.tiling.tile, factors, "receivers", heads=3).reshape(23, 3, 4)

    y, backward = jax.vjp(multiply, w, x)
    dw = (g[graph.receivers] * x[graph.senders]).sum(-1)
    expected = np.einsum("hvu,uhd->vhd", a, x), dw, np.einsum("hvu,vhd->uhd", a, g)
    assert_close((y, *backward(g)), expected)
    assert_close(jax.vmap(multiply, (None, 0))(w, np.stack([x, -x]))[1], -expected[0])


@cpu_only
def test_threads_cover_a_skewed_graph_and_repeat_exactly():
    rng = np.random.default_rng(0)
    receivers = np.minimum(rng.pareto(0.5, 60_000), 1999).astype(int)
    graph = make_graph((rng.integers(2000, size=60_000), receivers), 2000, normal(0, 2000, 64))
    sharded = jgraph.shard(graph)
    first, *others = (jgraph.aggregate(sharded, sharded.nodes) for _ in range(4))
    assert_close(first, adjacency(graph) @ graph.nodes, 2e-3)
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_no_kernel_holds_edges_times_width(reduce, kernels):
    sharded = jgraph.shard(random_graph(100, 20_000, 128))

    def loss(x, w, graph):
        return jnp.sum(jgraph.aggregate(graph, x, w, reduce) ** 2)

    arguments = sharded.nodes, sharded.put_edges(normal(0, 20_000)), sharded
    compiled = jax.jit(jax.grad(loss, (0, 1))).lower(*arguments).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 20_000 * 128 * 4 / 5


@cpu_only
@pytest.mark.parametrize("handler", ["jgraph_product", "jgraph_propagate"])
def test_the_choice_reaches_cached_functions_and_other_platforms(handler):
    sharded = jgraph.shard(random_graph())
    function = jax.jit(jgraph.aggregate)
    weights = sharded.put_edges(normal(0, 90)) if handler == "jgraph_product" else None

    def calls_native(platform):
        traced = function.trace(sharded, sharded.nodes, weights)
        return handler in traced.lower(lowering_platforms=(platform,)).as_text()

    assert calls_native("cpu")
    assert not calls_native("tpu")
    with jgraph.kernels.use("portable"):
        assert not calls_native("cpu")
