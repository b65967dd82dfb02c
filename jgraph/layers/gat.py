"""The graph attention layer of Veličković et al."""

import chex
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.layers.dense import dense, with_bias
from jgraph.layers.dropout import Dropout
from jgraph.ops.attend import attend_additive
from jgraph.sharding.shard import AnyGraph


class GATLayer(nnx.Module):
    """`attend_additive(x W) + bias`, with one self-loop at each node and Glorot weights.

    The heads, each `head_width` wide, are concatenated, or averaged if not `concat`. An edge of
    weight w counts as w parallel edges.
    """

    def __init__(
        self,
        in_width: int,
        head_width: int,
        *,
        heads: int = 1,
        concat: bool = True,
        attention_dropout: float = 0.0,
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        glorot = nnx.initializers.glorot_uniform()
        self.linear = nnx.Linear(
            in_width, heads * head_width, use_bias=False, kernel_init=glorot, dtype=dtype, rngs=rngs
        )
        self.sender_vector = nnx.Param(glorot(rngs.params(), (heads, head_width), jnp.float32))
        self.receiver_vector = nnx.Param(glorot(rngs.params(), (heads, head_width), jnp.float32))
        out_width = heads * head_width if concat else head_width
        self.bias = nnx.Param(jnp.zeros(out_width, jnp.float32)) if use_bias else None
        self.dropout = Dropout(attention_dropout, rngs=rngs)
        self.concat = concat

    def __call__(
        self,
        graph: AnyGraph,
        x: Float[Array, "nodes in_width"],
        weights: Float[Array, "edges"] | None = None,
    ) -> Float[Array, "nodes out_width"]:
        chex.assert_shape(x, (None, self.linear.in_features))
        z = dense(graph, self.linear, x).reshape(len(x), *self.sender_vector.shape)
        key = self.dropout.next_key()
        y = attend_additive(
            graph,
            z,
            self.sender_vector[...],
            self.receiver_vector[...],
            None if weights is None else jnp.log(jnp.where(weights == 0, 1, weights)),
            mask=None if weights is None else weights != 0,
            dropout=0 if key is None else self.dropout.rate,
            key=key,
            self_loops=True,
        )
        y = y.reshape(len(x), -1) if self.concat else y.mean(1)
        return with_bias(y, None if self.bias is None else self.bias[...])
