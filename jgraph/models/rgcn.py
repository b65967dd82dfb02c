"""The relational graph convolutional network of Schlichtkrull et al."""

from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.data.hetero import MOST_SEPARATE_RELATIONS, Metadata
from jgraph.errors import check_positive
from jgraph.layers import Dropout, Linear, RGCNLayer
from jgraph.layers.hetero_norm import HeteroNorm, TypedNorm
from jgraph.models.hetero_inputs import HeteroInputs, target_of
from jgraph.sharding.hetero import ShardedHeteroGraph

_BASES_OF_MANY_RELATIONS = 16


class RGCN(nnx.Module):
    """A relational graph convolutional network, which is a stack of `RGCNLayer`.

    It is from "Modeling Relational Data with Graph Convolutional Networks" (Schlichtkrull et al.,
    2018). Each type's features first pass through a dense layer, and a type without any has a
    `NodeEmbedding`. With a sum over the relations r that end at the type of v, a layer computes

        d = drop(h)
        h[v] ← ReLU(norm(d[v] W + bias + Σ mean(d[u] over the in-edges u → v of r) W[r]))

    Dropout and a dense layer give the outputs. The authors' node classifier has no dense layers at
    either end.

    Call it as `model(graph)` on a typed graph from `jgraph.shard`, whose types have features of
    [nodes, their width] or none. It returns [nodes, out_width] for the type `metadata.target`.

    Args:
        metadata: the graph's node types and relations and the target type, from `dataset.metadata`
            or `graph.metadata(target)`.
        hidden: the number of columns in the layers.
        out_width: the number of outputs of a node of the target type.
        layers: the number of layers.
        bases: the number of shared matrices that each W[r] is a learned mix of. By default each
            relation has its own, but more than 64 relations share 16.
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
        bases: int | None = None,
        dropout: float = 0.0,
        norm: TypedNorm = "none",
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        check_positive(layers=layers, hidden=hidden, out_width=out_width)
        self.target = target_of(metadata)
        if bases is None and len(metadata.relations) > MOST_SEPARATE_RELATIONS:
            bases = _BASES_OF_MANY_RELATIONS
        self.inputs = HeteroInputs(metadata, hidden, dtype=dtype, rngs=rngs)
        self.layers = nnx.List(
            RGCNLayer(metadata, hidden, hidden, bases=bases, dtype=dtype, rngs=rngs)
            for _ in range(layers)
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
                graph, {name: self.dropout(graph[name], h[name], relu=depth > 0) for name in h}
            )
            h = self.norms[depth](h)
        last = {name: self.dropout(graph[name], h[name], relu=True) for name in types}
        return [self.output(graph[name], last[name]) for name in types]
