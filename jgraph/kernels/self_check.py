"""Comparing a GPU kernel with the portable path, on a small graph that is awkward on purpose."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, PyTree

from jgraph.kernels import choice, quantiser
from jgraph.kernels.attention import Inputs, Keep, Scoring, attention
from jgraph.kernels.operands import Factors, Gate
from jgraph.kernels.products import peaks, product
from jgraph.tile import Tile, host_tile

DEGREES = 0, 1, 31, 32, 33, 256, 257
"""Around the lanes of a warp, and around the length at which a block splits a row."""
_RECEIVERS, _SENDERS = 43, 45
_TOLERANCES = {"float32": 3e-4, "bfloat16": 2e-2}


class KernelError(RuntimeError):
    """The kernel failed to run a case that the portable path had just run."""


class Case(NamedTuple):
    name: str
    function: Callable[..., PyTree]
    arguments: tuple[PyTree, ...]
    stray_share: float = 0.0
    """The share of the values that may differ, since a rounding can fall either way."""


def disagreement(kernel: str, capability: int) -> str | None:
    """The first case in which `kernel`, on the default device, differs from the portable path."""
    found = (compare(case, kernel, capability) for case in _cases(kernel, awkward_tile()))
    return next(filter(None, found), None)


def compare(case: Case, kernel: str, capability: int) -> str | None:
    with choice.use("portable"):
        expected = jax.device_get(jax.jit(case.function)(*case.arguments))
    try:
        with choice.use("auto"), choice.assuming_gpu(capability, working=[kernel]):
            found = jax.device_get(jax.jit(case.function)(*case.arguments))
    except Exception as error:  # Whatever the cause, the portable path can take its place.
        raise KernelError(str(error)) from error
    share = max(jax.tree.leaves(jax.tree.map(_share_wrong, found, expected)))
    if share > case.stray_share:
        return f"{kernel} disagrees with the portable path on {case.name}"
    return None


def awkward_tile(degrees: tuple[int, ...] = DEGREES) -> Tile:
    """Some nodes receive, and others send, exactly so many edges. It has repeats and loops too."""
    rng, count = np.random.default_rng(0), len(degrees)
    chosen = np.repeat(np.arange(count), degrees)
    loops = np.array([_RECEIVERS - 1, _RECEIVERS - 1, _RECEIVERS - 3])
    senders = np.r_[rng.integers(2 * count, _SENDERS, len(chosen)), count + chosen, loops]
    receivers = np.r_[chosen, rng.integers(2 * count, _RECEIVERS, len(chosen)), loops]
    ends = senders.astype(np.int32), receivers.astype(np.int32)
    return host_tile(*ends, senders == receivers, (_RECEIVERS, _SENDERS), len(senders) + 3)[0]


def sums(tile: Tile, heads: int, width: int, dtype: DTypeLike = jnp.float32) -> Case:
    """The gradients are the transposed sum and the edges' dot products."""

    def function(tile: Tile, factors: Factors) -> PyTree:
        return _with_gradient(partial(product, tile, onto="receivers", heads=heads), factors)

    factors = Factors(_normal(tile.slot_count, heads), _normal(_SENDERS, heads * width, of=dtype))
    return Case(f"sums of {heads} x {width} {np.dtype(dtype)}", function, (tile, factors))


def maxima(tile: Tile, width: int) -> Case:
    def function(tile: Tile, factors: Factors) -> PyTree:
        weights, rows, _ = factors
        assert rows is not None
        gate = Gate(weights, rows, peaks(tile, weights, rows))
        winners = partial(product, tile, onto="receivers", gate=gate)
        return gate.peaks, _with_gradient(winners, factors)

    factors = Factors(_normal(tile.slot_count, 1), _normal(_SENDERS, width))
    return Case(f"maxima of width {width}", function, (tile, factors))


def softmax(
    tile: Tile,
    scoring: Scoring,
    shape: tuple[int, int, int],
    dtype: DTypeLike = jnp.float32,
    *,
    masked: bool = False,
) -> Case:
    """`shape` is (heads, key width, value width). `masked` adds a bias, a mask and dropout."""

    def function(tile: Tile, inputs: Inputs, keep: Keep) -> PyTree:
        return _with_gradient(lambda own: attention(tile, scoring, own, keep)[1], inputs)

    heads, key_width, value_width = shape
    inputs = Inputs(
        _normal(_RECEIVERS, heads, key_width, of=dtype),
        _normal(_SENDERS, heads, key_width, of=dtype),
        _normal(_SENDERS, heads, value_width, of=dtype, seed=1),
        None,
    )
    keep = Keep(None, None)
    if masked:
        bias = _normal(tile.slot_count, heads)
        inputs = inputs._replace(bias=jnp.where(bias < -1, -jnp.inf, bias))
        draws = (_normal(rows, heads, seed=2) for rows in (tile.slot_count, _RECEIVERS))
        keep = Keep(*(jnp.where(draw > 0, jnp.float32(2), 0) for draw in draws))
    return Case(f"attention of {shape} {np.dtype(dtype)}", function, (tile, inputs, keep))


def rounding(bits: int, width: int, dtype: DTypeLike = jnp.float32) -> Case:
    def function(rows: Array) -> Array:
        return quantiser.dequantise(quantiser.quantise(rows, bits, jnp.uint32(5)), bits, width)

    return Case(f"{bits} bits of width {width}", function, (_normal(11, width, of=dtype),), 0.002)


def _cases(kernel: str, tile: Tile) -> Iterator[Case]:
    loopless = tile.without_loops()
    if kernel == "attention":
        yield softmax(loopless, Scoring(False, 0.4, 1), (3, 6, 12), masked=True)
        yield softmax(tile, Scoring(True, 0.2), (2, 1, 7), jnp.bfloat16)
    elif kernel == "quantiser":
        yield rounding(1, 300)
        yield rounding(8, 131, jnp.bfloat16)
    else:
        yield sums(loopless, 1, 133)
        yield sums(tile, 3, 4, jnp.bfloat16)
        yield maxima(tile, 7)


def _with_gradient(function: Callable[[PyTree], PyTree], inputs: PyTree) -> PyTree:
    def cotangent(like: Array) -> Array:
        return jnp.asarray(np.cos(np.arange(like.size)).reshape(like.shape), like.dtype)

    results, backward = jax.vjp(function, inputs)
    return results, backward(jax.tree.map(cotangent, results))


def _normal(*shape: int, of: DTypeLike = jnp.float32, seed: int = 0) -> Array:
    return jax.device_put(np.random.default_rng([seed, *shape]).standard_normal(shape).astype(of))


def _share_wrong(found: np.ndarray, expected: np.ndarray) -> float:
    """Each row is measured against its own size, so that a hub's sums hide no other's error."""
    tolerance = _TOLERANCES[expected.dtype.name]
    found, expected = (one.reshape(len(one), -1).astype(np.float64) for one in (found, expected))
    sizes = np.abs(np.nan_to_num(expected, neginf=0)).max(1, keepdims=True)
    return 1 - float(np.isclose(found, expected, rtol=0, atol=tolerance * (1 + sizes)).mean())
