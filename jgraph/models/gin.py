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
    """A graph isomorphism network with an output for each node, which is a stack of `GINLayer`.

    It is from "How Powerful are Graph Neural Networks?" (Xu et al., 2019), with ε = 0. From h₀ = x,
    with a sum over the in-edges e = u → v,

        hₖ[v] = MLP(hₖ₋₁[v] + Σ weights[e] hₖ₋₁[u])
        y = drop(Dense(h₀)) + drop(Dense(h₁)) + ...

    Each MLP has two dense layers, with BatchNorms and ReLUs. The paper sums the rows of each graph
    before the readouts; here `jgraph.pool(graph, y)` gives a row for each graph. PyG's `GIN` by
    default reads only its last layer.

    Call it as `model(graph, x=None, weights=None)`, where `x` is [nodes, in_width], by default
    `graph.nodes`, and `weights` is [edges], by default all ones. It returns [nodes, out_width].

    Args:
        in_width: the number of features of a node.
        hidden: the number of columns in the hidden layers.
        out_width: the number of outputs of a node, such as one for each class.
        layers: the number of terms in the output. The input counts as one, so it is at least 2, and
            the model reaches over `layers` − 1 edges.
        dropout: the share of each readout's outputs that is dropped in training.
        order: whether the dense product comes before the sum (`transform_first`) or after it
            (`aggregate_first`). This changes the cost, and the result only by rounding. `auto`
            mostly chooses the order that sums the narrower rows.
        dtype: the type of the activations, such as `jnp.bfloat16`. The parameters stay float32.
        rngs: the random streams for the initial weights and for dropout.
    """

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
