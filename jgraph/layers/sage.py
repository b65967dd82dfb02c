"""The GraphSAGE layer of Hamilton, Ying and Leskovec, with the mean aggregator."""

from functools import partial
from typing import get_args

import chex
import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.errors import check_option
from jgraph.layers.dense import dense_sum, project
from jgraph.layers.order import Order, as_input_of, transforms_first
from jgraph.layers.precomputed import Aggregated
from jgraph.ops.aggregate import aggregate
from jgraph.sharding.shard import AnyGraph


class SAGELayer(nnx.Module):
    """`x W₁ + mean(in-neighbours' x) W₂ + bias`, all starting from U(±1/√in_width).

    `order` and `dtype` are as in `GCNLayer`.
    """

    def __init__(
        self,
        in_width: int,
        out_width: int,
        *,
        order: Order = "auto",
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        check_option("order", order, get_args(Order))

        def uniform(key: Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Array:
            return jax.random.uniform(key, shape, dtype, -(in_width**-0.5), in_width**-0.5)

        linear = partial(nnx.Linear, in_width, out_width, dtype=dtype, rngs=rngs)
        self.own = linear(kernel_init=uniform, use_bias=use_bias, bias_init=uniform)
        self.neighbours = linear(kernel_init=uniform, use_bias=False)
        self.order = order

    def precompute(self, graph: AnyGraph, x: Array, weights: Array | None = None) -> Aggregated:
        """What this layer can take in place of a constant `x`, and then not aggregate."""
        return Aggregated(jnp.concatenate([x, aggregate(graph, x, weights, "mean")], 1))

    def __call__(
        self,
        graph: AnyGraph,
        x: Float[Array, "nodes in_width"] | Aggregated,
        weights: Float[Array, "edges"] | None = None,
    ) -> Float[Array, "nodes out_width"]:
        layers = self.own, self.neighbours
        if isinstance(x, Aggregated):
            return dense_sum(graph, layers, jnp.split(x.rows, 2, 1))
        chex.assert_shape(x, (None, self.own.in_features))
        if transforms_first(self.order, self.neighbours, x, graph):
            own, others = project(graph, x, *layers)
            return own + aggregate(graph, others, weights, "mean")
        rows = as_input_of(self.neighbours, x)
        return dense_sum(graph, layers, [rows, aggregate(graph, rows, weights, "mean")])
