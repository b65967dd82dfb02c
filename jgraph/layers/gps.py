"""The layer of GPS (Rampášek et al.): message passing beside attention."""

from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.errors import InputError
from jgraph.layers.batch_norm import BatchNorm
from jgraph.layers.dense import dense_of_batch
from jgraph.layers.dropout import Dropout
from jgraph.layers.gine import GINELayer
from jgraph.layers.self_attention import Attention, Pattern, SelfAttention, weights_as_bias
from jgraph.sharding.shard import AnyGraph, as_graph


class GPSLayer(nnx.Module):
    """Message passing beside multi-head attention, like PyG's `GPSConv` around a `GINEConv`.

    It is from "Recipe for a General, Powerful, Scalable Graph Transformer" (Rampášek et al., 2022).
    With BN for a `BatchNorm` and GINE for a `GINELayer`,

        h = BN(x + drop(GINE(x, edges))) + BN(x + drop(Attention(x)))
        y = BN(h + drop(Dense(drop(ReLU(Dense(h))))))

    The feed-forward network is twice as wide inside. Unlike `GPSConv`, it has no choice of
    convolution or norm, and leaves out the biases that a BatchNorm or the softmax would cancel.

    Call it as `layer(graph, x, weights=None, *, edges=None, attention="full", longest=None)`, where
    `x` is [nodes, width], `weights` is [edges] and `edges` is [edges, width]. It returns
    [nodes, width].

    Args:
        width: the number of columns in the nodes' rows, in the edges' and in the result.
        heads: the number of attention heads, which must divide `width`. None leaves the attention's
            term out.
        dropout: the share of values that each `drop` zeroes in training.
        attention_dropout: the share of the weights of `full` or `flash` attention that is dropped.
        dtype: the type of the activations, such as `jnp.bfloat16`. The parameters stay float32.
        rngs: the random streams for the initial weights and for dropout.
    """

    def __init__(
        self,
        width: int,
        heads: int | None,
        *,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        if heads is None and attention_dropout:
            raise InputError("`attention_dropout` needs `heads`")
        self.local = GINELayer(width, width, use_bias=False, dtype=dtype, rngs=rngs)
        self.local_norm, self.ffn_norm = BatchNorm(width), BatchNorm(width)
        self.attention = (
            None
            if heads is None
            else SelfAttention(
                width,
                heads,
                attention_dropout=attention_dropout,
                kernel_init=nnx.initializers.lecun_normal(),
                use_bias=False,
                dtype=dtype,
                rngs=rngs,
            )
        )
        self.attention_norm = None if heads is None else BatchNorm(width)
        self.inner = nnx.Linear(width, 2 * width, dtype=dtype, rngs=rngs)
        self.outer = nnx.Linear(2 * width, width, use_bias=False, dtype=dtype, rngs=rngs)
        self.dropout = Dropout(dropout, rngs=rngs)

    def __call__(
        self,
        graph: AnyGraph,
        x: Float[Array, "nodes width"],
        weights: Float[Array, "edges"] | None = None,
        *,
        edges: Float[Array, "edges width"] | None = None,
        attention: Attention = "full",
        longest: int | None = None,
    ) -> Float[Array, "nodes width"]:
        """`weights` multiply the messages. Both they and `edges` are laid out by `put_edges`.

        `full` and `flash` attention take all pairs of a graph, so they need Single, Sequence or
        Batch. For a batch they cost less with `longest`, which is at least the number of nodes in
        its largest graph. `sparse` attention takes each node and its in-neighbours, on any layout,
        and counts an edge of weight w as w edges.
        """
        graph = as_graph(graph, x)
        local = self.local(graph, x, weights, edges=edges)
        h = self.local_norm(graph, x + self.dropout(graph, local))
        if self.attention is not None and self.attention_norm is not None:
            bias = weights_as_bias(weights) if attention == "sparse" else None
            mixed = self.attention.mix(graph, x, Pattern(attention, longest, bias))
            mixed = dense_of_batch(graph, self.attention.output, mixed)
            h += self.attention_norm(graph, x + self.dropout(graph, mixed))
        inner = self.dropout(graph, dense_of_batch(graph, self.inner, h), relu=True)
        outer = dense_of_batch(graph, self.outer, inner)
        return self.ffn_norm(graph, h + self.dropout(graph, outer))
