"""The jumping knowledge network of Xu et al., which concatenates all its layers."""

from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.errors import check_positive
from jgraph.graph import Graph
from jgraph.layers import Dropout, GCNLayer
from jgraph.layers.order import Order, in_order
from jgraph.ops.aggregate import aggregate
from jgraph.sharding.shard import AnyGraph, as_graph


class JKNet(nnx.Module):
    """A jumping knowledge network, which reads the outputs of all its GCN layers.

    It is from "Representation Learning on Graphs with Jumping Knowledge Networks" (Xu et al.,
    2018). Let Â be the adjacency with one self-loop at each node, in which an edge's weight is
    divided by √(the sender's out-degree × the receiver's in-degree). From h₀ = x, with a sum over
    the in-edges e = u → v and one self-loop,

        hₖ = drop(ReLU(Â hₖ₋₁ Wₖ + biasₖ))
        y[v] = Σ weights[e] concatenate(h₁[u], h₂[u], ...) W + bias

    PyG's `JumpingKnowledge` has no such last sum. It can also join the layers by a maximum or an
    LSTM, where this model always concatenates them.

    Call it as `model(graph, x=None, weights=None)`, where `x` is [nodes, in_width], by default
    `graph.nodes`, and `weights` is [edges], by default all ones. It returns [nodes, out_width].

    Args:
        in_width: the number of features of a node.
        hidden: the number of columns in the hidden layers.
        out_width: the number of outputs of a node, such as one for each class.
        layers: the number of GCN layers. The model reaches over one edge more.
        dropout: the share of each GCN layer's outputs that is dropped in training.
        order: whether the dense product comes before the sum (`transform_first`) or after it
            (`aggregate_first`). This changes the cost, and the result only by rounding. `auto`
            mostly chooses the order that sums the narrower rows.
        dtype: the type of the activations, such as `jnp.bfloat16`. The parameters stay float32.
        rngs: the random streams for the initial weights and for dropout.
    """

    def __init__(
        self,
        in_width: int,
        hidden: int,
        out_width: int,
        *,
        layers: int = 2,
        dropout: float = 0.0,
        order: Order = "auto",
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        check_positive(layers=layers, in_width=in_width, hidden=hidden, out_width=out_width)
        widths = pairwise([in_width, *[hidden] * layers])
        self.layers = nnx.List([GCNLayer(*w, order=order, dtype=dtype, rngs=rngs) for w in widths])
        self.output = nnx.Linear(layers * hidden, out_width, use_bias=False, dtype=dtype, rngs=rngs)
        self.bias = nnx.Param(jnp.zeros(out_width, jnp.float32))
        self.dropout = Dropout(dropout, rngs=rngs)
        self.order = order

    def precompute(self, graph: Graph, weights: Float[Array, "edges"] | None = None) -> Graph:
        """A graph for this model in which the first aggregation is done. No result changes."""
        return graph.replace(nodes=self.layers[0].precompute(graph, graph.nodes, weights))

    def __call__(
        self,
        graph: AnyGraph,
        x: Float[Array, "nodes in_width"] | None = None,
        weights: Float[Array, "edges"] | None = None,
    ) -> Float[Array, "nodes out_width"]:
        graph = as_graph(graph, x)
        states = [graph.nodes if x is None else x]
        for layer in self.layers:
            states.append(self.dropout(graph, jax.nn.relu(layer(graph, states[-1], weights))))
        total = partial(aggregate, graph, weights=weights, self_loops=True)
        y = in_order(self.order, total, self.output, jnp.concatenate(states[1:], 1))
        return y + self.bias[...].astype(y.dtype)
