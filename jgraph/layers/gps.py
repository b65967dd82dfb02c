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
    """Of "Recipe for a General, Powerful, Scalable Graph Transformer" (Rampášek et al., 2022).

    With h = BN(x + drop(GINE(x, edges))) + BN(x + drop(Attention x)), the result is
    BN(h + drop(Dense(drop(ReLU(Dense h))))), twice as wide inside. The biases that a BatchNorm
    would cancel are left out.

    Args:
        width: the width of the nodes' rows, of the edges' and of the result.
        heads: the attention heads, which share the width. None leaves the attention's term out.
        dropout: the share of values that each `drop` drops.
        attention_dropout: the share of the weights of dense attention that is dropped.
        dtype: the type of the activations. Parameters stay float32.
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
        """`weights` and `edges` are as for `GINELayer`, and `longest` as for `attend_dense`.

        `full` and `flash` attention take all pairs of a graph, so they need Single, Sequence or
        Batch. `sparse` attention takes each node and its in-neighbours, on any layout.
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
