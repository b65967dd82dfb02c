"""GPS, of Rampášek et al."""

from functools import partial
from typing import get_args

from flax import nnx
from jax.typing import DTypeLike

from jgraph.data.dataset import Level
from jgraph.errors import check_option
from jgraph.layers.features import InWidth
from jgraph.layers.gps import GPSLayer
from jgraph.layers.self_attention import Attention
from jgraph.models.gine import GINEStack
from jgraph.models.transformer import HEADS
from jgraph.ops.pool import Pooling


class GPS(GINEStack):
    """A graph transformer whose layers pass messages beside their attention.

    It is from "Recipe for a General, Powerful, Scalable Graph Transformer" (Rampášek et al., 2022).
    The nodes' and the edges' features are first encoded to `hidden` columns. With a sum over the
    in-edges e = u → v, and BN for a `BatchNorm`, each `GPSLayer` computes

        m[v] = h[v] + Σ weights[e] ReLU(h[u] + edges[e])
        h ← BN(h + drop(Dense(ReLU(Dense(m))))) + BN(h + drop(Attention(h)))
        h ← BN(h + drop(Dense(drop(ReLU(Dense(h))))))

    The readout standardises the encoded features and each layer's rows, and puts them side by side.
    It pools them if `level` is `graphs`, and applies a small residual network. The paper reads only
    the last layer, and has further convolutions and positional encodings.

    Call it as `model(graph, x=None, weights=None)`, where `x` is [nodes, features], by default
    `graph.nodes`, and `weights` is [edges], by default all ones. It returns [nodes, out_width] or
    [graphs, out_width]. Sparse attention also reads `weights`. With `random_walk`, pass the
    GraphsTuple through `model.prepare` before `jgraph.shard`; `fit` does so itself. That also makes
    `full` and `flash` attention cheaper on a batch of graphs.

    Args:
        in_width: the number of real features of a node. For integer features, a tuple of each
            column's number of categories; the columns are then embedded and summed.
        hidden: the number of columns in the layers.
        out_width: the number of outputs of a node or a graph.
        layers: the number of layers.
        heads: the number of attention heads, which must divide `hidden`.
        level: whether each of the `nodes` or each of the `graphs` gets a row of outputs.
        attention: `sparse` attends to a node's in-neighbours and itself, on any layout, with scores
            clipped to ±5. `full` attends to its whole graph, on Single, Sequence or Batch. `flash`
            does that without an array of nodes × nodes.
        pool: how a graph's rows become one: their `mean`, `sum` or `max`, or with `sqrt` their sum
            over the root of their number.
        edge_width: the number of real features in `graph.edges`, of [edges, columns], or a tuple of
            each integer column's number of categories. None ignores the edges' features.
        random_walk: for how many steps `prepare` adds the chance that a random walk is back at its
            start. These chances are encoded and added to the node's row.
        virtual_node: whether each graph has a further row, which reads the sum of its nodes' rows
            before each layer and is added to them before the next. It needs at least 2 layers.
        dropout: the share of values that each `drop` zeroes in training.
        attention_dropout: the share of the weights of `full` or `flash` attention that is dropped.
        dtype: the type of the activations, such as `jnp.bfloat16`. The parameters stay float32.
        rngs: the random streams for the initial weights and for dropout.
    """

    def __init__(
        self,
        in_width: InWidth,
        hidden: int,
        out_width: int,
        *,
        layers: int = 4,
        heads: int = HEADS,
        level: Level = "nodes",
        attention: Attention = "full",
        pool: Pooling = "mean",
        edge_width: InWidth | None = None,
        random_walk: int = 0,
        virtual_node: bool = False,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        check_option("attention", attention, get_args(Attention))
        layer = partial(GPSLayer, dropout=dropout, attention_dropout=attention_dropout)
        super().__init__(
            partial(layer, hidden, heads, dtype=dtype, rngs=rngs),
            (in_width, hidden, out_width),
            layers=layers,
            level=level,
            pool=pool,
            edge_width=edge_width,
            random_walk=random_walk,
            virtual_node=virtual_node,
            dtype=dtype,
            rngs=rngs,
        )
        self.attention = attention
