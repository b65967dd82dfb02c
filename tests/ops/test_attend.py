from functools import partial

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest

from jgraph import InputError, attend, attend_additive, shard
from tests.support import KINDS, assert_close, layout, make_graph, normal, random_graph

GRAPH = random_graph()
MASK = (normal(9, 90) > -0.8) & (GRAPH.receivers != 4)


def reference(graph, q, k, v, bias, *, additive, mask=None, clip=np.inf, self_loops=False):
    """With jraph's softmax. If additive, q and k are the sender's and the receiver's vector."""
    n = len(v)
    chosen = np.ones(len(graph.senders), bool) if mask is None else mask.copy()
    chosen &= ~(self_loops & (graph.senders == graph.receivers))
    loops = np.arange(n * self_loops)
    u, w = np.append(graph.senders[chosen], loops), np.append(graph.receivers[chosen], loops)
    if additive:
        scores = jax.nn.leaky_relu((v[u] * q + v[w] * k).sum(2), 0.2)
    else:
        scores = (q[w] * k[u]).sum(2) / np.sqrt(q.shape[2])
    scores = jnp.clip(scores, -clip, clip)
    if bias is not None:
        scores = scores.at[: chosen.sum()].add(bias[chosen].reshape(chosen.sum(), -1))
    return jraph.segment_sum(jraph.segment_softmax(scores, w, n)[..., None] * v[u], w, n)


def ours(graph, q, k, v, bias, *, additive, mask=None, **options):
    if isinstance(graph, jraph.GraphsTuple):
        graph = shard(graph)
    bias, mask = graph.put_edges((bias, mask))
    if additive:
        return graph.get(attend_additive(graph, graph.put(v), q, k, bias, mask=mask, **options))
    return graph.get(attend(graph, *graph.put((q, k, v)), bias, mask=mask, **options))


def inputs(additive, heads=2, width=3, nodes=23):
    shape = (heads, width) if additive else (nodes, heads, width + 1)
    return normal(1, *shape), normal(2, *shape), normal(3, nodes, heads, width)


def with_gradients(function, graph, *arrays):
    y, backward = jax.vjp(partial(function, graph), *arrays)
    return y, backward(normal(4, *y.shape))


def compare(graph, sharded, arrays, tolerance=5e-5, **options):
    actual = jax.jit(partial(with_gradients, partial(ours, **options)))(sharded, *arrays)
    expected = jax.jit(partial(with_gradients, partial(reference, **options), graph))(*arrays)
    assert_close(actual, expected, tolerance)


@pytest.mark.parametrize("additive", [False, True])
@pytest.mark.parametrize(
    ("name", "kernels"),
    [
        *((name, "native") for name in ("traced", "halo4", "grid3x2", "sequence3")),
        *((name, "portable") for name in ("traced", "grid4x1-sparse")),
    ],
    indirect=["kernels"],
)
def test_every_option_at_once_equals_jraph(name, additive, kernels):
    sharded = GRAPH if name == "traced" else shard(GRAPH, layout(name))
    bias = normal(5, 90) if additive else normal(5, 90, 2)
    options = {"additive": additive, "mask": MASK, "clip": 1.0, "self_loops": "4" in name}
    compare(GRAPH, sharded, (*inputs(additive), bias), **options)


@pytest.mark.parametrize(
    ("additive", "heads", "width"),
    [(False, 1, 1), (False, 4, 15), (False, 3, 40), (True, 2, 33), (True, 19, 3)],
)
def test_native_loops_on_long_rows_with_large_scores(additive, heads, width):
    graph = random_graph(9, 500)
    q, k, v = inputs(additive, heads, width, nodes=9)
    bias = 200 + 10 * normal(5, 500, heads)
    compare(graph, shard(graph), (q, k, v, bias), 2e-4, additive=additive, self_loops=heads > 2)


@pytest.mark.parametrize("name", KINDS)
def test_no_edges_give_zeros_and_zero_gradients(name, kernels):
    graph = shard(make_graph("", 3), layout(name))
    function = jax.jit(partial(with_gradients, partial(ours, additive=False)))
    results = function(graph, *inputs(False, nodes=3), None)
    assert all(np.all(leaf == 0) for leaf in jax.tree.leaves(results))


def test_dropout_zeroes_or_scales_each_weight_alike_on_every_layout(kernels):
    q, k, _ = inputs(False)
    pairs = np.unique(np.stack([GRAPH.senders, GRAPH.receivers]), axis=1)
    simple = make_graph(pairs, 23)
    one_hot = np.repeat(np.eye(23, dtype=np.float32)[:, None], 2, 1)  # The output is the weights.
    whole = reference(simple, q, k, one_hot, None, additive=False, self_loops=True)
    options = {"additive": False, "self_loops": True, "dropout": 0.25, "key": jax.random.key(0)}
    run = jax.jit(partial(with_gradients, partial(ours, **options)))
    first, *others = (run(shard(simple, layout(name)), q, k, one_hot, None) for name in KINDS)
    kept = np.asarray(first[0] != 0)
    assert kept[whole > 0].mean() == pytest.approx(0.75, abs=0.08)
    assert 0 < kept.diagonal(0, 0, 2).mean() < 1

    def dense(graph, *arrays):
        weights = reference(graph, *arrays[:2], one_hot, None, additive=False, self_loops=True)
        return jnp.einsum("vhu,uhd->vhd", weights * kept / 0.75, arrays[2])

    assert_close(first, with_gradients(dense, simple, q, k, one_hot, None))
    assert_close(others, [first] * len(others))


@pytest.mark.parametrize(
    ("name", "kernels"), [("single", "portable"), ("grid3x1", "native")], indirect=["kernels"]
)
def test_second_derivatives_vmap_and_remat(name, kernels):
    def transformed(function, graph, q, k, v):
        def energy(q, v):
            return jnp.sin(function(graph, q, k, v, None, additive=False, self_loops=True)).sum()

        return {
            "grad of grad": jax.grad(lambda v: jnp.sum(jax.grad(energy)(q, v) ** 2))(v),
            "jvp": jax.jvp(energy, (q, v), (k, -v)),
            "grad of vmap": jax.grad(lambda v: jax.vmap(energy, (None, 0))(q, v).sum())(v[None]),
            "vmap": jax.vmap(jax.grad(jax.checkpoint(energy)), (0, None))(jnp.stack([q, k]), v),
        }

    actual = jax.jit(partial(transformed, ours))(shard(GRAPH, layout(name)), *inputs(False))
    assert_close(actual, jax.jit(partial(transformed, reference, GRAPH))(*inputs(False)), 1e-4)


def test_nothing_of_size_edges_times_width_is_held(kernels):
    graph = shard(random_graph(100, 20_000))
    x = graph.put(normal(0, 100, 2, 128))
    gradient = jax.grad(lambda x, graph: jnp.sum(attend(graph, x, x, x) ** 2))
    memory = jax.jit(gradient).lower(x, graph).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 20_000 * 256 * 4 / 8


def test_bfloat16_and_nan(kernels):
    q, k, v = inputs(False)
    y = attend(GRAPH, *(jnp.asarray(x, jnp.bfloat16) for x in (q, k, v)))
    assert y.dtype == jnp.bfloat16
    assert_close(y, reference(GRAPH, q, k, v, None, additive=False), 0.03)
    k[1] = np.nan
    spoiled = np.isnan(attend(GRAPH, q, k, v, clip=5.0)).any((1, 2))
    assert set(np.flatnonzero(spoiled)) == set(GRAPH.receivers[GRAPH.senders == 1])


def test_mistakes_are_named():
    q, k, v = inputs(False)
    with pytest.raises(InputError, match="needs a key"):
        attend(GRAPH, q, k, v, dropout=0.5)
    with pytest.raises(ValueError, match=r"takes \[nodes, heads, width\]"):
        attend(GRAPH, q[:, 0], k[:, 0], v[:, 0])
    with pytest.raises(ValueError, match="put_edges"):
        attend(shard(GRAPH), q, k, v, normal(0, 90))
