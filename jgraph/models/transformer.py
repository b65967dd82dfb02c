"""The frame that Graphormer and GT share."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, get_args

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.data.dataset import Level
from jgraph.data.transforms.tokens import Tokens
from jgraph.errors import InputError, check_option, check_positive
from jgraph.graph import Graph
from jgraph.layers.dropout import Dropout
from jgraph.layers.features import FeatureEncoder, InWidth
from jgraph.layers.self_attention import Attention, Pattern, SelfAttention, weights_as_bias
from jgraph.models.token_model import BatchAttention, TokenModel
from jgraph.sharding.shard import AnyGraph, as_graph
from jgraph.tile import Blocks

HEADS = 8
_REMAT_VALUES = 2**27
"""Rows × width × layers. Each keeps about 40 bytes for the gradient, so this is 5 GB."""


class Transformer(TokenModel):
    """Encoded features, dropout, layers and a readout. Subclasses supply what is particular."""

    def __init__(
        self,
        make_layer: Callable[[SelfAttention], nnx.Module],
        widths: tuple[InWidth, int, int],
        *,
        layers: int,
        heads: int,
        level: Level,
        attention: Attention,
        embedding_dropout: float,
        attention_dropout: float,
        remat: bool | None,
        dtype: DTypeLike | None,
        rngs: nnx.Rngs,
    ) -> None:
        in_width, hidden, out_width = widths
        check_option("level", level, get_args(Level))
        check_option("attention", attention, get_args(Attention))
        check_positive(hidden=hidden, out_width=out_width)
        common: dict[str, Any] = {"kernel_init": kernel_init(layers), "dtype": dtype, "rngs": rngs}
        self.encoder = FeatureEncoder(in_width, hidden, **common)
        self.layers: nnx.List[Any] = nnx.List(
            make_layer(SelfAttention(hidden, heads, attention_dropout=attention_dropout, **common))
            for _ in range(layers)
        )
        self.dropout = Dropout(embedding_dropout, rngs=rngs)
        self.level, self.attention, self.remat = level, attention, remat

    def __call__(
        self,
        graph: AnyGraph,
        x: Array | None = None,
        weights: Float[Array, "edges"] | None = None,
        *,
        attention: Attention | None = None,
        blocks: Blocks | None = None,
    ) -> Float[Array, "rows out_width"]:
        """A row for each node or graph. `attention` replaces the model's own for this call.

        Under sparse attention, an edge of weight w counts as w edges.
        """
        graph = as_graph(graph, x)
        tokens = graph.nodes if isinstance(graph.nodes, Tokens) else Tokens(graph.nodes)
        h = self._embed(graph, tokens, self.encoder(tokens.features if x is None else x))
        h = self.dropout(graph, h)
        if isinstance(graph.globals, BatchAttention):
            attention, blocks = attention or graph.globals.kind, blocks or graph.globals.blocks
        kind = attention or self.attention
        bias = self._bias(graph, kind)
        if kind == "sparse" and (logs := weights_as_bias(weights)) is not None:
            bias = logs if bias is None else logs + bias
        edges = self._edges(graph) if kind == "sparse" else None
        if blocks is not None and not (bias is None and edges is None):
            raise InputError(
                "blocks replace edges, so they take no edge weights, edge features or path bias"
            )
        pattern = Pattern(kind, tokens.longest, bias, blocks, edges)
        if h.size * len(self.layers) > _REMAT_VALUES if self.remat is None else self.remat:
            h = _rematerialised(self.layers, graph, h, pattern)
        else:
            for layer in self.layers:
                h = layer(graph, h, pattern)
        return self._read_out(graph, tokens, h)

    def _embed(self, graph: Graph, tokens: Tokens, encoded: Array) -> Array:
        raise NotImplementedError

    def _bias(self, graph: Graph, attention: Attention) -> Array | None:
        return None

    def _edges(self, graph: Graph) -> Array | None:
        return None

    def _read_out(self, graph: Graph, tokens: Tokens, h: Array) -> Array:
        raise NotImplementedError


def kernel_init(layers: int) -> nnx.Initializer:
    check_positive(layers=layers)
    return nnx.initializers.normal(0.02 / layers**0.5)


def _rematerialised(layers: Sequence[Any], graph: Graph, h: Array, pattern: Pattern) -> Array:
    """As a scan. Outside a loop, XLA's CPU backend keeps every layer's values all the same."""
    structure, states = nnx.graphdef(layers[0]), [nnx.state(layer) for layer in layers]

    @partial(jax.checkpoint, prevent_cse=False)
    def step(h: Array, state: Any) -> tuple[Array, Any]:
        layer = nnx.merge(structure, state, copy=True)
        return layer(graph, h, pattern).astype(h.dtype), nnx.state(layer, nnx.RngCount)

    h, counts = jax.lax.scan(step, h, jax.tree.map(lambda *each: jnp.stack(each), *states))
    for depth, layer in enumerate(layers):
        nnx.update(layer, jax.tree.map(itemgetter(depth), counts))
    return h
