"""The graph attention network of Veličković et al."""

from typing import Any

from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array

from jgraph.errors import InputError, check_heads, check_positive
from jgraph.graph import Graph
from jgraph.layers.batch_norm import BatchNorm
from jgraph.layers.gat import GATLayer
from jgraph.layers.precomputed import Overlapped
from jgraph.models.stack import Activation, Norm, Stack
from jgraph.sharding.layouts.halo_cache import overlapped


class GAT(Stack):
    """`layers` of `GATLayer`. The output layer has one head.

    The others' `heads` share the width `hidden`, or with `average_heads` each has all of it.
    Without `input_dropout`, `dropout` applies to the inputs of dense layers only.
    `residual` is as in `GCN`, and its output layer is dense. With `edge_width`, the scores also
    read so many real features from `graph.edges`, after a BatchNorm that removes their units.
    """

    def __init__(
        self,
        in_width: int,
        hidden: int,
        out_width: int,
        *,
        layers: int = 2,
        heads: int = 1,
        average_heads: bool = False,
        edge_width: int | None = None,
        dense_layers: int = 0,
        dropout: float = 0.0,
        input_dropout: bool = True,
        attention_dropout: float = 0.0,
        activation: Activation = "relu",
        norm: Norm = "none",
        residual: bool = False,
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        check_positive(heads=heads)
        if not average_heads:
            check_heads(heads, hidden)

        def make_layer(is_output: bool, in_width: int, out_width: int, use_bias: bool) -> GATLayer:
            count = 1 if is_output else heads
            return GATLayer(
                in_width,
                out_width if average_heads else out_width // count,
                heads=count,
                concat=not average_heads,
                edge_width=edge_width,
                attention_dropout=attention_dropout,
                use_bias=use_bias,
                dtype=dtype,
                rngs=rngs,
            )

        super().__init__(
            make_layer,
            (in_width, hidden, out_width),
            layers=layers,
            dense_layers=dense_layers,
            dropout=dropout,
            input_dropout=input_dropout,
            activation=activation,
            norm=norm,
            residual=residual,
            use_bias=use_bias,
            dtype=dtype,
            rngs=rngs,
        )
        self.edge_norm = None if edge_width is None else BatchNorm(edge_width)

    def _edge_inputs(self, graph: Graph) -> dict[str, Any]:
        if self.edge_norm is None:
            return {}
        if getattr(graph.edges, "shape", ())[1:] != (wanted := self.edge_norm.scale.shape):
            raise InputError(f"the model takes {wanted[0]} edge features, which the graph lacks")
        return {"edges": self.edge_norm(graph, graph.edges, on="edges")}

    def precompute(self, graph: Graph, weights: Array | None = None) -> Graph:
        """A graph for this model whose first layer needs no halo exchange. No result changes."""
        self._check_precomputable()
        return graph.replace(nodes=Overlapped(overlapped(graph)))
