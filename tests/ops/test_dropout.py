from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jgraph import InputError, dropout, shard
from jgraph.kernels import masks
from tests.support import layout, make_graph, random_graph

GRAPH = random_graph()


@pytest.mark.parametrize("name", ["single-reordered", "halo4", "grid3x2"])
def test_the_mask_follows_the_node_or_edge(name):
    graph, key = shard(GRAPH, layout(name)), jax.random.key(3)
    x, e = jnp.ones((23, 8)), jnp.ones(90)
    dropped = dropout(graph, graph.put(x), 0.5, key)
    np.testing.assert_array_equal(graph.get(dropped), dropout(GRAPH, x, 0.5, key))
    dropped_edges = dropout(graph, graph.put_edges(e), 0.5, key, on="edges")
    expected = dropout(GRAPH, e, 0.5, key, on="edges")
    np.testing.assert_array_equal(graph.get_edges(dropped_edges), expected)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.8])
def test_draws_have_the_rate_and_are_uncorrelated(rate):
    graph, x = make_graph("", 2000), jnp.ones((2000, 200))
    first, second = (np.asarray(dropout(graph, x, rate, jax.random.key(seed))) for seed in (0, 1))
    np.testing.assert_allclose(np.unique(first), [0, 1 / (1 - rate)], rtol=1e-6)
    assert abs((first == 0).mean() - rate) < 0.004
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.008
    assert np.abs(np.corrcoef(first.T) - np.eye(200)).max() < 5.5 / 2000**0.5
    assert np.abs(np.corrcoef(first[:200]) - np.eye(200)).max() < 7 / 200**0.5


@pytest.mark.parametrize("rate", [-0.1, 1, float("nan")])
def test_impossible_rates_are_refused(rate):
    with pytest.raises(InputError, match="dropout rate"):
        dropout(GRAPH, GRAPH.nodes, rate, jax.random.key(0))


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the native kernels")
@pytest.mark.parametrize(("name", "relu"), [("single", False), ("single", True), ("grid2x2", True)])
def test_native_loops_keep_the_same_values_as_the_formula(name, relu, monkeypatch):
    graph, key = shard(random_graph(width=37), layout(name)), jax.random.key(0)
    x = graph.nodes.at[2, :9].set(np.nan).at[3].set(0)

    def derivatives(x):
        drop = partial(dropout, graph, rate=0.3, key=key, relu=relu)
        y, backward = jax.vjp(drop, x)
        second = jax.grad(lambda x: jax.grad(lambda x: (drop(x) ** 3).sum())(x).sum())(x[::-1] + 1)
        return y, backward(x + 1)[0][3:], second[:-3], jax.vmap(drop)(jnp.stack([x, -x]))

    expected = jax.jit(lambda x: derivatives(x))(x)
    monkeypatch.setattr(masks, "_NATIVE_VALUES", 1)
    assert "jgraph_mask" in jax.jit(derivatives).lower(x).as_text()
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-6), jax.jit(derivatives)(x), expected)
    seeds = [np.arange(count, dtype=np.uint32) for count in x.shape]
    draws = [
        draw(np.uint32(2**30), *seeds, np.asarray(x)) for draw in (masks._draw, masks._native_draw)
    ]
    np.testing.assert_array_equal(*draws)
