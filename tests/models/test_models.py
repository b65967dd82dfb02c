import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jgraph import InputError, models, shard
from jgraph.layers.gcn import Scales
from jgraph.sharding import bytes_sent
from tests.support import adjacency, assert_close, layout, normal, random_graph

GRAPH = random_graph(40, 130)
WEIGHTS, TRAINING = np.abs(normal(1, 130)), np.arange(40) < 3  # Some parts have no training node.
OPTIONS = {
    "GCN": {"layers": 3, "norm": "batch", "dense_layers": 1},
    "GraphSAGE": {"norm": "layer"},
    "GAT": {"heads": 2, "norm": "batch", "activation": "elu"},
    "GIN": {"layers": 3},
    "APPNP": {"hops": 2},
    "DAGNN": {"hops": 2},
    "JKNet": {},
}


def make(name, **options):
    return getattr(models, name)(5, 8, 3, **OPTIONS[name] | options, rngs=nnx.Rngs(0))


@functools.cache
def logits_gradients_and_statistics(name, placement, precompute, **options):
    model, graph = make(name, **options), shard(GRAPH, layout(placement))
    weights = graph.put_edges(WEIGHTS)
    graph = model.precompute(graph, weights) if precompute else graph

    def loss(model, graph, weights):
        logits = model(graph, weights=weights)
        return jnp.sum(jnp.sin(logits), where=graph.put(TRAINING)[:, None]), logits

    gradients, logits = nnx.jit(nnx.grad(loss, has_aux=True))(model, graph, weights)
    return jax.device_get((graph.get(logits), gradients, nnx.state(model, nnx.BatchStat)))


@pytest.mark.parametrize(
    ("name", "placement", "precompute"),
    [
        *((name, "halo4", True) for name in OPTIONS),
        ("GAT", "sequence3", False),
        ("GIN", "grid2x2", False),
        *((name, "sequence3", False) for name in OPTIONS if name != "GAT"),
        *((name, "grid2x2", False) for name in ("DAGNN", "JKNet")),
    ],
)
def test_every_model_matches_one_device(name, placement, precompute):
    actual = logits_gradients_and_statistics(name, placement, precompute)
    assert_close(actual, logits_gradients_and_statistics(name, "single", False), 2e-4)


@pytest.mark.parametrize("name", OPTIONS)
def test_precomputing_spares_an_exchange(name):
    model, graph = make(name), shard(GRAPH, layout("halo4"))

    def sent(graph):
        return bytes_sent(lambda graph: nnx.clone(model)(graph), graph)

    first_width = {"GAT": 8, "APPNP": 8, "DAGNN": 3}.get(name, 5)
    spared = graph.tiling.wiring.sent * first_width * 4
    assert sent(graph) - sent(jax.eval_shape(model.precompute, graph)) == spared


A, LOOPED = adjacency(GRAPH), adjacency(GRAPH, self_loops=True)
NORMALISED = LOOPED / np.sqrt(np.outer(LOOPED.sum(1), LOOPED.sum(0)))
X = GRAPH.nodes


def relu(x):
    return np.maximum(x, 0)


def test_appnp_equals_its_formula_and_its_edge_dropout_is_unbiased():
    model = make("APPNP")
    h = start = relu(model.first(X))
    for _ in range(2):
        h = 0.9 * NORMALISED @ h + 0.1 * start
    assert_close(model(GRAPH), model.second(h))

    dropping, graph = make("APPNP", dropout=0.5), shard(GRAPH)
    scales = tuple((1 / np.sqrt(LOOPED.sum(axis))).astype(np.float32) for axis in (0, 1))
    hop = nnx.jit(lambda model: model._hop(graph, jnp.eye(40), None, Scales(*scales)))
    draws = np.array([hop(dropping) for _ in range(400)])
    assert np.abs(draws.mean(0) - NORMALISED).max() < 0.15
    assert np.mean(np.abs(draws.diagonal(0, 1, 2)) < 1e-6) == pytest.approx(0.5, abs=0.02)


def test_dagnn_equals_its_formula():
    model = make("DAGNN")
    z = model.second(relu(model.first(X)))
    hops = [z, NORMALISED @ z, NORMALISED @ NORMALISED @ z]
    assert_close(model(GRAPH), sum(z / (1 + np.exp(-z @ model.gate.kernel[...])) for z in hops))


def test_jknet_equals_its_formula():
    model = make("JKNet")
    first = relu(NORMALISED @ X @ model.layers[0].linear.kernel[...])
    second = relu(NORMALISED @ first @ model.layers[1].linear.kernel[...])
    assert_close(model(GRAPH), LOOPED @ np.hstack([first, second]) @ model.output.kernel[...])


def test_gin_equals_its_formula():
    def norm_relu(h):
        return relu((h - h.mean(0)) / np.sqrt(h.var(0) + 1e-5))

    model, h = make("GIN"), X
    expected = model.readouts[0](X)
    for layer, readout in zip(model.layers, model.readouts[1:], strict=True):
        h = norm_relu((h + A @ h) @ layer.first.kernel[...]) @ layer.second.kernel[...]
        h = norm_relu(norm_relu(h))
        expected += readout(h)
    assert_close(model(GRAPH), expected, 1e-4)


@pytest.mark.parametrize("name", OPTIONS)
def test_bfloat16_activations(name):
    low = nnx.jit(lambda model: model(GRAPH))(make(name, dtype=jnp.bfloat16))
    exact = nnx.jit(lambda model: model(GRAPH))(make(name))
    assert low.dtype == jnp.bfloat16
    assert np.abs(low - exact).mean() < 0.03 * np.abs(exact).mean()


def test_a_residual_gcn_equals_its_formula():
    model = models.GCN(5, 8, 3, layers=2, norm="batch", residual=True, rngs=nnx.Rngs(0))
    h = X @ model.input.kernel[...]
    for layer, skip in zip(model.layers, model.skips, strict=True):
        h = NORMALISED @ h @ layer.linear.kernel[...] + h @ skip.kernel[...]
        h = relu((h - h.mean(0)) / np.sqrt(h.var(0) + 1e-5))
    assert_close(model(GRAPH), h @ model.output.kernel[...], 1e-4)
    with pytest.raises(InputError, match="`residual`"):
        model.precompute(shard(GRAPH))


@pytest.mark.parametrize(
    ("name", "placement"), [("GCN", "halo4"), ("GraphSAGE", "grid2x2"), ("GAT", "sequence2")]
)
def test_residual_models_match_one_device_with_dropout_on(name, placement):
    actual, expected = (
        logits_gradients_and_statistics(name, where, False, residual=True, dropout=0.3)
        for where in (placement, "single")
    )
    assert_close(actual, expected, 2e-4)
