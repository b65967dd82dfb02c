"""A convolution with its BatchNorm or GroupNorm."""

from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.custom_batching import sequential_vmap
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jgraph.kernels import patches
from jgraph.layers import BatchNorm

Pixels = Float[Array, "images height width channels"]
ImageNorm = Literal["batch", "group"]
_MOST_GROUPS = 32


class Convolution(nnx.Module):
    """Without a bias, and followed by a norm. BatchNorm counts the images that the mask keeps."""

    def __init__(
        self,
        widths: tuple[int, int],
        size: int,
        stride: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
        norm: ImageNorm = "batch",
    ) -> None:
        # JAX's generator would be compiled for each shape, which takes longer than a small run.
        rng = np.random.default_rng(np.asarray(jax.random.key_data(rngs.params())))
        kernel = rng.normal(0, (2 / widths[1]) ** 0.5 / size, (size, size, *widths))
        self.kernel = nnx.Param(jax.device_put(kernel.astype(np.float32)))
        self.norm = BatchNorm(widths[1]) if norm == "batch" else _group_norm(widths[1], rngs)
        self.stride, self.dtype = stride, dtype

    def __call__(self, x: Pixels, mask: Bool[Array, "images"], relu: bool = False) -> Pixels:
        x, kernel = x.astype(self.dtype), self.kernel[...].astype(self.dtype)
        # On a CPU, XLA's convolution is up to 30 times slower if the kernel outgrows its result.
        is_product = len(kernel) == 1 or -(-x.shape[1] // self.stride) < len(kernel)
        x = (_as_product if is_product else convolve)(x, kernel, self.stride)
        if isinstance(self.norm, nnx.GroupNorm):
            x = self.norm(x).astype(self.dtype)
            return jax.nn.relu(x) if relu else x
        real = jnp.repeat(mask, x.shape[1] * x.shape[2])
        return self.norm._normalised(x.reshape(len(real), -1), real, relu).reshape(x.shape)


def _as_product(x: Pixels, kernel: Array, stride: int) -> Pixels:
    """`convolve` as one matrix product, with a row for each place of the kernel on an image."""
    size, (_, height, width, _) = len(kernel), x.shape
    padded = jnp.pad(x, [(0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)])
    met = [
        padded[:, down : down + height : stride, right : right + width : stride]
        for down in range(size)
        for right in range(size)
    ]
    x = jnp.concatenate(met, 3)
    return (x.reshape(-1, x.shape[3]) @ kernel.reshape(x.shape[3], -1)).reshape(*x.shape[:3], -1)


def _group_norm(width: int, rngs: nnx.Rngs) -> nnx.GroupNorm:
    """Wu and He's 32 groups, or else the most that share the channels with two or more each."""
    fitting = (one for one in range(1, min(_MOST_GROUPS, width // 2) + 1) if width % one == 0)
    groups = max(fitting, default=1)
    return nnx.GroupNorm(width, groups, epsilon=1e-5, use_fast_variance=False, rngs=rngs)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve(x: Pixels, kernel: Array, stride: int) -> Pixels:
    """Padded with zeros, by half the kernel on each side."""
    same = partial(_plain, stride=stride, padding=(len(kernel) // 2,) * 2)
    is_native = patches.is_available(x, kernel)
    on_cpu = partial(patches.convolve, stride) if is_native else sequential_vmap(same)
    return jax.lax.platform_dependent(x, kernel, cpu=on_cpu, default=same)


def _backward(stride: int, saved: tuple[Pixels, Array], slope: Pixels) -> tuple[Pixels, Array]:
    """XLA's CPU backend is quick only for ungrouped convolutions with their axes in one order.

    It brings others into that order, but not inside a loop, where they are 15 to 40 times slower.
    """
    size, side = len(saved[1]), saved[0].shape[1]
    half, unread = size // 2, (side - 1) % stride

    def by_jax(x: Pixels, kernel: Array, slope: Pixels) -> Any:
        return jax.vjp(partial(_plain, stride=stride, padding=(half, half)), x, kernel)[1](slope)

    def in_order(x: Pixels, kernel: Array, slope: Pixels) -> Any:
        # The barriers keep the transpositions out of the convolutions, and of what comes before.
        x, slope = jax.lax.optimization_barrier((x, slope))
        mirrored, by_channel, as_kernel = jax.lax.optimization_barrier(
            (kernel[::-1, ::-1].swapaxes(2, 3), x.swapaxes(0, 3), jnp.moveaxis(slope, 0, 2))
        )
        by_x = _plain(slope, mirrored, padding=(half, half + unread), lhs_dilation=(stride,) * 2)
        by_kernel = _plain(
            by_channel, as_kernel, padding=(half, half - unread), rhs_dilation=(stride,) * 2
        )
        return by_x, jnp.moveaxis(jax.lax.optimization_barrier(by_kernel), 0, 2)

    # Native calls take a batch in turn by themselves. `sequential_vmap` fails on their constants.
    is_native = patches.is_available(*saved)
    on_cpu = partial(patches.gradients, stride) if is_native else sequential_vmap(in_order)
    return jax.lax.platform_dependent(*saved, slope, cpu=on_cpu, default=by_jax)


convolve.defvjp(lambda x, kernel, stride: (convolve(x, kernel, stride), (x, kernel)), _backward)


def _plain(
    x: Pixels, kernel: Array, padding: tuple[int, int], stride: int = 1, **more: Any
) -> Array:
    axes = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(
        x, kernel, (stride,) * 2, [padding] * 2, dimension_numbers=axes, **more
    )
