"""The deep adaptive graph neural network of Liu, Gao and Ji."""

import jax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.layers.dense import dense
from jgraph.layers.gcn import scaled_sum
from jgraph.models.diffusion import Diffusion
from jgraph.sharding.layouts.halo_cache import own_rows
from jgraph.sharding.shard import AnyGraph, as_graph


class DAGNN(Diffusion):
    """A deep adaptive graph network, in which each node weighs the predictions of every hop.

    It is from "Towards Deeper Graph Neural Networks" (Liu et al., 2020). Let Â be the adjacency
    with one self-loop at each node, in which an edge's weight is divided by √(the sender's
    out-degree × the receiver's in-degree). With a learned vector s,

        z₀ = Dense(drop(ReLU(Dense(drop(x)))))
        zₖ = Â zₖ₋₁
        y[v] = Σ sigmoid(zₖ[v] · s) zₖ[v], for k from 0 to hops

    It gives logits, without the paper's final softmax.

    Call it as `model(graph, x=None, weights=None)`, where `x` is [nodes, in_width], by default
    `graph.nodes`, and `weights` is [edges], by default all ones. It returns [nodes, out_width].

    Args:
        in_width: the number of features of a node.
        hidden: the number of columns between the two dense layers.
        out_width: the number of outputs of a node, such as one for each class.
        hops: the number of products with Â, which is how many edges the model reaches over.
        dropout: the share of both dense layers' inputs that is dropped in training.
        dtype: the type of the activations, such as `jnp.bfloat16`. The parameters stay float32.
        rngs: the random streams for the initial weights and for dropout.
    """

    def __init__(
        self,
        in_width: int,
        hidden: int,
        out_width: int,
        *,
        hops: int = 12,
        dropout: float = 0.0,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        widths = in_width, hidden, out_width
        super().__init__(*widths, hops=hops, dropout=dropout, dtype=dtype, rngs=rngs)
        self.gate = nnx.Linear(out_width, 1, use_bias=False, dtype=dtype, rngs=rngs)

    def __call__(
        self,
        graph: AnyGraph,
        x: Float[Array, "nodes in_width"] | None = None,
        weights: Float[Array, "edges"] | None = None,
    ) -> Float[Array, "nodes out_width"]:
        graph = as_graph(graph, x)
        first, features, hops = self._start(graph, x, weights)
        hidden = jax.nn.relu(dense(first, self.first, self.dropout(first, features)))
        z = self.second(self.dropout(first, hidden))
        output = self._gated(own_rows(graph, z))
        for on, scales in hops:
            z = own_rows(graph, scaled_sum(on, z, weights, scales))
            output += self._gated(z)
        return output

    def _gated(self, z: Array) -> Array:
        return jax.nn.sigmoid(self.gate(z)) * z
