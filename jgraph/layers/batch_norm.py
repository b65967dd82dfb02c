"""Batch normalisation over the real nodes of all devices."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from jgraph.graph import Graph, check_rows
from jgraph.kernels.opaque import with_slope_of
from jgraph.kernels.operands import sum_type
from jgraph.sharding.shard import AnyGraph


class BatchNorm(nnx.Module):
    """Normalise each column by its mean and biased variance over the nodes, ignoring padding.

    After `model.eval()` it uses running averages of both, which keep `momentum` of their value
    at each training call.
    """

    def __init__(
        self,
        width: int,
        *,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        use_running_average: bool = False,
        rngs: nnx.Rngs | None = None,
    ) -> None:
        """`rngs` is taken as by every NNX layer; scale and bias start at 1 and 0 without it."""
        self.scale = nnx.Param(jnp.ones(width, jnp.float32))
        self.bias = nnx.Param(jnp.zeros(width, jnp.float32))
        self.mean = nnx.BatchStat(jnp.zeros(width, jnp.float32))
        self.var = nnx.BatchStat(jnp.ones(width, jnp.float32))
        self.momentum = momentum
        self.epsilon = epsilon
        self.use_running_average = use_running_average

    def __call__(
        self, graph: AnyGraph, x: Float[Array, "nodes width"]
    ) -> Float[Array, "nodes width"]:
        chex.assert_shape(x, (None, len(self.scale[...])))
        if isinstance(graph, Graph):
            check_rows(graph, x, "nodes", "x")
        real = graph.node_mask if isinstance(graph, Graph) else jnp.ones(len(x), bool)
        return self._normalised(x, real)

    def _normalised(self, x: Array, real: Bool[Array, "rows"]) -> Array:
        real = real[:, None]
        wide, shift = x.astype(sum_type(x)), self.bias[...]
        if self.use_running_average:
            centred, var = jnp.where(real, wide - self.mean[...], 0), self.var[...]
            drift: Any = 0
        else:
            count = jnp.maximum(real.sum(), 1)
            mean = jax.lax.stop_gradient(jnp.where(real, wide, 0).sum(0) / count)
            centred = jnp.where(real, wide - mean, 0)
            # The mean's derivatives enter through this vector of zeros. The gradient then takes
            # two sums and one pass over the rows, where the plain formula takes twice as many.
            drift = with_slope_of(centred.sum(0) / count, 0 * mean)
            var = jnp.square(centred).sum(0) / count - jnp.square(drift)
            for running, batch in (self.mean, mean), (self.var, var):
                change = (1 - self.momentum) * (jax.lax.stop_gradient(batch) - running[...])
                running[...] += change.astype(jnp.float32)
        scale = self.scale[...] * jax.lax.rsqrt(var + self.epsilon)
        normalised = jnp.where(real, centred * scale + (shift - drift * scale), 0)
        return normalised.astype(jnp.result_type(x, float))

    def set_view(self, use_running_average: bool | None = None) -> None:
        """Called by `nnx.view`."""
        if use_running_average is not None:
            self.use_running_average = use_running_average
