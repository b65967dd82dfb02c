"""The graph attention layer of Veličković et al."""

from functools import partial
from typing import Any

import chex
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.errors import InputError
from jgraph.graph import by_end, is_bipartite, senders_of
from jgraph.layers.dense import dense, with_bias
from jgraph.layers.dropout import Dropout
from jgraph.layers.weights import log_weights
from jgraph.ops.attend import attend_additive
from jgraph.sharding.shard import AnyGraph


class GATLayer(nnx.Module):
    """The graph attention layer, like PyG's `GATConv`.

    It is from "Graph Attention Networks" (Veličković et al., 2018). Each head has its own W and
    vectors a₁, a₂ and a₃. With z = x W, and a softmax and a sum over the in-edges e = u → v,

        score[e] = LeakyReLU(a₁ · z[u] + a₂ · z[v] + a₃ · edges[e]) + log weights[e]
        y[v] = Σ softmax(score)[e] z[u] + bias

    The LeakyReLU has the slope 0.2, and W and the vectors have Glorot's initialisation. Each node
    gets exactly one self-loop in place of any that it has. That loop has no edge features, where
    `GATConv` gives it the mean of the node's. An edge of weight w counts as w parallel edges. A
    negative weight is refused, except under `jax.jit`, where it gives NaN.

    Call it as `layer(graph, x, weights=None, *, edges=None)`, where `x` is [nodes, in_width],
    `weights` is [edges] and `edges` is [edges, edge_width]. It returns [nodes, heads × head_width],
    or [nodes, head_width] if the heads are averaged. On a bipartite graph it takes
    `(x_src, x_dst)`, and adds no self-loops.

    Args:
        in_width: the number of columns in the input. With a pair for `x_src` and `x_dst`, each end
            has its own W.
        head_width: the number of columns in each head's output.
        heads: the number of attention heads.
        concat: whether the heads' outputs stand side by side. Otherwise they are averaged.
        edge_width: the number of columns in `edges`. With None, the layer takes no edge features.
        attention_dropout: the share of the attention weights that is dropped in training.
        use_bias: whether to add a learned bias.
        dtype: the type of the activations, such as `jnp.bfloat16`. The parameters stay float32.
        rngs: the random streams for the initial weights and for dropout.
    """

    def __init__(
        self,
        in_width: int | tuple[int, int],
        head_width: int,
        *,
        heads: int = 1,
        concat: bool = True,
        edge_width: int | None = None,
        attention_dropout: float = 0.0,
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        glorot = nnx.initializers.glorot_uniform()
        linear = partial(nnx.Linear, use_bias=False, kernel_init=glorot, dtype=dtype, rngs=rngs)
        source_width, own_width = in_width if isinstance(in_width, tuple) else (in_width, None)
        self.linear = linear(source_width, heads * head_width)
        self.sender_vector = nnx.Param(glorot(rngs.params(), (heads, head_width), jnp.float32))
        self.receiver_vector = nnx.Param(glorot(rngs.params(), (heads, head_width), jnp.float32))
        out_width = heads * head_width if concat else head_width
        self.bias = nnx.Param(jnp.zeros(out_width, jnp.float32)) if use_bias else None
        self.dropout = Dropout(attention_dropout, rngs=rngs)
        self.concat = concat
        self.receiver_linear = None if own_width is None else linear(own_width, heads * head_width)
        self.edge_linear = None if edge_width is None else linear(edge_width, heads)

    def __call__(
        self,
        graph: AnyGraph,
        x: Any,
        weights: Float[Array, "edges"] | None = None,
        *,
        edges: Float[Array, "edges edge_width"] | None = None,
    ) -> Float[Array, "nodes out_width"]:
        x, own = by_end(graph, x)
        chex.assert_shape(x, (None, self.linear.in_features))
        if (edges is None) != (self.edge_linear is None):
            raise InputError("a GATLayer takes `edges` if it has an `edge_width`, and else none")
        heads = self.sender_vector.shape
        z: Any = dense(senders_of(graph), self.linear, x).reshape(len(x), *heads)
        if own is not x or self.receiver_linear is not None or is_bipartite(graph):
            linear = self.linear if self.receiver_linear is None else self.receiver_linear
            z = z, dense(graph, linear, own).reshape(len(own), *heads)
        key, edge_scores = self.dropout.next_key(), None
        if edges is not None and self.edge_linear is not None:
            edge_scores = self.edge_linear(edges)
        y = attend_additive(
            graph,
            z,
            self.sender_vector[...],
            self.receiver_vector[...],
            None if weights is None else log_weights(weights),
            edge_scores=edge_scores,
            mask=None if weights is None else weights != 0,
            dropout=0 if key is None else self.dropout.rate,
            key=key,
            self_loops=not is_bipartite(graph),
        )
        y = y.reshape(len(y), -1) if self.concat else y.mean(1)
        return with_bias(y, None if self.bias is None else self.bias[...])
