"""Graphormer, of Ying et al., as TorchGT runs it."""

from functools import partial
from typing import Any, get_args

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array
from jraph import GraphsTuple

from jgraph.data.dataset import Level
from jgraph.data.transforms.tokens import Links, Tokens, with_global_token
from jgraph.errors import InputError, check_option, check_positive
from jgraph.graph import Graph
from jgraph.layers.features import EMBEDDING_INIT, FeatureEncoder, InWidth
from jgraph.layers.graphormer import GraphormerLayer
from jgraph.layers.path_bias import BiasKind, PathBias
from jgraph.layers.self_attention import Attention
from jgraph.models.token_model import prepared
from jgraph.models.transformer import HEADS, Transformer, kernel_init
from jgraph.ops.pool import pool


class Graphormer(Transformer):
    """A transformer on a graph's nodes, with a global token and biases from shortest paths.

    It is from "Do Transformers Really Perform Badly for Graph Representation?" (Ying et al., 2021),
    in the form that TorchGT runs. The features are first encoded to `hidden` columns. With LN for a
    LayerNorm, a layer computes

        h ← h + drop(Attention(LN(h)))
        h ← h + drop(Dense(GELU(Dense(LN(h)))))

    A head's score is q · k / √(hidden / heads), plus the path bias. A LayerNorm and a dense layer
    then read each node, or each graph's global token. The defaults differ from the paper, whose
    model has `level="graphs"`, `attention="full"` and `path_bias="multi_hop"`.

    Call it as `model(graph, x=None, weights=None)`, where `x` is [nodes, features], by default
    `graph.nodes`, and `weights` is [edges], by default all ones. It returns [nodes, out_width] or
    [graphs, out_width]. Only sparse attention reads `weights`. Pass the GraphsTuple through
    `model.prepare` before `jgraph.shard`; `fit` does so itself. That puts the global token before
    each graph's nodes, so each graph has one row more. A model for nodes without a path bias also
    runs without the token.

    Args:
        in_width: the number of real features of a node. For integer features, a tuple of each
            column's number of categories; the columns are then embedded and summed.
        hidden: the number of columns in the layers.
        out_width: the number of outputs of a node or a graph.
        layers: the number of layers.
        heads: the number of attention heads, which must divide `hidden`.
        ffn_width: the inner width of the feed-forward networks, by default `hidden`.
        level: whether each of the `nodes` or each of the `graphs` gets a row of outputs. Only for
            graphs are embeddings of the in- and out-degrees added to the features.
        attention: `sparse` attends to a node's in-neighbours, itself and the global token, on any
            layout, with scores clipped to ±5. `full` attends to its whole graph, on Single,
            Sequence or Batch. `flash` does that without an array of nodes × nodes.
        max_degree: the largest degree that has its own embedding. Larger ones share it.
        path_bias: what is added to the scores: `none`; a learned value for each head and
            `distance`; that and a term for the direct `edge`; or that and the `multi_hop` mean over
            a shortest path's first 20 edges. `flash` attention takes none.
        edge_width: the number of real features in `graph.edges`, of [edges, columns], or a tuple of
            each integer column's number of categories. The biases `edge` and `multi_hop` need it.
        max_distance: with a path bias, nodes at least this far apart do not attend to each other.
            Nodes with no path between them still do.
        dropout: the share of values that each `drop` zeroes in training.
        embedding_dropout: the share of the first layer's inputs that is dropped in training.
        attention_dropout: the share of the weights of `full` or `flash` attention that is dropped.
        remat: whether each layer is computed again for the gradient, to save memory. By default it
            is if that saves over 5 GB.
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
        ffn_width: int | None = None,
        level: Level = "nodes",
        attention: Attention = "sparse",
        max_degree: int = 63,
        path_bias: BiasKind = "none",
        edge_width: InWidth | None = None,
        max_distance: int = 1024,
        dropout: float = 0.0,
        embedding_dropout: float = 0.0,
        attention_dropout: float = 0.0,
        remat: bool | None = None,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        check_option("path_bias", path_bias, get_args(BiasKind))
        ffn_width = hidden if ffn_width is None else ffn_width
        check_positive(ffn_width=ffn_width, max_degree=max_degree)
        common: dict[str, Any] = {"kernel_init": kernel_init(layers), "dtype": dtype, "rngs": rngs}
        super().__init__(
            partial(GraphormerLayer, ffn_width=ffn_width, dropout=dropout, **common),
            (in_width, hidden, out_width),
            layers=layers,
            heads=heads,
            level=level,
            attention=attention,
            embedding_dropout=embedding_dropout,
            attention_dropout=attention_dropout,
            remat=remat,
            dtype=dtype,
            rngs=rngs,
        )
        self.token = nnx.Param(EMBEDDING_INIT(rngs.params(), (hidden,), jnp.float32))
        sizes = (max_degree + 1,) * 2
        self.degrees = FeatureEncoder(sizes, hidden, **common) if level == "graphs" else None
        self.path_bias = (
            None
            if path_bias == "none"
            else PathBias(path_bias, heads, edge_width, max_distance, rngs=rngs)
        )
        self.norm = nnx.LayerNorm(hidden, epsilon=1e-5, dtype=dtype, rngs=rngs)
        self.output = nnx.Linear(hidden, out_width, **common)

    def _prepare(self, graph: GraphsTuple) -> GraphsTuple:
        bias = self.path_bias
        if bias is not None and bias.hops and np.ndim(graph.edges) != 2:
            raise InputError("this path bias needs edge features of shape [edges, columns]")
        return with_global_token(graph, degrees=self.degrees is not None, links=bias is not None)

    @property
    def path_hops(self) -> int | None:
        return None if self.path_bias is None else self.path_bias.hops

    def _embed(self, graph: Graph, tokens: Tokens, encoded: Array) -> Array:
        if self.degrees is not None:
            encoded += self.degrees(prepared(tokens.degrees))
        if tokens.is_global is None:
            return encoded
        return jnp.where(tokens.is_global[:, None], self.token[...].astype(encoded.dtype), encoded)

    def _bias(self, graph: Graph, attention: Attention) -> Array | None:
        if self.path_bias is None:
            return None
        if attention == "flash":
            raise InputError("flash attention takes no path bias, which would be nodes × nodes")
        prepared(graph.edges if isinstance(graph.edges, Links) else None)
        return (self.path_bias.on_edges if attention == "sparse" else self.path_bias.on_pairs)(
            graph
        )

    def _read_out(self, graph: Graph, tokens: Tokens, h: Array) -> Array:
        if self.level == "graphs":
            h = pool(graph, jnp.where(prepared(tokens.is_global)[:, None], h, 0))
        return self.output(self.norm(h))
