"""The graph transformer of Dwivedi and Bresson, as TorchGT runs it."""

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
    """Post-norm layers, twice as wide inside, then a ReLU network that halves the width twice.

    Args:
        level: whether that network reads each of the `nodes`, or the mean of each of the `graphs`.
        edge_width: as `in_width`, for `graph.edges` of [edges, columns]. None ignores them. In
            each layer, an edge's score is then Σ q · (1 + Dense(its encoding)) · k / √(a head's
            width). Only sparse attention has edges.
        laplacian: how many eigenvectors `prepare` adds. In training their signs are flipped at
            random, graph by graph.
        random_walk: for how many steps `prepare` adds a walk's chance of being back at its start.
        remat: compute each layer again for the gradient; by default if that spares over 5 GB.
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
