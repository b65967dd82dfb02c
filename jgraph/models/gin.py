"""The graph isomorphism network of Xu et al., with an output for each node."""

from itertools import pairwise

from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.errors import InputError, check_positive
from jgraph.graph import Graph
from jgraph.layers import Dropout, GINLayer
from jgraph.layers.dense import dense_of_batch
from jgraph.layers.order import Order
from jgraph.layers.precomputed import Aggregated
from jgraph.sharding.shard import AnyGraph, as_graph


class GIN(nnx.Module):
    """`layers` - 1 of `GINLayer`. The output sums a dense readout of the input and of each one."""

    def __init__(
        self,
        in_width: int,
        hidden: int,
        out_width: int,
        *,
        layers: int = 2,
        dropout: float = 0.0,
        order: Order = "auto",
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        check_positive(in_width=in_width, hidden=hidden, out_width=out_width)
        if layers < 2:
            raise InputError(f"GIN counts its input as a layer, and needs at least 2, not {layers}")
        widths = [in_width, *[hidden] * (layers - 1)]
        self.layers = nnx.List(
            [GINLayer(*sizes, order=order, dtype=dtype, rngs=rngs) for sizes in pairwise(widths)]
        )
        self.readouts = nnx.List([nnx.Linear(w, out_width, dtype=dtype, rngs=rngs) for w in widths])
        self.dropout = Dropout(dropout, rngs=rngs)

    def precompute(self, graph: Graph, weights: Float[Array, "edges"] | None = None) -> Graph:
        """A graph for this model in which the first aggregation is done. No result changes."""
        summed = Aggregated(self.layers[0].propagate(graph, graph.nodes, weights))
        return graph.replace(nodes=(graph.nodes, summed))

    def __call__(
        self,
        graph: AnyGraph,
        x: Float[Array, "nodes in_width"] | None = None,
        weights: Float[Array, "edges"] | None = None,
    ) -> Float[Array, "nodes out_width"]:
        graph = as_graph(graph, x)
        features = graph.nodes if x is None else x
        features, h = features if isinstance(features, tuple) else (features, features)
        output = self.dropout(graph, dense_of_batch(graph, self.readouts[0], features))
        for layer, readout in zip(self.layers, self.readouts[1:], strict=True):
            h = layer(graph, h, weights)
            output += self.dropout(graph, dense_of_batch(graph, readout, h))
        return output
