"""The paths that large graphs take on a CPU, on graphs that are small."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import jgraph
from jgraph import models, shard
from jgraph.kernels import masks, projection
from jgraph.layers import Linear, project
from jgraph.layers.dense import dense
from jgraph.loaders.full_batch import hops_to
from jgraph.tasks import nodes
from tests.support import (
    assert_close,
    collectives,
    first_batch,
    layout,
    losses,
    make_graph,
    normal,
    random_graph,
    save_npz,
)

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="the native kernels")
GRAPH = random_graph(40, 130, width=6)


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(masks, "_NATIVE_VALUES", 1)
    monkeypatch.setattr(projection, "_PRODUCTS_A_RUN", 100)


@pytest.mark.parametrize("placement", ["single", "grid2x2"])
def test_project_after_a_lazy_dropout_equals_the_dense_formula(placement):
    graph, key = shard(GRAPH, layout(placement)), jax.random.key(0)
    first = Linear(6, 4, bias_init=nnx.initializers.ones, rngs=nnx.Rngs(0))
    layers, slope = (
        nnx.List([first, Linear(6, 3, use_bias=False, rngs=nnx.Rngs(1))]),
        normal(2, 40, 7),
    )

    def loss(layers, x, graph, slope):
        dropped = jgraph.dropout(graph, x, 0.4, key, relu=True, lazy=True)
        y = jnp.concatenate(project(graph, dropped, *layers), 1)
        return jnp.sum(y * slope), (y, jnp.asarray(dropped))

    arguments = layers, graph.nodes, graph, graph.put(slope)
    step = nnx.jit(nnx.grad(loss, argnums=(0, 1), has_aux=True))
    (by_layers, by_x), outputs = step(*arguments)
    dropped = np.asarray(jgraph.dropout(GRAPH, GRAPH.nodes, 0.4, key, relu=True))
    weights = np.concatenate([layer.kernel[...] for layer in layers], 1)
    assert_close(graph.get(outputs), (dropped @ weights + [1, 1, 1, 1, 0, 0, 0], dropped))
    assert_close(graph.get(by_x), slope @ weights.T * (dropped != 0) / 0.6)
    assert_close(by_layers[1]["kernel"][...], dropped.T @ slope[:, 4:])
    assert_close(by_layers[0]["bias"][...], slope[:, :4].sum(0))
    compiled = step.lower(*arguments).compile()
    assert compiled.as_text().count('custom_call_target="jgraph_project"') == 3
    assert {kind for kind, *_ in collectives(compiled)} <= {"all-reduce"}


@pytest.mark.parametrize(
    ("name", "options", "placement"),
    [
        ("GCN", {}, "single"),
        ("GraphSAGE", {"dense_layers": 1}, "halo3-random"),
        ("GAT", {"heads": 2, "residual": True}, "sequence2"),
    ],
)
def test_a_model_has_the_gradients_of_the_portable_kernels(name, options, placement):
    def gradients(graph):
        model = getattr(models, name)(6, 8, 3, layers=3, dropout=0.5, **options, rngs=nnx.Rngs(0))
        loss = nnx.value_and_grad(lambda model, graph: jnp.sin(graph.get(model(graph))).sum())
        return nnx.jit(loss)(model, graph)

    with jgraph.kernels.use("portable"):
        expected = gradients(shard(GRAPH))
    assert_close(gradients(shard(GRAPH, layout(placement))), expected, 1e-4)


def test_a_subclass_of_linear_is_called_as_it_is_with_an_array():
    graph, layer = shard(GRAPH), nnx.LoRALinear(6, 7, lora_rank=2, rngs=nnx.Rngs(0))
    layer.lora.lora_b[...] += 1
    dropped = jgraph.dropout(graph, graph.nodes, 0.5, jax.random.key(0), lazy=True)
    assert_close(dense(graph, layer, dropped), layer(dropped.todense()))


def test_hops_are_counted_along_the_edges():
    chain = make_graph("0>1 1>2 2>3 3>4 4>5 0>3", 7)
    assert hops_to(chain, np.arange(7) == 4, 3).tolist() == [2, 3, 2, 1, 0, 3, 3]


def make_trainer(tmp_path, **settings):
    ring = np.stack([np.arange(60), (np.arange(60) + 1) % 60])
    data = save_npz(tmp_path / "ring.npz", edge_index=ring, train_mask=np.arange(60) < 6)
    config = nodes.Config(data=str(data), layers=3, hidden=8, out=tmp_path / "run", **settings)
    config = nodes.checked(config)
    return nodes.make_job(nodes.load(config), config).trainer()


@pytest.mark.parametrize(
    "settings",
    [
        {"devices": 1},
        {"devices": 1, "norm": "batch"},
        {"devices": 2, "model": "graphsage", "residual": True, "norm": "layer"},
    ],
)
def test_leaving_out_rows_that_reach_no_label_changes_no_loss(tmp_path, settings):
    with jgraph.kernels.use("portable"):
        expected = losses(make_trainer(tmp_path, **settings), 3)
    trainer = make_trainer(tmp_path, **settings)
    assert_close(losses(trainer, 3), expected, 1e-4)

    graph = first_batch(trainer).graph
    forward = nnx.jit(lambda model, graph: graph.get(model(graph)))
    far = forward(nnx.clone(trainer.train_state.model()), graph)[10:50]
    assert np.ptp(far, axis=0).max() == 0  # The last layer was given nothing for these rows.


def test_a_bfloat16_model_has_its_features_stored_so_and_nearly_the_same_curve(tmp_path):
    wide, short = (make_trainer(tmp_path, devices=1, dtype=one) for one in ("float32", "bfloat16"))
    assert first_batch(short).graph.nodes.dtype == jnp.bfloat16
    assert_close(losses(short, 3), losses(wide, 3), 2e-2)
