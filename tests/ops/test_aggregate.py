from functools import partial

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest

import jgraph
from jgraph import aggregate, shard
from tests.support import (
    ALL_LAYOUTS,
    KINDS,
    adjacency,
    assert_close,
    layout,
    make_graph,
    mesh,
    normal,
    random_graph,
)

GRAPH = random_graph()
X, W, G = GRAPH.nodes, normal(1, 90), normal(2, 23, 5)


def dense_reference(graph, x, w, g, reduce, self_loops):
    """The result, and the gradients of ⟨result, g⟩ by x and w, in NumPy."""
    n, counted = len(x), ~(self_loops & (graph.senders == graph.receivers))
    if reduce != "max":
        degree = adjacency(graph, 1.0, self_loops).sum(1, keepdims=True)
        scale = 1 / np.maximum(degree, 1) if reduce == "mean" else 1
        a = adjacency(graph, w, self_loops) * scale
        return a @ x, a.T @ g, ((g * scale) @ x.T)[graph.receivers, graph.senders] * counted
    loops = np.arange(n * self_loops)
    senders, receivers = np.append(graph.senders, loops), np.append(graph.receivers, loops)
    weights = np.append(w, np.ones(len(loops), np.float32))[:, None]
    arrives = (receivers == np.arange(n)[:, None]) & np.append(counted, loops >= 0)
    messages = np.where(arrives[..., None], weights * x[senders], -np.inf)
    peak = messages.max(1)
    wins = (messages == peak[:, None]) & arrives[..., None]
    share = (wins * (g / np.maximum(wins.sum(1), 1))[:, None]).sum(0)
    dx = np.eye(n)[senders].T @ (share * weights)
    return np.where(np.isfinite(peak), peak, 0), dx, (share * x[senders]).sum(1)[: len(w)]


def with_gradients(graph, x, w, g, reduce, self_loops):
    y, backward = jax.vjp(partial(aggregate, graph, reduce=reduce, self_loops=self_loops), x, w)
    return y, *backward(g)


def in_callers_order(graph, x, w, **options):
    weights = None if w is None else graph.put_edges(w)
    return graph.get(aggregate(graph, graph.put(x), weights, **options))


@pytest.mark.parametrize(
    ("name", "kernels"),
    [
        *((name, "native") for name in ALL_LAYOUTS),
        *((name, "portable") for name in KINDS),
    ],
    indirect=["kernels"],
)
def test_outputs_and_gradients_equal_the_dense_formula(name, kernels):
    graph = shard(GRAPH, layout(name))
    cases = [("sum", False), ("mean", True), ("max", name.endswith(("2", "4")))]
    laid_out = graph.put(X), graph.put_edges(W), graph.put(G)
    results = jax.jit(lambda *a: [with_gradients(*a, *case) for case in cases])(graph, *laid_out)
    for case, (y, dx, dw) in zip(cases, results, strict=True):
        actual = graph.get(y), graph.get(dx), graph.get_edges(dw)
        assert_close(actual, dense_reference(GRAPH, X, W, G, *case))


@pytest.mark.parametrize("self_loops", [False, True])
@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_a_bare_traced_tuple(reduce, self_loops, kernels):
    actual = jax.jit(with_gradients, static_argnums=(4, 5))(GRAPH, X, W, G, reduce, self_loops)
    assert_close(actual, dense_reference(GRAPH, X, W, G, reduce, self_loops))


@pytest.mark.parametrize("name", KINDS)
def test_tied_maxima_share_the_gradient(name, kernels):
    x, ones = np.sign(X), np.ones(90, np.float32)
    graph = shard(GRAPH, layout(name))
    y, dx, _ = with_gradients(graph, graph.put(x), None, graph.put(G), "max", True)
    assert_close(graph.get((y, dx)), dense_reference(GRAPH, x, ones, G, "max", True)[:2])


def transformed(function, x, w):
    def energy(x, w):
        return jnp.sum(jnp.sin(function(x, w)) * G)

    def force_norm(x, w):
        return sum(jnp.sum(part**2) for part in jax.grad(energy, (0, 1))(x, w))

    return {
        "jvp": jax.jvp(function, (x, w), (G, w[::-1])),
        "grad of grad": jax.grad(force_norm, (0, 1))(x, w),
        "remat": jax.grad(jax.checkpoint(energy), (0, 1))(x, w),
        "vmap over x": jax.vmap(function, (2, None))(jnp.stack([x, G], 2), w),
        "vmap of grad": jax.vmap(jax.grad(energy, 1))(jnp.stack([x, G]), jnp.stack([w, -w])),
    }


@pytest.mark.parametrize(
    ("name", "reduce", "kernels"),
    [
        *((name, "sum", "native") for name in [*KINDS, "bare"]),
        ("halo4", "sum", "portable"),
        ("grid2x2", "max", "native"),
        ("single", "max", "portable"),
    ],
    indirect=["kernels"],
)
def test_transformations_agree_with_jraph(name, reduce, kernels):
    def reference(x, w):
        segment = jraph.segment_sum if reduce == "sum" else jraph.segment_max
        y = segment(w[:, None] * x[GRAPH.senders], GRAPH.receivers, 23)
        return jnp.where(jnp.isfinite(y), y, 0)

    @jax.jit
    def ours(graph, x, w):
        function = aggregate if name == "bare" else in_callers_order
        return transformed(partial(function, graph, reduce=reduce), x, w)

    graph = GRAPH if name == "bare" else shard(GRAPH, layout(name))
    assert_close(ours(graph, X, W), jax.jit(partial(transformed, reference))(X, W), 2e-4)


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_vmap_over_graphs(reduce, kernels):
    graphs = [random_graph(seed=seed) for seed in range(3)]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *graphs)
    actual = jax.jit(jax.vmap(lambda graph: aggregate(graph, graph.nodes, W, reduce)))(stacked)
    expected = [dense_reference(one, one.nodes, W, G, reduce, False)[0] for one in graphs]
    assert_close(actual, np.stack(expected))


def test_replicated_rows_with_a_graph_for_each_device_of_the_callers_shard_map(kernels):
    graphs = [random_graph(seed=seed) for seed in range(2)]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *graphs)

    @jax.shard_map(mesh=mesh(2), in_specs=(jax.P("a"), jax.P()), out_specs=jax.P("a"))
    def each(graph, x):
        return aggregate(jax.tree.map(lambda leaf: leaf[0], graph), x)[None]

    gradient = jax.jit(jax.grad(lambda x, graphs: jnp.sum(each(graphs, x) * G)))(X, stacked)
    assert_close(gradient, sum(adjacency(one).T @ G for one in graphs))


@pytest.mark.parametrize("name", KINDS)
def test_bfloat16_is_summed_in_float32(name, kernels):
    star = make_graph((np.arange(1, 1001), np.zeros(1000, int)), 1001)
    both_ways = star._replace(
        senders=np.append(star.senders, star.receivers),
        receivers=np.append(star.receivers, star.senders),
    )
    graph = shard(both_ways, layout(name))
    ones = graph.put(jnp.ones((1001, 3), jnp.bfloat16))
    y, dx, _ = with_gradients(graph, ones, None, ones, "sum", False)
    assert y.dtype == dx.dtype == jnp.bfloat16
    assert_close(graph.get(y)[0], np.full(3, 1000.0), 0)
    assert_close(graph.get(dx)[0], np.full(3, 1000.0), 2**-7)


@pytest.mark.parametrize("name", ["halo4", "bare", "single", "grid3x2", "sequence4"])
def test_no_edges_give_zeros_and_zero_gradients(name, kernels):
    empty, x = make_graph("", 3), jnp.array([1.0, 10, 100])
    graph = empty if name == "bare" else shard(empty, layout(name))
    function = aggregate if name == "bare" else in_callers_order
    for reduce in "mean", "max":
        y, backward = jax.vjp(partial(function, graph, reduce=reduce), x, jnp.zeros(0))
        assert_close((y, *backward(x)), (np.zeros(3), np.zeros(3), np.zeros(0)), 0)


def test_a_maximum_passes_on_nan_and_infinity(kernels):
    x = jnp.array([[1, 1], [jnp.nan, jnp.inf], [3, 3], [0, 0]])
    y = aggregate(make_graph("0>3 1>3 2>3", 4), x, reduce="max")
    np.testing.assert_array_equal(y[3], [np.nan, np.inf])


def test_trailing_axes_integers_float16_and_float64(kernels):
    a = adjacency(GRAPH)
    x = normal(0, 23, 2, 3)
    assert_close(aggregate(GRAPH, x), np.einsum("vu,uhd->vhd", a, x))
    assert_close(aggregate(GRAPH, np.arange(23)), a @ np.arange(23))
    half = aggregate(GRAPH, X.astype(np.float16))
    assert half.dtype == np.float16
    assert_close(half, a @ X, 1e-2)
    with jax.enable_x64():
        assert_close(aggregate(GRAPH, X.astype(np.float64) / 3), a @ X / 3, 1e-13)


@pytest.mark.parametrize("name", ["single-reordered", "halo4", "grid1x2"])
def test_arrays_that_were_not_laid_out_are_noticed(name):
    graph = shard(GRAPH, layout(name))
    with pytest.raises(ValueError, match=r"graph\.put\("):
        aggregate(graph, X)
    with pytest.raises(ValueError, match="put_edges"):
        aggregate(graph, graph.nodes, W)
    with pytest.raises(jgraph.InputError, match="'min'"):
        aggregate(graph, graph.nodes, reduce="min")
