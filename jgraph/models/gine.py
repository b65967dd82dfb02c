"""GINE with the residual sums, norms and feed-forward networks of GNN+."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, get_args

from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float
from jraph import GraphsTuple

from jgraph.data.collate import Graphs
from jgraph.data.dataset import Level
from jgraph.data.transforms import encodings
from jgraph.data.transforms.tokens import Tokens
from jgraph.errors import InputError, check_option, check_positive
from jgraph.graph import Graph
from jgraph.layers.batch_norm import BatchNorm
from jgraph.layers.edge_encoder import EdgeEncoder
from jgraph.layers.features import InWidth, input_encoder
from jgraph.layers.gps import GPSLayer
from jgraph.layers.jumping_knowledge import JumpingKnowledge
from jgraph.layers.self_attention import Attention
from jgraph.layers.virtual_node import VirtualNode, to_nodes
from jgraph.models.token_model import BatchAttention, TokenModel, prepared
from jgraph.ops.pool import Pooling
from jgraph.sharding.shard import AnyGraph, as_graph


class GINEStack(TokenModel):
    """The frame that GINE and GPS share: encoders, a `GPSLayer` after another, and a readout."""

    def __init__(
        self,
        make_layer: Callable[[], GPSLayer],
        widths: tuple[InWidth, int, int],
        *,
        layers: int,
        level: Level,
        pool: Pooling,
        edge_width: InWidth | None,
        random_walk: int,
        virtual_node: bool,
        dtype: DTypeLike | None,
        rngs: nnx.Rngs,
    ) -> None:
        in_width, hidden, out_width = widths
        check_option("level", level, get_args(Level))
        check_option("pool", pool, get_args(Pooling))
        check_positive(layers=layers, hidden=hidden, out_width=out_width)
        if random_walk < 0:
            raise InputError(f"random_walk is a number of steps, and cannot be {random_walk}")
        if virtual_node and layers == 1:
            raise InputError(
                "`virtual_node` acts between layers, so it needs `layers` of 2 or more"
            )
        common: dict[str, Any] = {"dtype": dtype, "rngs": rngs}
        self.encoder = input_encoder(in_width, hidden, **common)
        self.edge_encoder = (
            None if edge_width is None else EdgeEncoder(edge_width, hidden, **common)
        )
        self.walk_norm = BatchNorm(random_walk) if random_walk else None
        self.walk_encoder = nnx.Linear(random_walk, hidden, **common) if random_walk else None
        self.layers = nnx.List(make_layer() for _ in range(layers))
        updates = layers - 1 if virtual_node else 0
        self.virtual_node = nnx.List(VirtualNode(hidden, **common) for _ in range(updates))
        pooling = pool if level == "graphs" else None
        self.readout = JumpingKnowledge(layers + 1, hidden, out_width, pooling, **common)

    def __call__(
        self,
        graph: AnyGraph,
        x: Array | None = None,
        weights: Float[Array, "edges"] | None = None,
    ) -> Float[Array, "rows out_width"]:
        """A row for each node or graph. `x` defaults to `graph.nodes`, and `weights` to 1."""
        graph = as_graph(graph, x)
        tokens = graph.nodes if isinstance(graph.nodes, Tokens) else Tokens(graph.nodes)
        h = self.encoder(tokens.features if x is None else x)
        if self.walk_norm is not None and self.walk_encoder is not None:
            h += self.walk_encoder(self.walk_norm(graph, prepared(tokens.random_walk)))
        edges = None if self.edge_encoder is None else self.edge_encoder(graph)
        attention, virtual, each = self._attention_on(graph), None, [h]
        for depth, layer in enumerate(self.layers):
            if virtual is not None:
                h += to_nodes(graph, virtual)
            if depth < len(self.virtual_node):
                virtual = self.virtual_node[depth](graph, h, virtual)
            h = layer(graph, h, weights, edges=edges, attention=attention, longest=tokens.longest)
            each.append(h)
        return self.readout(graph, each)

    def _attention_on(self, graph: Graph) -> Attention:
        if not isinstance(graph.globals, BatchAttention):
            return self.attention
        if graph.globals.blocks is not None:
            raise InputError("blocks replace edges, which this model's messages need")
        return graph.globals.kind

    def _prepare(self, graph: GraphsTuple) -> GraphsTuple:
        if self.walk_encoder is None:
            return graph
        chances = encodings.random_walk(Graphs(graph), self.walk_encoder.in_features)
        return graph._replace(nodes=replace(graph.nodes, random_walk=chances))


class GINE(GINEStack):
    """A network of GINE layers for graphs with edge features, such as molecules.

    The convolution is from "Strategies for Pre-training Graph Neural Networks" (Hu et al., 2020).
    The residual sums, norms and feed-forward networks are those of GNN+, from "Can Classic GNNs Be
    Strong Baselines for Graph-level Tasks?" (Luo et al., 2025). The nodes' and the edges' features
    are first encoded to `hidden` columns. With a sum over the in-edges e = u → v, and BN for a
    `BatchNorm`, a layer computes

        m[v] = h[v] + Σ weights[e] ReLU(h[u] + edges[e])
        h ← BN(h + drop(Dense(ReLU(Dense(m)))))
        h ← BN(h + drop(Dense(drop(ReLU(Dense(h))))))

    The readout standardises the encoded features and each layer's rows, and puts them side by side.
    It pools them if `level` is `graphs`, and applies a small residual network. GNN+ reads only the
    last layer, and has a further ReLU after each convolution.

    Call it as `model(graph, x=None, weights=None)`, where `x` is [nodes, features], by default
    `graph.nodes`, and `weights` is [edges], by default all ones. It returns [nodes, out_width] or
    [graphs, out_width]. With `random_walk`, pass the GraphsTuple through `model.prepare` before
    `jgraph.shard`; `fit` does so itself.

    Args:
        in_width: the number of real features of a node. For integer features, a tuple of each
            column's number of categories; the columns are then embedded and summed.
        hidden: the number of columns in the layers.
        out_width: the number of outputs of a node or a graph.
        layers: the number of layers.
        level: whether each of the `nodes` or each of the `graphs` gets a row of outputs.
        pool: how a graph's rows become one: their `mean`, `sum` or `max`, or with `sqrt` their sum
            over the root of their number.
        edge_width: the number of real features in `graph.edges`, of [edges, columns], or a tuple of
            each integer column's number of categories. None ignores the edges' features.
        random_walk: for how many steps `prepare` adds the chance that a random walk is back at its
            start. These chances are encoded and added to the node's row.
        virtual_node: whether each graph has a further row, which reads the sum of its nodes' rows
            before each layer and is added to them before the next. It needs at least 2 layers.
        dropout: the share of values that each `drop` zeroes in training.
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
        level: Level = "nodes",
        pool: Pooling = "mean",
        edge_width: InWidth | None = None,
        random_walk: int = 0,
        virtual_node: bool = False,
        dropout: float = 0.0,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(
            partial(GPSLayer, hidden, None, dropout=dropout, dtype=dtype, rngs=rngs),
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
