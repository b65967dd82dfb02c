import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jgraph.kernels import linear, norm
from tests.support import assert_close, normal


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


@pytest.mark.parametrize(
    ("rows", "shape"), [(137, (150, 71, 53)), (1290, (1301, 71, 53)), (0, (3, 2, 1))]
)
def test_native_loops_multiply_the_leading_rows(kernels, rows, shape):
    x, weights = normal(0, *shape[:2]), normal(1, *shape[1:]) / 30
    found = derivatives(lambda *own: linear.linear(jnp.int32(rows), *own), x, weights)
    kept = np.arange(len(x))[:, None] < rows
    assert_close(found, derivatives(lambda x, w: kept * (x @ w), x, weights), 1e-4)


@pytest.mark.parametrize(("relu", "rows", "width"), [(False, 1900, 101), (True, 70, 21)])
def test_native_loops_normalise_the_real_rows(kernels, relu, rows, width):
    real = np.arange(rows) % 5 > 0
    inputs = 3 + normal(0, rows, width), normal(1, width), normal(2, width)

    def ours(x, scale, shift):
        x = jnp.where(real[:, None], x, jnp.nan)
        return norm.normalise(norm.How(0.1, relu), norm.Inputs(x, scale, shift), real, True)[0]

    def plain(x, scale, shift):
        y = (x - x[real].mean(0)) / jnp.sqrt(x[real].var(0) + 0.1) * scale + shift
        return real[:, None] * (jax.nn.relu(y) if relu else y)

    assert_close(
        derivatives(ours, *inputs), derivatives(plain, *inputs), 1e-4 if rows < 100 else 5e-4
    )
