import jax
import numpy as np
import pytest
from flax import nnx

from jgraph.models import GCN, GraphSAGE
from tests.support import adjacency, assert_close, random_graph

GRAPH = random_graph()


def test_gcn_equals_its_formula():
    model = GCN(5, 8, 3, dropout=0.5, rngs=nnx.Rngs(0))
    first, second = model.layers
    first.bias[...] += 1
    a = adjacency(GRAPH, self_loops=True)
    a /= np.sqrt(np.outer(a.sum(1), a.sum(0)))
    expected = a @ np.maximum(a @ GRAPH.nodes @ first.linear.kernel[...] + 1, 0)
    assert not np.allclose(model(GRAPH), model(GRAPH))
    model.eval()
    assert_close(model(GRAPH), expected @ second.linear.kernel[...])


@pytest.mark.parametrize("norm", ["layer", "batch"])
def test_graphsage_equals_its_formula(norm):
    model = GraphSAGE(5, 8, 3, norm=norm, rngs=nnx.Rngs(0))
    a = adjacency(GRAPH)
    mean = a / np.maximum(a.sum(1, keepdims=True), 1)

    def apply(layer, h):
        own = h @ layer.own.kernel[...] + (0 if layer.own.bias is None else layer.own.bias[...])
        return own + mean @ h @ layer.neighbours.kernel[...]

    h, axis = apply(model.layers[0], GRAPH.nodes), 1 if norm == "layer" else 0
    h = (h - h.mean(axis, keepdims=True)) / np.sqrt(h.var(axis, keepdims=True) + 1e-5)
    assert_close(model(GRAPH), apply(model.layers[1], jax.nn.relu(h)))
