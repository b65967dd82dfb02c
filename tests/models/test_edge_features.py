"""GINE, GPS and GT with edge features."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from flax import nnx

from jgraph import InputError, shard
from jgraph.models import GINE, GPS, GT
from tests.support import assert_close, layout, normal, random_graphs

GRAPHS = random_graphs([1, 6, 0, 4])
REAL_EDGES = GRAPHS._replace(edges=50 * normal(3, len(GRAPHS.senders), 2))
VARIANTS = {
    "gine": (
        GINE,
        GRAPHS,
        {"layers": 2, "edge_width": (3, 3), "virtual_node": True, "pool": "sqrt"},
    ),
    "gps": (GPS, REAL_EDGES, {"layers": 1, "heads": 2, "edge_width": 2, "random_walk": 3}),
    "gt": (GT, GRAPHS, {"layers": 1, "heads": 2, "edge_width": (3, 3)}),
}


@functools.cache
def make(variant):
    """With parameters large enough for every term to show."""
    kind, _, options = VARIANTS[variant]
    model = nnx.eval_shape(lambda: kind(5, 8, 3, level="graphs", **options, rngs=nnx.Rngs(0)))
    for seed, (_, variable) in enumerate(nnx.to_flat_state(nnx.state(model))):
        if isinstance(variable, nnx.Param | nnx.BatchStat):
            variable.set_value(0.6 * normal(seed, *variable.shape))
        elif isinstance(variable, nnx.RngKey):
            variable.set_value(jax.random.key(seed))
        else:
            variable.set_value(np.uint32(0))
    return model


@functools.cache
def gradients_and_outputs(variant, where):
    model = nnx.clone(make(variant))
    graph = shard(model.prepare(VARIANTS[variant][1]), layout(where))

    def loss(model, graph):
        outputs = model(graph)
        return jnp.sin(outputs).sum(), outputs

    return jax.device_get(nnx.jit(nnx.grad(loss, has_aux=True))(model, graph))


@pytest.mark.parametrize(
    ("variant", "where"),
    [("gine", "grid2x2"), ("gps", "sequence3"), ("gt", "sequence3"), ("gt", "halo3-random")],
)
def test_outputs_and_gradients_match_one_device(variant, where):
    expected = gradients_and_outputs(variant, "single")
    assert_close(gradients_and_outputs(variant, where), expected, 3e-4)


def dense(layer, x):
    return x @ layer.kernel[...] + (0 if layer.bias is None else layer.bias[...])


def standard(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


def norm(layer, x, axis):
    return standard(x, axis) * layer.scale[...] + layer.bias[...]


def relu(x):
    return np.maximum(x, 0)


def inputs(model):
    table = np.asarray(model.edge_encoder.encoder.table[...])
    bonds = table[GRAPHS.edges[:, 0]] + table[3 + GRAPHS.edges[:, 1]]
    return dense(model.encoder.linear, GRAPHS.nodes), bonds


MEMBERS = np.repeat(np.eye(4), GRAPHS.n_node, 1)  # [graphs, nodes]
INTO = np.eye(11)[GRAPHS.receivers].T  # [nodes, edges]


def test_gine_with_a_virtual_node_equals_its_formula():
    def block(layer, x):
        summed = x + INTO @ relu(x[GRAPHS.senders] + bonds)
        x = x + dense(layer.local.second, relu(dense(layer.local.first, summed)))
        x = norm(layer.local_norm, x, 0)
        return norm(layer.ffn_norm, x + dense(layer.outer, relu(dense(layer.inner, x))), 0)

    model = make("gine")
    x, bonds = inputs(model)
    virtual, (update,) = MEMBERS @ x, model.virtual_node
    for linear, layer_norm in zip(update.linears, update.norms, strict=True):
        virtual = relu(norm(layer_norm, dense(linear, virtual), 1))
    first = block(model.layers[0], x)
    each = x, first, block(model.layers[1], first + MEMBERS.T @ virtual)
    pooled = MEMBERS @ np.hstack([standard(h, 1) for h in each]) / np.sqrt([[1], [6], [1], [4]])
    v = dense(model.readout.joined, pooled)
    inner = dense(model.readout.inner, standard(v, 1))
    v = v + dense(model.readout.outer, inner * scipy.special.ndtr(inner))
    expected = dense(model.readout.output, standard(v, 1))
    assert_close(gradients_and_outputs("gine", "single")[1], expected, 1e-4)


def test_gt_with_edge_features_equals_its_formula():
    model = make("gt")
    (x, bonds), (layer,) = inputs(model), model.layers
    own = layer.attention
    q, k, v = (dense(one, x).reshape(11, 2, 4) for one in (own.query, own.key, own.value))
    gates = np.zeros((11, 11, 2, 4))
    gates[range(11), range(11)] = 1
    gates[GRAPHS.receivers, GRAPHS.senders] = 1 + dense(layer.gate, bonds).reshape(-1, 2, 4)
    scores = np.einsum("qhw,qkhw,khw->qkh", q, gates, k) / 2
    assert 0 < np.sum(np.abs(scores) > 5) < np.sum(scores != 0)
    scores = np.where(gates.any(3), scores.clip(-5, 5), -np.inf)
    mixed = np.einsum("qkh,khw->qhw", scipy.special.softmax(scores, 1), v).reshape(11, 8)
    x = norm(layer.attention_norm, x + dense(own.output, mixed), 1)
    x = norm(layer.ffn_norm, x + dense(layer.outer, relu(dense(layer.inner, x))), 1)
    x = MEMBERS @ x / GRAPHS.n_node.clip(1)[:, None]
    first, second, last = model.readout
    expected = dense(last, relu(dense(second, relu(dense(first, x)))))
    assert_close(gradients_and_outputs("gt", "single")[1], expected, 1e-4)


def test_the_unit_of_real_edge_features_does_not_matter():
    model = nnx.clone(make("gps"))
    other = model.prepare(REAL_EDGES._replace(edges=REAL_EDGES.edges / 50 + 3))
    outputs = nnx.jit(GPS.__call__)(model, shard(other))
    assert_close(outputs, gradients_and_outputs("gps", "single")[1], 1e-3)


@pytest.mark.parametrize(
    ("edges", "found"),
    [(None, "none"), (REAL_EDGES.edges, "2 real"), (GRAPHS.edges[:, :1], "1 integer")],
)
def test_other_edge_features_than_the_models_are_refused(edges, found):
    with pytest.raises(InputError, match=f"takes 2 integer edge features, but .* has {found}"):
        nnx.eval_shape(GINE.__call__, make("gine"), shard(GRAPHS._replace(edges=edges)))
