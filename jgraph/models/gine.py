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
    """GINE (Hu et al., 2020), strengthened as in GNN+ (Luo et al., 2025).

    A layer is h = BN(x + drop(GINELayer(x, edges))), then BN(h + FFN h): a `GPSLayer` without
    attention. The outputs, [nodes, out_width] or [graphs, out_width], are read from the encoded
    inputs and all layers' rows, as in jumping knowledge networks.

    Args:
        in_width: the columns of the real features, or each integer column's categories. Those are
            embedded and summed, as by OGB's atom encoder.
        hidden: the width of the layers.
        out_width: the outputs of a node or graph.
        layers: how many layers there are.
        level: whether the `nodes` or the `graphs` get outputs.
        pool: how a graph's rows become one: their `mean`, `sum`, `max` or `sqrt`, as for `pool`.
        edge_width: as `in_width`, for `graph.edges` of [edges, columns]. None ignores them.
        random_walk: for how many steps `prepare` adds a walk's chance of being back at its start.
        virtual_node: give each graph a row that sums its nodes' rows before each layer, and that
            is added to them before the next.
        dropout: the share of values that is dropped in the layers.
        dtype: the type of the activations. Parameters stay float32.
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
