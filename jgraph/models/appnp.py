"""APPNP, of Gasteiger, Bojchevski and Günnemann, in Sylvie's form."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jgraph.graph import Graph
from jgraph.layers.dense import dense
from jgraph.layers.gcn import Scales, scaled_sum
from jgraph.models.diffusion import Diffusion
from jgraph.sharding.layouts.halo_cache import own_rows
from jgraph.sharding.shard import AnyGraph, as_graph

TELEPORT = 0.1


class APPNP(Diffusion):
    """Propagation by personalised PageRank, between two dense layers.

    It is from "Predict then Propagate: Graph Neural Networks meet Personalized PageRank" (Gasteiger
    et al., 2019). Let Â be the adjacency with one self-loop at each node, in which an edge's weight
    is divided by √(the sender's out-degree × the receiver's in-degree). Then

        h₀ = ReLU(Dense(drop(x)))
        hₖ = 0.9 drop(Â) hₖ₋₁ + 0.1 h₀, for k from 1 to hops
        y = Dense(drop(the last h))

    The paper applies both dense layers first and propagates the predictions, where this model
    propagates the hidden rows. PyG's `APPNP` is the propagation alone, with a choice of the
    teleport probability, which is 0.1 here.

    Call it as `model(graph, x=None, weights=None)`, where `x` is [nodes, in_width], by default
    `graph.nodes`, and `weights` is [edges], by default all ones. It returns [nodes, out_width].

    Args:
        in_width: the number of features of a node.
        hidden: the number of columns between the two dense layers.
        out_width: the number of outputs of a node, such as one for each class.
        hops: the number of products with Â, which is how many edges the model reaches over.
        dropout: the share of both dense layers' inputs, and of the entries of Â at each hop, that
            is dropped in training.
        dtype: the type of the activations, such as `jnp.bfloat16`. The parameters stay float32.
        rngs: the random streams for the initial weights and for dropout.
    """

    def __call__(
        self,
        graph: AnyGraph,
        x: Float[Array, "nodes in_width"] | None = None,
        weights: Float[Array, "edges"] | None = None,
    ) -> Float[Array, "nodes out_width"]:
        graph = as_graph(graph, x)
        first, features, hops = self._start(graph, x, weights)
        h = jax.nn.relu(dense(first, self.first, self.dropout(first, features)))
        start = own_rows(graph, h)
        for on, scales in hops:
            h = (1 - TELEPORT) * own_rows(
                graph, self._hop(on, h, weights, scales)
            ) + TELEPORT * start
        return self.second(self.dropout(graph, h))

    def _hop(self, graph: Graph, h: Array, weights: Array | None, scales: Scales) -> Array:
        if not self.dropout.active:
            return scaled_sum(graph, h, weights, scales)
        weights = jnp.ones_like(graph.edge_ids, jnp.float32) if weights is None else weights
        total = scaled_sum(graph, h, self.dropout(graph, weights, on="edges"), scales)
        # The sum has counted each self-loop once, whatever dropout makes of it.
        loops = scales.sender * scales.receiver
        return (total + (self.dropout(graph, loops) - loops)[:, None] * h).astype(h.dtype)
