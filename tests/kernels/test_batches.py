import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import jgraph
from jgraph.kernels import linear, norm
from jgraph.layers.dense import dense
from tests.support import assert_close, layout, normal, random_graph


def derivatives(function, *inputs):
    """Its value, a gradient, a tangent, a second derivative, and the value under vmap."""

    def loss(*inputs):
        return jnp.sin(function(*inputs)).sum()

    def everything(*inputs):
        gradient = jax.grad(loss, range(len(inputs)))
        second = jax.grad(lambda *own: jnp.square(gradient(*own)[0]).sum(), 1)(*inputs)
        stacked = jax.vmap(function)(*(jnp.stack([one, -one]) for one in inputs))
        return gradient(*inputs), jax.jvp(function, inputs, inputs), second, stacked

    return jax.jit(everything)(*inputs)


@pytest.mark.parametrize(("rows", "shape"), [(137, (150, 71, 53)), (0, (3, 2, 1))])
def test_native_loops_multiply_the_leading_rows(kernels, rows, shape):
    x, weights = normal(0, *shape[:2]), normal(1, *shape[1:]) / 30
    found = derivatives(lambda *own: linear.linear(jnp.int32(rows), *own), x, weights)
    kept = np.arange(len(x))[:, None] < rows
    assert_close(found, derivatives(lambda x, w: kept * (x @ w), x, weights), 1e-4)


@pytest.mark.parametrize("relu", [False, True])
def test_native_loops_normalise_the_real_rows(kernels, relu):
    real, inputs = np.arange(70) % 5 > 0, (3 + normal(0, 70, 21), normal(1, 21), normal(2, 21))

    def ours(x, scale, shift):
        x = jnp.where(real[:, None], x, jnp.nan)
        return norm.normalise(norm.How(0.1, relu), norm.Inputs(x, scale, shift), real, True)[0]

    def plain(x, scale, shift):
        y = (x - x[real].mean(0)) / jnp.sqrt(x[real].var(0) + 0.1) * scale + shift
        return real[:, None] * (jax.nn.relu(y) if relu else y)

    assert_close(derivatives(ours, *inputs), derivatives(plain, *inputs), 1e-4)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the native kernels")
@pytest.mark.parametrize("name", ["single", "grid2x2"])
def test_a_tall_layers_gradient_in_several_runs(name, monkeypatch):
    monkeypatch.setattr(linear, "_NATIVE_PRODUCTS", 100)
    graph = jgraph.shard(random_graph(), layout(name))

    def layer(x, weights):
        module = nnx.Linear(5, 7, use_bias=False, rngs=nnx.Rngs(0))
        module.kernel = nnx.Param(weights)
        return dense(graph, module, x)

    inputs = graph.nodes, normal(1, 5, 7) / 3
    assert_close(derivatives(layer, *inputs), derivatives(jnp.matmul, *inputs), 1e-4)
    gradient = jax.jit(jax.grad(lambda *own: layer(*own).sum(), 1))
    assert "jgraph_linear" in gradient.lower(*inputs).as_text()


def test_a_subclass_of_linear_is_called_as_it_is(monkeypatch):
    monkeypatch.setattr(linear, "_NATIVE_PRODUCTS", 100)
    graph, layer = jgraph.shard(random_graph()), nnx.LoRALinear(5, 7, lora_rank=2, rngs=nnx.Rngs(0))
    layer.lora.lora_b[...] += 1
    assert_close(dense(graph, layer, graph.nodes), layer(graph.nodes))
