"""The graph isomorphism layer of Xu et al., with ε = 0."""

from functools import partial
from typing import Any, get_args

import chex
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.errors import check_option
from jgraph.graph import by_end, senders_of
from jgraph.layers.batch_norm import BatchNorm
from jgraph.layers.dense import as_dense, dense_of_batch
from jgraph.layers.order import Order, in_order
from jgraph.layers.precomputed import Aggregated
from jgraph.ops.aggregate import aggregate
from jgraph.sharding.shard import AnyGraph


class GINLayer(nnx.Module):
    """The graph isomorphism layer, with a fixed network of two dense layers.

    It is from "How Powerful are Graph Neural Networks?" (Xu et al., 2019), with ε = 0. With a sum
    over the in-edges e = u → v, and BN for a `BatchNorm`,

        h[v] = x[v] + Σ weights[e] x[u]
        y = ReLU(BN(ReLU(BN(ReLU(BN(h W₁)) W₂))))

    The authors' code lacks the last BN and ReLU. The dense layers have no bias, which the BatchNorm
    after them would cancel. PyG's `GINConv` instead wraps any network and can learn ε. For that,
    apply your network to `(1 + ε) * x + jgraph.aggregate(graph, x)`.

    Call it as `layer(graph, x, weights=None)`, where `x` is [nodes, in_width] and `weights` is
    [edges], by default all ones. It returns [nodes, out_width]. On a bipartite graph it takes
    `(x_src, x_dst)`, which are both `in_width` wide.

    Args:
        in_width: the number of columns in the input.
        out_width: the number of columns after each of the two dense layers.
        order: whether the dense product comes before the sum (`transform_first`) or after it
            (`aggregate_first`). This changes the cost, and the result only by rounding. `auto`
            mostly chooses the order that sums the narrower rows.
        dtype: the type of the activations, such as `jnp.bfloat16`. The parameters stay float32.
        rngs: the random streams for the initial weights.
    """

    def __init__(
        self,
        in_width: int,
        out_width: int,
        *,
        order: Order = "auto",
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        check_option("order", order, get_args(Order))
        self.first = nnx.Linear(in_width, out_width, use_bias=False, dtype=dtype, rngs=rngs)
        self.second = nnx.Linear(out_width, out_width, use_bias=False, dtype=dtype, rngs=rngs)
        self.norms = nnx.List([BatchNorm(out_width) for _ in range(3)])
        self.order = order

    def propagate(self, graph: AnyGraph, x: Array, weights: Array | None = None) -> Array:
        return x + aggregate(graph, x, weights)

    def __call__(
        self,
        graph: AnyGraph,
        x: Any,
        weights: Float[Array, "edges"] | None = None,
    ) -> Float[Array, "nodes out_width"]:
        x, own = by_end(graph, x)
        chex.assert_shape(
            x.rows if isinstance(x, Aggregated) else x, (None, self.first.in_features)
        )
        first = partial(dense_of_batch, graph, self.first)
        if own is x and senders_of(graph) is graph:
            propagate = partial(self.propagate, graph, weights=weights)
            h = in_order(self.order, propagate, self.first, x, first)
        else:
            h = first(as_dense(own) + aggregate(graph, as_dense(x), weights))
        h = dense_of_batch(graph, self.second, self.norms[0](graph, h, relu=True))
        return self.norms[2](graph, self.norms[1](graph, h, relu=True), relu=True)
