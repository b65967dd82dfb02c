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
    """A graph attention network, which is a stack of `GATLayer`.

    It is from "Graph Attention Networks" (Veličković et al., 2018). With a softmax and a sum over
    the in-edges e = u → v and one self-loop, each head of a layer computes

        z = drop(h) W
        score[e] = LeakyReLU(a₁ · z[u] + a₂ · z[v]) + log weights[e]
        y[v] = Σ softmax(score)[e] z[u]

    The heads are joined, and a bias, the norm and the activation follow. The output layer has one
    head, and no norm or activation. The paper's network for Cora has `heads=8`, `hidden=64` and
    `activation="elu"`. Unlike in PyG's `GAT`, dropout also applies to the features, and the
    attention weights have a rate of their own.

    Call it as `model(graph, x=None, weights=None)`, where `x` is [nodes, in_width], by default
    `graph.nodes`, and `weights` is [edges], by default all ones. It returns [nodes, out_width].

    Args:
        in_width: the number of features of a node.
        hidden: the number of columns in the hidden layers.
        out_width: the number of outputs of a node, such as one for each class.
        layers: the number of layers, including the `dense_layers`.
        heads: the number of heads in a hidden layer. They stand side by side, so it must divide
            `hidden`, unless they are averaged.
        average_heads: whether each head has all `hidden` columns, and the heads are averaged.
        edge_width: the number of real features in `graph.edges`, of [edges, edge_width]. After a
            BatchNorm, which removes their units, a linear function of them joins each score before
            the LeakyReLU. None ignores them.
        dense_layers: how many of the last layers are dense ones that ignore the edges. It must be
            below `layers`.
        dropout: the share of each layer's inputs that is dropped in training.
        input_dropout: if False, `dropout` applies only to the inputs of dense layers.
        attention_dropout: the share of the attention weights that is dropped in training.
        activation: the function after each hidden layer: `relu` or `elu`.
        norm: the normalisation after each hidden layer: `none`, `layer` or `batch`.
        residual: whether each layer computes `layer(h) + h W` before its norm, as in "Classic GNNs
            are Strong Baselines" (Luo et al., 2024). All `layers` are then hidden ones, between a
            further dense input layer and a dense output layer, and the features are not dropped.
        use_bias: whether the layers have biases. One that a batch norm follows never has.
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
