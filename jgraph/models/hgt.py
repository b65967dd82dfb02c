"""The heterogeneous graph transformer of Hu et al."""

from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.data.hetero import Metadata
from jgraph.errors import check_positive
from jgraph.layers import Dropout, HGTLayer, Linear
from jgraph.layers.hetero_norm import HeteroNorm, TypedNorm
from jgraph.models.hetero_inputs import HeteroInputs, target_of
from jgraph.sharding.hetero import ShardedHeteroGraph


class HGT(nnx.Module):
    """A heterogeneous graph transformer, which is a stack of `HGTLayer`.

    It is from "Heterogeneous Graph Transformer" (Hu et al., 2020). Each type's features first pass
    through a dense layer, and a type without any has a `NodeEmbedding`. A ReLU follows. In a layer,
    each type has its own dense layers and a learned share s, and each head of a relation r has
    matrices A and M and a factor μ. With a softmax and a sum over the in-edges e = u → v of all
    relations together,

        d = drop(h)
        score[e] = μ[r] Query(d[v]) · (Key(d[u]) A[r]) / √(hidden / heads)
        m[v] = Σ softmax(score)[e] Value(d[u]) M[r]
        h[v] ← norm(s Output(GELU(m[v])) + (1 − s) d[v])

    Dropout and a dense layer give the outputs. The paper's encoding of time is left out. The graph
    may have up to 64 relations.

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
        norm: `layer` puts a LayerNorm for each node type after every layer, and `none` nothing.
        dtype: the type of the activations, such as `jnp.bfloat16`. The parameters stay float32.
        rngs: the random streams for the initial weights and for dropout.
    """

    def __init__(
        self,
        metadata: Metadata,
        hidden: int,
        out_width: int,
        *,
        layers: int = 2,
        heads: int = 4,
        dropout: float = 0.0,
        norm: TypedNorm = "none",
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        check_positive(layers=layers, hidden=hidden, out_width=out_width)
        self.target = target_of(metadata)
        self.inputs = HeteroInputs(metadata, hidden, dtype=dtype, rngs=rngs)
        self.layers = nnx.List(
            HGTLayer(metadata, hidden, heads=heads, dtype=dtype, rngs=rngs) for _ in range(layers)
        )
        self.norms = nnx.List(
            HeteroNorm(metadata, hidden, norm, dtype=dtype, rngs=rngs) for _ in range(layers)
        )
        self.output = Linear(hidden, out_width, dtype=dtype, rngs=rngs)
        self.dropout = Dropout(dropout, rngs=rngs)

    def __call__(self, graph: ShardedHeteroGraph) -> Float[Array, "nodes out_width"]:
        return self._outputs(graph, (self.target,))[0]

    def _outputs(self, graph: ShardedHeteroGraph, types: tuple[str, ...]) -> list[Array]:
        h = self.inputs(graph)
        for depth, layer in enumerate(self.layers):
            h = layer(
                graph, {name: self.dropout(graph[name], h[name], relu=not depth) for name in h}
            )
            h = self.norms[depth](h)
        return [self.output(graph[name], self.dropout(graph[name], h[name])) for name in types]
