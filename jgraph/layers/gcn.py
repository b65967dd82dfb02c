"""The graph convolution of Kipf and Welling."""

from functools import partial
from typing import Any, Literal, get_args

import chex
import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.data.in_edges import Degrees
from jgraph.errors import check_option
from jgraph.graph import Graph, by_end, by_row, check_rows, is_bipartite, senders_of
from jgraph.kernels.operands import sum_type
from jgraph.kernels.propagation import Scales
from jgraph.layers.dense import dense, dense_sum, with_bias
from jgraph.layers.order import Order, as_input_of, transforms_first
from jgraph.layers.precomputed import Aggregated
from jgraph.layers.weights import check_not_negative
from jgraph.ops.aggregate import aggregate, floating, in_one_pass, is_one_pass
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
    """Sum each node's messages with the symmetric normalisation of a GCN, and no parameters.

    This is the product with the matrix Â of "Semi-Supervised Classification with Graph
    Convolutional Networks" (Kipf and Welling, 2017). With a sum over the in-edges e = u → v,

        y[v] = Σ weights[e] x[u] / √(degree[u] × in_degree[v])

    Degrees are sums of `weights`, and a degree of 0 gives a factor of 0. A negative degree is
    refused, except under `jax.jit`, where it gives NaN. A bipartite graph gets no self-loops, and
    its senders' degrees are always out-degrees. The result is [nodes, width].

    Args:
        graph: a `Graph`, or a bare GraphsTuple on one device.
        x: [nodes, width], laid out by `graph.put`. In a bipartite graph these are the senders.
        weights: [edges], laid out by `graph.put_edges`. By default every edge has the weight 1.
        self_loops: whether each node gets exactly one self-loop of weight 1, in place of any that
            it has.
        sender_degree: which degree of the sender divides a message: its `out`-degree, as in jraph,
            or its `in`-degree, as in PyG. The two agree on an undirected graph.
    """
    graph, x = as_graph(graph, x), floating(x)
    check_rows(graph.source_rows, x, "nodes", "x")
    if is_bipartite(graph):
        self_loops, sender_degree = False, "out"
    scales = gcn_scales(graph, weights, self_loops, sender_degree, sum_type(x))
    return scaled_sum(graph, x, weights, scales, self_loops)


def scaled_sum(
    graph: Graph, x: Array, weights: Array | None, scales: Scales, self_loops: bool = True
) -> Array:
    """Without `weights`, the scales are constants."""
    if weights is None and is_one_pass(graph, x, self_loops):
        return in_one_pass(graph, x, scales, self_loops)
    scaled = (x * by_row(scales.sender, x)).astype(x.dtype)
    total = aggregate(graph, scaled, weights, self_loops=self_loops)
    return (total * by_row(scales.receiver, x)).astype(x.dtype)


def gcn_scales(
    graph: Graph,
    weights: Array | None,
    self_loops: bool = True,
    sender_degree: SenderDegree = "out",
    dtype: DTypeLike = jnp.float32,
) -> Scales:
    """Each node's factor as a sender and as a receiver: 1/√degree, or 0 if that degree is 0."""
    check_option("sender_degree", sender_degree, get_args(SenderDegree))
    if (known := _known_degrees(graph, weights)) is not None:
        sending, receiving = known
        outgoing = sending.incoming if sender_degree == "in" else sending.outgoing
        incoming = receiving.incoming
        if self_loops:
            outgoing, incoming = outgoing - sending.loops + 1, incoming - receiving.loops + 1
    else:
        ones = jnp.ones_like(graph.source_rows.in_degree, dtype)
        exact = graph.replace(tiling=graph.tiling.exact())
        weighted_sum = partial(aggregate, exact, weights=weights, self_loops=self_loops)
        incoming, transposed = jax.vjp(weighted_sum, ones)
        outgoing = incoming if sender_degree == "in" else transposed(jnp.ones_like(incoming))[0]
        for degree in incoming, outgoing:
            check_not_negative(degree, "GCN takes the square root of each node's sum of them")

    def scale(degree: Array) -> Array:
        degree = degree.astype(dtype)
        return jnp.where(degree == 0, 0, jax.lax.rsqrt(jnp.where(degree == 0, 1, degree)))

    return Scales(scale(outgoing), scale(incoming))


def _known_degrees(graph: Graph, weights: Array | None) -> list[Degrees] | None:
    """The senders' and the receivers'. A sample has the whole graph's, for its own weights too."""
    ends = graph.source_rows, graph
    if weights is None:
        return [Degrees(end.in_degree, end.out_degree, end.loop_count) for end in ends]
    stored: list[Any] = [end.sampled and end.sampled.weighted_degrees for end in ends]
    return stored if all(stored) and weights is graph.edges else None


class GCNLayer(nnx.Module):
    """The graph convolution of a GCN, like PyG's `GCNConv`.

    It is from "Semi-Supervised Classification with Graph Convolutional Networks" (Kipf and Welling,
    2017). With a sum over the in-edges e = u → v,

        y[v] = Σ weights[e] x[u] W / √(degree[u] × in_degree[v]) + bias

    Degrees are sums of `weights`, and W has Glorot's initialisation. Unlike `GCNConv`, it divides
    by the sender's out-degree by default, and gives an existing self-loop the weight 1. A negative
    degree is refused, except under `jax.jit`, where it gives NaN.

    Call it as `layer(graph, x, weights=None)`, where `x` is [nodes, in_width] and `weights` is
    [edges], by default all ones. It returns [nodes, out_width]. On a bipartite graph it takes
    `(x_src, x_dst)`, reads only the first, and adds no self-loops.

    Args:
        in_width: the number of columns in the input.
        out_width: the number of columns in the output.
        self_loops: whether each node gets exactly one self-loop of weight 1, in place of any that
            it has.
        sender_degree: which degree of the sender divides a message: its `out`-degree, as in jraph,
            or its `in`-degree, as in PyG. The two agree on an undirected graph.
        order: whether the dense product comes before the sum (`transform_first`) or after it
            (`aggregate_first`). This changes the cost, and the result only by rounding. `auto`
            mostly chooses the order that sums the narrower rows.
        use_bias: whether to add a learned bias.
        dtype: the type of the activations, such as `jnp.bfloat16`. The parameters stay float32.
        rngs: the random streams for the initial weights.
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

    def precompute(self, graph: AnyGraph, x: Array, weights: Array | None = None) -> Aggregated:
        """What this layer can take in place of a constant `x`, and then not aggregate."""
        return Aggregated(self._propagate(graph, weights, x))

    def _propagate(self, graph: AnyGraph, weights: Array | None, x: Array) -> Array:
        return gcn_propagate(
            graph, x, weights, self_loops=self.self_loops, sender_degree=self.sender_degree
        )

    def __call__(
        self,
        graph: AnyGraph,
        x: Any,
        weights: Float[Array, "edges"] | None = None,
    ) -> Float[Array, "nodes out_width"]:
        x, _ = by_end(graph, x)
        chex.assert_shape(
            x.rows if isinstance(x, Aggregated) else x, (None, self.linear.in_features)
        )
        bias = None if self.bias is None else self.bias[...]
        if isinstance(x, Aggregated):
            return dense_sum(graph, [self.linear], [x.rows], bias)
        if transforms_first(self.order, self.linear, x, graph):
            rows = dense(senders_of(graph), self.linear, x)
            return with_bias(self._propagate(graph, weights, rows), bias)
        total = self._propagate(graph, weights, as_input_of(self.linear, x))
        return dense_sum(graph, [self.linear], [total], bias)
