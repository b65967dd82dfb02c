"""GraphSAGE on the whole graph, without neighbour sampling."""

from flax import nnx
from jax.typing import DTypeLike

from jgraph.layers.order import Order
from jgraph.layers.sage import SAGELayer
from jgraph.models.stack import Norm, Stack


class GraphSAGE(Stack):
    """GraphSAGE with the mean aggregator, which is a stack of `SAGELayer`.

    It is from "Inductive Representation Learning on Large Graphs" (Hamilton et al., 2017). With a
    mean over the in-edges e = u → v, a layer computes

        d = drop(h)
        h[v] ← ReLU(norm(d[v] W₁ + mean(weights[e] d[u]) W₂ + bias))

    The last layer has no norm and no ReLU. Unlike the paper, it does not scale rows to length 1,
    and samples no neighbours unless it is trained with a `NeighborLoader`. Unlike in PyG's
    `GraphSAGE`, dropout also applies to the features.

    Call it as `model(graph, x=None, weights=None)`, where `x` is [nodes, in_width], by default
    `graph.nodes`, and `weights` is [edges], by default all ones. It returns [nodes, out_width].

    Args:
        in_width: the number of features of a node.
        hidden: the number of columns in the hidden layers.
        out_width: the number of outputs of a node, such as one for each class.
        layers: the number of layers, including the `dense_layers`.
        dense_layers: how many of the last layers are dense ones that ignore the edges. It must be
            below `layers`.
        dropout: the share of each layer's inputs that is dropped in training.
        norm: the normalisation after each hidden layer: `none`, `layer` or `batch`.
        order: whether the dense product comes before the sum (`transform_first`) or after it
            (`aggregate_first`). This changes the cost, and the result only by rounding. `auto`
            mostly chooses the order that sums the narrower rows.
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
        dense_layers: int = 0,
        dropout: float = 0.0,
        norm: Norm = "none",
        order: Order = "auto",
        residual: bool = False,
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        def make_layer(_: bool, in_width: int, out_width: int, use_bias: bool) -> SAGELayer:
            return SAGELayer(
                in_width, out_width, order=order, use_bias=use_bias, dtype=dtype, rngs=rngs
            )

        super().__init__(
            make_layer,
            (in_width, hidden, out_width),
            layers=layers,
            dense_layers=dense_layers,
            dropout=dropout,
            norm=norm,
            residual=residual,
            use_bias=use_bias,
            dtype=dtype,
            rngs=rngs,
        )
