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
    """R-GCN (Schlichtkrull et al., 2018): `layers` of `RGCNLayer` and ReLU, and a dense layer.

    `model(graph)` gives a row for each node of the type `metadata.target`. Each type's features
    first pass through a dense layer, and a type without any has a `NodeEmbedding`.

    Args:
        metadata: `dataset.metadata`, or `graph.metadata(target)`.
        hidden: the width of the layers.
        out_width: the outputs of a node.
        bases: how many matrices all relations' weights are mixed from. By default each relation
            has its own, but more than 64 relations share 16.
        dropout: the share of each layer's inputs that is dropped.
        norm: "layer" puts a LayerNorm for each type after every layer.
        dtype: the type of the activations. Parameters stay float32.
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
