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
    """Dense, BN, ReLU, Dense, BN, ReLU, BN, ReLU on a node's row plus its in-neighbours' sum.

    The dense layers have no bias, which the BatchNorm after them would cancel. On a bipartite
    graph it takes `(x_src, x_dst)`, both `in_width` wide.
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
