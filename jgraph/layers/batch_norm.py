"""Batch normalisation over the real nodes of all devices."""

from typing import get_args

import chex
import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from jgraph.errors import check_option
from jgraph.graph import Graph, Item, check_graph_first, check_rows, check_whole
from jgraph.kernels import norm
from jgraph.kernels.operands import sum_type
from jgraph.sharding.shard import AnyGraph


class BatchNorm(nnx.Module):
    """Batch normalisation over the real nodes of all devices, which ignores padding.

    It is from "Batch Normalization: Accelerating Deep Network Training by Reducing Internal
    Covariate Shift" (Ioffe and Szegedy, 2015). For each column,

        y = scale (x − mean) / √(variance + epsilon) + bias

    In training, the mean and the variance are those of the rows. After `model.eval()` they are
    running averages. Unlike in PyG's `BatchNorm`, the running variance is the biased one, and
    `momentum` is the share that is kept, so 0.9 here is 0.1 there.

    Call it as `norm(graph, x)`, where `x` is [nodes, width], or [edges, width] with `on="edges"`.
    It returns the same shape, with zeros in the padding.

    Args:
        width: the number of columns.
        momentum: the share of their value that the running averages keep at each training call.
        epsilon: what is added to the variance, so that a constant column stays finite.
        use_running_average: whether it starts in evaluation mode.
        rngs: accepted as by every NNX layer, and not used. The scale starts at 1 and the bias at 0.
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
        self.scale = nnx.Param(jnp.ones(width, jnp.float32))
        self.bias = nnx.Param(jnp.zeros(width, jnp.float32))
        self.mean = nnx.BatchStat(jnp.zeros(width, jnp.float32))
        self.var = nnx.BatchStat(jnp.ones(width, jnp.float32))
        self.momentum = momentum
        self.epsilon = epsilon
        self.use_running_average = use_running_average

    def __call__(
        self,
        graph: AnyGraph,
        x: Float[Array, "rows width"],
        *,
        on: Item = "nodes",
        relu: bool = False,
    ) -> Float[Array, "rows width"]:
        """`on` says whose rows `x` has. `relu` applies one to the result, in the same pass."""
        check_graph_first(graph)
        check_option("on", on, get_args(Item))
        chex.assert_shape(x, (None, len(self.scale[...])))
        if not isinstance(graph, Graph):
            return self._normalised(x, jnp.ones(len(x), bool), relu)
        check_whole(graph, "BatchNorm")
        check_rows(graph, x, on, "x")
        real = graph.node_mask if on == "nodes" else graph.edge_mask
        return self._normalised(x, real, relu, graph.tiling.node_sharding is None)

    def _normalised(
        self, x: Array, real: Bool[Array, "rows"], relu: bool = False, on_one_device: bool = True
    ) -> Array:
        how, wide = norm.How(self.epsilon, relu), jnp.asarray(x, sum_type(x))
        if self.use_running_average:
            gain = self.scale[...] * jax.lax.rsqrt(self.var[...] + self.epsilon)
            centred = jnp.where(real[:, None], wide - self.mean[...], 0)
            y = norm.finished(how, centred * gain + self.bias[...], real)
        else:
            inputs = norm.Inputs(wide, self.scale[...], self.bias[...])
            y, moments = norm.normalise(how, inputs, real, on_one_device)
            for running, batch in zip((self.mean, self.var), moments, strict=False):
                running[...] += ((1 - self.momentum) * (batch - running[...])).astype(jnp.float32)
        return y.astype(jnp.result_type(x, float))

    def set_view(self, use_running_average: bool | None = None) -> None:
        """Called by `nnx.view`."""
        if use_running_average is not None:
            self.use_running_average = use_running_average
