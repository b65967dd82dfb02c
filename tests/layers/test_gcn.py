import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest

from jgraph import shard
from jgraph.layers import gcn_propagate
from tests.support import KINDS, adjacency, assert_close, layout, make_graph, normal, random_graph

X = np.array([[1.0], [10], [100]], np.float32)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(
    ("edges", "sender_degree", "expected"),
    [
        ("0>1 0>2 1>2", "out", [0.577, 5.408, 62.151]),
        ("0>1 0>2 1>2", "in", [1, 5.707, 37.993]),
        ("0>1 1>0 0>0", "out", [5.5, 5.5, 100]),
        ("0>1 1>0 0>0 0>0", "out", [5.5, 5.5, 100]),
        ("0>1 1>0 0>1 1>0", "out", [7, 4, 100]),
    ],
)
def test_small_cases(edges, sender_degree, expected, name, kernels):
    graph = shard(make_graph(edges, 3, X), layout(name))
    y = gcn_propagate(graph, graph.nodes, sender_degree=sender_degree)
    np.testing.assert_allclose(graph.get(y)[:, 0], expected, atol=6e-4)


@pytest.mark.parametrize("name", KINDS)
def test_a_zero_weight_has_finite_gradients(name, kernels):
    graph = shard(make_graph("0>1 1>0", 3, X), layout(name))

    def total(w, graph):
        return gcn_propagate(graph, graph.nodes, graph.put_edges(w), self_loops=False).sum()

    value, gradient = jax.jit(jax.value_and_grad(total))(jnp.array([1.0, 0]), graph)
    assert value == pytest.approx(1)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("name", KINDS)
def test_weighted_degrees(name):
    plain, w = random_graph(), np.abs(normal(1, 90))
    a = adjacency(plain, w, self_loops=True)
    graph = shard(plain, layout(name))
    y = jax.jit(gcn_propagate)(graph, graph.nodes, graph.put_edges(w))
    assert_close(graph.get(y), a / np.sqrt(np.outer(a.sum(1), a.sum(0))) @ plain.nodes)


def test_it_equals_jraphs_convolution():
    graph = random_graph()
    proper = graph.senders != graph.receivers
    graph = make_graph((graph.senders[proper], graph.receivers[proper]), 23, graph.nodes)
    expected = jraph.GraphConvolution(lambda x: x, add_self_edges=True)(graph).nodes
    assert_close(gcn_propagate(graph, graph.nodes), expected)
