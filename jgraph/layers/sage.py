"""The GraphSAGE layer of Hamilton, Ying and Leskovec, with the mean aggregator."""

from typing import Any, get_args

import chex
import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.errors import check_option
from jgraph.graph import by_end, senders_of
from jgraph.layers.dense import dense, dense_sum, project
from jgraph.layers.order import Order, as_input_of, transforms_first
from jgraph.layers.precomputed import Aggregated
from jgraph.ops.aggregate import aggregate
from jgraph.ops.sampled import receiver_rows
from jgraph.sharding.shard import AnyGraph


class SAGELayer(nnx.Module):
    """The GraphSAGE layer with the mean aggregator, like PyG's `SAGEConv`.

    It is from "Inductive Representation Learning on Large Graphs" (Hamilton et al., 2017). With a
    sum over the in-edges e = u → v,

        y[v] = x[v] W₁ + (Σ weights[e] x[u] / the number of in-edges) W₂ + bias

    The mean of no edges is zero, and no self-loop is added. All parameters start uniform within
    ±1/√in_width. Unlike the paper, it does not scale the result to length 1. Unlike `SAGEConv`, it
    takes edge weights, and has no other aggregator.

    Call it as `layer(graph, x, weights=None)`, where `x` is [nodes, in_width] and `weights` is
    [edges], by default all ones. It returns [nodes, out_width]. On a bipartite graph it takes
    `(x_src, x_dst)`.

    Args:
        in_width: the number of columns in the input, or a pair for `x_src` and `x_dst`.
        out_width: the number of columns in the output.
        order: whether the dense product comes before the sum (`transform_first`) or after it
            (`aggregate_first`). This changes the cost, and the result only by rounding. `auto`
            mostly chooses the order that sums the narrower rows.
        use_bias: whether to add a learned bias.
        dtype: the type of the activations, such as `jnp.bfloat16`. The parameters stay float32.
        rngs: the random streams for the initial weights.
    """

    def __init__(
        self,
        in_width: int | tuple[int, int],
        out_width: int,
        *,
        order: Order = "auto",
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        check_option("order", order, get_args(Order))

        source_width, own_width = in_width if isinstance(in_width, tuple) else (in_width,) * 2

        def linear(width: int, use_bias: bool) -> nnx.Linear:
            def uniform(key: Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
                return jax.random.uniform(key, shape, dtype, -(width**-0.5), width**-0.5)

            starts: dict[str, Any] = {"kernel_init": uniform, "bias_init": uniform}
            return nnx.Linear(width, out_width, use_bias=use_bias, dtype=dtype, rngs=rngs, **starts)

        self.own = linear(own_width, use_bias)
        self.neighbours = linear(source_width, False)
        self.order = order

    def precompute(self, graph: AnyGraph, x: Array, weights: Array | None = None) -> Aggregated:
        """What this layer can take in place of a constant `x`, and then not aggregate."""
        return Aggregated(jnp.concatenate([x, aggregate(graph, x, weights, "mean")], 1))

    def __call__(
        self,
        graph: AnyGraph,
        x: Any,
        weights: Float[Array, "edges"] | None = None,
    ) -> Float[Array, "nodes out_width"]:
        layers = self.own, self.neighbours
        if isinstance(x, Aggregated):
            return dense_sum(graph, layers, jnp.split(x.rows, 2, 1))
        x, own = by_end(graph, x)
        chex.assert_shape(x, (None, self.neighbours.in_features))
        chex.assert_shape(own, (None, self.own.in_features))
        if transforms_first(self.order, self.neighbours, x, graph):
            if x is own:
                own, others = project(senders_of(graph), x, *layers)
                own = receiver_rows(graph, own)
            else:
                own = dense(graph, self.own, own)
                others = dense(senders_of(graph), self.neighbours, x)
            return own + aggregate(graph, others, weights, "mean")
        rows = as_input_of(self.neighbours, x)
        own = receiver_rows(graph, rows) if x is own else as_input_of(self.own, own)
        return dense_sum(graph, layers, [own, aggregate(graph, rows, weights, "mean")])
