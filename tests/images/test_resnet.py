import jax
import numpy as np
import pytest
from flax import nnx

from jgraph.images.convolution import Convolution, convolve
from jgraph.images.resnet import ResNet, member_width
from jgraph.layers.stacked import Stacked
from tests.support import assert_close, normal


@pytest.mark.parametrize(
    ("family", "sizes", "widths", "counts"),
    [
        ("wideresnet", (16, 10), [128, 96, 64, 48, 32, 16], [10_963_162, 2_749_786]),
        ("resnet", (110, 100), [16, 12, 8, 6, 4, 3], [1_170_868, 303_564]),
    ],
)
def test_members_have_the_published_sizes(family, sizes, widths, counts):
    assert [member_width(family, widths[0], 2**power) for power in range(6)] == widths
    for width, count in zip(widths[:3:2], counts, strict=True):
        model = ResNet(family, sizes[0], width, sizes[1], rngs=nnx.Rngs(0))
        assert sum(leaf.size for leaf in jax.tree.leaves(nnx.state(model, nnx.Param))) == count


@pytest.mark.parametrize(
    ("stride", "size", "shape"), [(1, 3, (6, 6, 4)), (2, 3, (6, 6, 11)), (2, 7, (9, 9, 3))]
)
def test_native_loops_convolve_with_the_gradients_of_jax(stride, size, shape, kernels):
    def reference(x, kernel, stride):
        axes = "NHWC", "HWIO", "NHWC"
        padding = [(size // 2,) * 2] * 2
        return jax.lax.conv_general_dilated(x, kernel, [stride] * 2, padding, None, None, axes)

    def with_gradients(way):
        def one(x, kernel):
            y, back = jax.vjp(lambda *inputs: way(*inputs, stride), x, kernel)
            return y, back(normal(2, *y.shape))

        return jax.jit(jax.vmap(one))(
            normal(0, 2, 3, *shape), normal(1, 2, size, size, shape[2], 5)
        )

    assert_close(with_gradients(convolve), with_gradients(reference))


def test_a_convolutions_gradient_under_a_batched_condition(kernels):
    """As in a federated round with `--loop vmap`, whose clients skip steps."""
    x, kernel = normal(0, 2, 3, 6, 6, 4), normal(1, 3, 3, 4, 4)

    def step(x, is_taken):
        gradient = jax.grad(lambda kernel: jax.numpy.sin(convolve(x, kernel, 1)).sum())
        return jax.lax.cond(is_taken, gradient, lambda kernel: kernel, kernel)

    found = jax.jit(jax.vmap(step))(x, np.array([True, False]))
    assert_close(found, np.stack([step(x[0], True), kernel]), 1e-4)


def test_deep_members_have_gradients_side_by_side():
    members = Stacked([ResNet("wideresnet", 16, 16, 2, rngs=nnx.Rngs(seed)) for seed in (0, 1)])

    def loss(members):
        return members.each(
            lambda one, x: one(x, np.ones(3, bool)), jax.numpy.ones((2, 3, 8, 8, 3))
        ).sum()

    assert nnx.eval_shape(nnx.grad(loss), members).rows.stem.kernel.shape == (2, 3, 3, 3, 16)


def test_masked_images_stay_out_of_the_statistics():
    x, layers = (
        normal(0, 4, 4, 4, 3),
        [Convolution((3, 2), 3, 1, "float32", nnx.Rngs(0)) for _ in "ab"],
    )
    call = nnx.jit(Convolution.__call__)
    assert_close(call(layers[0], x, np.arange(4) < 2)[:2], call(layers[1], x[:2], np.ones(2, bool)))
    assert_close(layers[0].norm.var[...], layers[1].norm.var[...])
