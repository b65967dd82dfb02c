"""A convolution as the native projection of an image's patches, which are never written out."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jgraph.kernels import choice, native, projection

Pixels = Float[Array, "images height width channels"]
Kernel = Float[Array, "size size in out"]


def is_available(x: Pixels, kernel: Kernel) -> bool:
    is_float32 = x.dtype == kernel.dtype == jnp.float32
    fits = kernel.size <= projection.MOST_WEIGHTS and 0 < x.size < 2**32
    return is_float32 and fits and choice.current().native == "cpu"


def convolve(stride: int, x: Pixels, kernel: Kernel) -> Pixels:
    """The kernel's size is odd, and x is padded with zeros by half of it."""
    shape = len(x), -(-x.shape[1] // stride), -(-x.shape[2] // stride), kernel.shape[3]
    return _call("y", shape, x, kernel, len(kernel), stride, _runs(shape, kernel))


def gradients(stride: int, x: Pixels, kernel: Kernel, by_y: Pixels) -> tuple[Pixels, Kernel]:
    size, runs, matrix = len(kernel), _runs(by_y.shape, kernel), kernel.reshape(-1, kernel.shape[3])
    by_x = _call("x", x.shape, by_y, matrix.T, size, stride, runs)
    by_run = _call("weights", (runs, len(matrix) + 1, matrix.shape[1]), x, by_y, size, stride, runs)
    return by_x, projection.sum_of_runs(by_run)[:-1].reshape(kernel.shape)


def _runs(shape: tuple[int, ...], kernel: Kernel) -> int:
    return min(projection.count_runs(int(np.prod(shape[:3])), kernel), shape[0])


def _call(onto: str, shape: tuple[int, ...], first: Array, second: Array, *sizes: int) -> Array:
    named = dict(zip(("size", "stride", "runs"), map(np.int64, sizes), strict=True))
    return native.call("jgraph_convolve", [shape], first, second, onto=onto, **named)[0]  # type: ignore[arg-type]
