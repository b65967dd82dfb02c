"""The graph convolution of Kipf and Welling."""

from functools import partial
from typing import Literal, get_args

import chex
import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.errors import check_option
from jgraph.graph import Graph, by_row, check_rows
from jgraph.kernels.operands import sum_type
from jgraph.layers.order import Order, in_order
from jgraph.ops.aggregate import aggregate, degrees, floating
from jgraph.sharding.shard import AnyGraph, as_graph

SenderDegree = Literal["out", "in"]


def gcn_propagate(
    graph: AnyGraph,
    x: Float[Array, "nodes width"],
    weights: Float[Array, "edges"] | None = None,
    *,
    self_loops: bool = True,
    sender_degree: SenderDegree = "out",
) -> Float[Array, "nodes width"]:
    """Sum messages divided by √(the sender's out-degree × the receiver's in-degree).

    With `sender_degree="in"` both are in-degrees, as in PyG. Degrees are sums of `weights`, which
    must not be negative. Scaling rows on both sides spares a weight for each edge.
    """
    graph, x = as_graph(graph, x), floating(x)
    check_rows(graph, x, "nodes", "x")
    before, after = gcn_scales(graph, weights, self_loops, sender_degree, sum_type(x))
    scaled = (x * by_row(before, x)).astype(x.dtype)
    total = aggregate(graph, scaled, weights, self_loops=self_loops)
    return (total * by_row(after, x)).astype(x.dtype)


def gcn_scales(
    graph: Graph,
    weights: Array | None,
    self_loops: bool,
    sender_degree: SenderDegree = "out",
    dtype: DTypeLike = jnp.float32,
) -> tuple[Float[Array, "nodes"], Float[Array, "nodes"]]:
    """Each node's factor as a sender and as a receiver: 1/√degree, or 0 if that degree is 0."""
    check_option("sender_degree", sender_degree, get_args(SenderDegree))
    if weights is None:
        incoming, outgoing = (degree.astype(dtype) for degree in degrees(graph, self_loops))
    else:
        ones = jnp.ones_like(graph.in_degree, dtype)
        weighted_sum = partial(aggregate, graph, weights=weights, self_loops=self_loops)
        incoming, transposed = jax.vjp(weighted_sum, ones)
        (outgoing,) = transposed(ones)

    def scale(degree: Array) -> Array:
        return jnp.where(degree == 0, 0, jax.lax.rsqrt(jnp.where(degree == 0, 1, degree)))

    return scale(outgoing if sender_degree == "out" else incoming), scale(incoming)


class GCNLayer(nnx.Module):
    """`gcn_propagate(x) W + bias`, with Glorot weights.

    `order` is `aggregate_first`, `transform_first`, or `auto` for whichever sends narrower rows.
    `dtype` is that of the computation; parameters are float32.
    """

    def __init__(
        self,
        in_width: int,
        out_width: int,
        *,
        self_loops: bool = True,
        sender_degree: SenderDegree = "out",
        order: Order = "auto",
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        check_option("order", order, get_args(Order))
        check_option("sender_degree", sender_degree, get_args(SenderDegree))
        glorot = nnx.initializers.glorot_uniform()
        self.linear = nnx.Linear(
            in_width, out_width, use_bias=False, kernel_init=glorot, dtype=dtype, rngs=rngs
        )
        self.bias = nnx.Param(jnp.zeros(out_width, jnp.float32)) if use_bias else None
        self.self_loops = self_loops
        self.sender_degree = sender_degree
        self.order = order

    def __call__(
        self,
        graph: AnyGraph,
        x: Float[Array, "nodes in_width"],
        weights: Float[Array, "edges"] | None = None,
    ) -> Float[Array, "nodes out_width"]:
        chex.assert_shape(x, (None, self.linear.in_features))
        propagate = partial(
            gcn_propagate,
            graph,
            weights=weights,
            self_loops=self.self_loops,
            sender_degree=self.sender_degree,
        )
        y = in_order(self.order, propagate, self.linear, x)
        return y if self.bias is None else y + self.bias[...].astype(y.dtype)
