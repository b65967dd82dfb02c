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
    """HGT (Hu et al., 2020): inputs and ReLU, `layers` of `HGTLayer`, and a dense layer.

    The `heads` share the width `hidden`. The other arguments and the outputs are those of `RGCN`.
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
