"""The graph transformer of Dwivedi and Bresson."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array
from jraph import GraphsTuple

from jgraph.data.collate import Graphs
from jgraph.data.dataset import Level
from jgraph.data.transforms import encodings
from jgraph.data.transforms.tokens import Tokens
from jgraph.errors import InputError
from jgraph.graph import Graph
from jgraph.layers.dropout import Dropout
from jgraph.layers.edge_encoder import EdgeEncoder
from jgraph.layers.features import FeatureEncoder, InWidth
from jgraph.layers.gt import GTLayer
from jgraph.layers.self_attention import Attention
from jgraph.models.token_model import prepared
from jgraph.models.transformer import HEADS, Transformer, kernel_init
from jgraph.ops.dropout import keep_mask
from jgraph.ops.pool import pool


class GT(Transformer):
    """A graph transformer that normalises after each residual sum, with positional encodings.

    It is from "A Generalization of Transformer Networks to Graphs" (Dwivedi and Bresson, 2020). The
    features are first encoded to `hidden` columns. With LN for a LayerNorm, a layer computes

        h ← LN(h + Dense(drop(the attention heads' outputs)))
        h ← LN(h + Dense(drop(ReLU(Dense(h)))))

    A head's score is q · k / √(hidden / heads), and the feed-forward network is twice as wide
    inside. Three dense layers, with ReLUs between them, halve the width twice and give the outputs
    of each node, or of each graph's mean row. The authors' layers also update the edges' features,
    scale q · k by them without the added 1 (see `edge_width`), and can have BatchNorm for LN.

    Call it as `model(graph, x=None, weights=None)`, where `x` is [nodes, features], by default
    `graph.nodes`, and `weights` is [edges], by default all ones. It returns [nodes, out_width] or
    [graphs, out_width]. Only sparse attention reads `weights`. With `laplacian` or `random_walk`,
    pass the GraphsTuple through `model.prepare` before `jgraph.shard`; `fit` does so itself.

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
        edge_width: the number of real features in `graph.edges`, of [edges, columns], or a tuple of
            each integer column's number of categories. Each term of an edge's q · k is then
            multiplied by 1 + Dense(its encoded features), which needs sparse attention. None
            ignores the edges' features.
        laplacian: how many eigenvectors of the normalised Laplacian `prepare` adds. They are
            encoded and added to the node's row. In training their signs are flipped at random,
            graph by graph.
        random_walk: for how many steps `prepare` adds the chance that a random walk is back at its
            start. These chances are encoded and added to the node's row.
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
        level: Level = "nodes",
        attention: Attention = "sparse",
        edge_width: InWidth | None = None,
        laplacian: int = 0,
        random_walk: int = 0,
        dropout: float = 0.0,
        embedding_dropout: float = 0.0,
        attention_dropout: float = 0.0,
        remat: bool | None = None,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        if min(laplacian, random_walk) < 0:
            raise InputError("laplacian and random_walk are widths, so neither may be negative")
        if (gated := edge_width is not None) and attention != "sparse":
            raise InputError(f"{attention} attention has no edges, so it takes no `edge_width`")
        common: dict[str, Any] = {"kernel_init": kernel_init(layers), "dtype": dtype, "rngs": rngs}
        super().__init__(
            partial(GTLayer, gated=gated, ffn_width=2 * hidden, dropout=dropout, **common),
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
        self.laplacian = FeatureEncoder(laplacian, hidden, **common) if laplacian else None
        self.signs = Dropout(0.5, rngs=rngs) if laplacian else None
        self.random_walk = FeatureEncoder(random_walk, hidden, **common) if random_walk else None
        widths = hidden, max(hidden // 2, 1), max(hidden // 4, 1), out_width
        # With the other kernels' small start, these narrow ReLU layers die within a few steps.
        linear = partial(nnx.Linear, dtype=dtype, rngs=rngs)
        self.readout = nnx.List([linear(*sizes) for sizes in pairwise(widths)])
        self.edge_encoder = (
            None if edge_width is None else EdgeEncoder(edge_width, hidden, dtype=dtype, rngs=rngs)
        )

    def _prepare(self, graph: GraphsTuple) -> GraphsTuple:
        tokens = graph.nodes
        for name in "laplacian", "random_walk":
            if (encoder := getattr(self, name)) is not None:
                found = getattr(encodings, name)(Graphs(graph), encoder.linear.in_features)
                tokens = replace(tokens, **{name: found})
        return graph._replace(nodes=tokens)

    def _embed(self, graph: Graph, tokens: Tokens, encoded: Array) -> Array:
        if self.laplacian is not None and self.signs is not None:
            vectors = prepared(tokens.laplacian)
            if (key := self.signs.next_key()) is not None:
                kept = keep_mask(key, graph.graph_ids, vectors.shape[1:], self.signs.rate)
                vectors = jnp.where(kept, vectors, -vectors)
            encoded += self.laplacian(vectors)
        if self.random_walk is not None:
            encoded += self.random_walk(prepared(tokens.random_walk))
        return encoded

    def _edges(self, graph: Graph) -> Array | None:
        return None if self.edge_encoder is None else self.edge_encoder(graph)

    def _read_out(self, graph: Graph, tokens: Tokens, h: Array) -> Array:
        h = pool(graph, h, "mean") if self.level == "graphs" else h
        first, second, last = self.readout
        return last(jax.nn.relu(second(jax.nn.relu(first(h)))))
