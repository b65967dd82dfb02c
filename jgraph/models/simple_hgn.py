"""The Simple-HGN of Lv et al."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.data.hetero import Metadata
from jgraph.errors import check_heads, check_positive
from jgraph.layers import Dropout, Linear
from jgraph.layers.simple_hgn import SimpleHGNLayer
from jgraph.models.hetero_inputs import HeteroInputs, target_of
from jgraph.sharding.hetero import ShardedHeteroGraph


class SimpleHGN(nnx.Module):
    """Simple-HGN, a graph attention network whose scores know each edge's relation.

    It is from "Are we really making much progress? Revisiting, benchmarking, and refining
    heterogeneous graph neural networks" (Lv et al., 2021). Each type's features first pass through
    a dense layer, and a type without any has a `NodeEmbedding`. With a softmax and a sum over the
    in-edges e = u → v of all relations r and one self-loop, each head of a layer computes

        d = drop(h)
        score[e] = LeakyReLU(a₁ · d[u] + a₂ · d[v] + b[r])
        α = 0.95 softmax(score) + 0.05 α of the layer before
        h[v] ← ELU(d[v] + Σ α[e] d[u] W)

    The first layer's α is the softmax alone, the LeakyReLU has the slope 0.05, and the heads' sums
    stand side by side. The last rows are scaled to length 1, and a dense layer reads them. The
    authors' node classifier instead ends in an attention layer and scales the logits. It also makes
    b[r] from an embedding of the relation, where this model learns it directly.

    Call it as `model(graph)` on a typed graph from `jgraph.shard`, whose types have features of
    [nodes, their width] or none. It returns [nodes, out_width] for the type `metadata.target`.

    Args:
        metadata: the graph's node types and relations and the target type, from `dataset.metadata`
            or `graph.metadata(target)`.
        hidden: the number of columns in the layers.
        out_width: the number of outputs of a node of the target type.
        layers: the number of layers.
        heads: the number of attention heads, which must divide `hidden`.
        dropout: the share of each layer's inputs that is dropped in training.
        attention_dropout: the share of the attention weights that is dropped in training.
        dtype: the type of the activations, such as `jnp.bfloat16`. The parameters stay float32.
        rngs: the random streams for the initial weights and for dropout.
    """

    def __init__(
        self,
        metadata: Metadata,
        hidden: int,
        out_width: int,
        *,
        layers: int = 3,
        heads: int = 4,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        check_positive(layers=layers, hidden=hidden, out_width=out_width, heads=heads)
        check_heads(heads, hidden)
        self.target = target_of(metadata)
        self.inputs = HeteroInputs(metadata, hidden, dtype=dtype, rngs=rngs)
        self.layers = nnx.List(
            SimpleHGNLayer(
                metadata,
                hidden,
                heads=heads,
                attention_dropout=attention_dropout,
                dtype=dtype,
                rngs=rngs,
            )
            for _ in range(layers)
        )
        self.output = Linear(hidden, out_width, dtype=dtype, rngs=rngs)
        self.dropout = Dropout(dropout, rngs=rngs)

    def __call__(self, graph: ShardedHeteroGraph) -> Float[Array, "nodes out_width"]:
        return self._outputs(graph, (self.target,))[0]

    def _outputs(self, graph: ShardedHeteroGraph, types: tuple[str, ...]) -> list[Array]:
        h, weights = self.inputs(graph), None
        for layer in self.layers:
            h = {name: self.dropout(graph[name], h[name]) for name in h}
            sums, weights = layer(graph, h, weights)
            h = {name: jax.nn.elu(h[name] + sums[name]) for name in h}
        return [self.output(graph[name], _unit(h[name])) for name in types]


def _unit(rows: Array) -> Array:
    squares = jnp.square(rows).sum(1, jnp.float32, keepdims=True)
    return (rows * jax.lax.rsqrt(squares + 1e-12)).astype(rows.dtype)
