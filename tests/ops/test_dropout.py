import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jgraph import InputError, dropout, shard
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
