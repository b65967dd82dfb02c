"""The frame that Graphormer and GT share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float
from jraph import GraphsTuple

from jgraph.data.collate import Graphs
from jgraph.data.dataset import Level
from jgraph.data.transforms.paths import Paths
from jgraph.data.transforms.tokens import Tokens, as_tokens
from jgraph.errors import InputError, check_option, check_positive
from jgraph.graph import Graph
from jgraph.layers.dropout import Dropout
from jgraph.layers.features import FeatureEncoder, InWidth
from jgraph.layers.self_attention import Attention, Pattern, SelfAttention
from jgraph.sharding.shard import AnyGraph, as_graph
from jgraph.tile import Blocks

HEADS = 8
_REMAT_VALUES = 2**27
"""Rows × width × layers. Each keeps about 40 bytes for the gradient, so this is 5 GB."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BatchAttention:
    """As a batch's `globals`, this replaces the model's own attention."""

    kind: Attention = field(metadata={"static": True})
    blocks: Blocks | None = None


class Transformer(nnx.Module):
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

    def prepare(self, graph: GraphsTuple, *, longest: int | None = None) -> GraphsTuple:
        """Add what this model reads beside the features. Call it before padding and `shard`.

        `longest` is at least the nodes of the largest graph. Give all batches the same, so that
        they share one compilation.
        """
        graph = as_tokens(graph)
        if longest is not None:
            if longest < (largest := max(graph.n_node.max(), 1)):
                raise InputError(f"longest is {longest}, but a graph has {largest} nodes")
            tokens = graph.nodes
            graph = graph._replace(nodes=replace(tokens, longest=longest))
        graph = self._prepare(graph)
        if self.path_hops is None or self.attention != "full":
            return graph
        return Paths(Graphs(graph), self.path_hops).added_to(graph, np.arange(len(graph.n_node)))

    def tokenize(self, graph: GraphsTuple) -> GraphsTuple:
        # Without the paths, which a loader of many graphs finds batch by batch.
        return self._prepare(as_tokens(graph))

    @property
    def path_hops(self) -> int | None:
        # How many edges of each shortest path dense attention reads; None if it reads no paths.
        return None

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
        if weights is not None and kind == "sparse":
            logs = jnp.where(weights == 0, -jnp.inf, jnp.log(jnp.where(weights == 0, 1, weights)))
            bias = logs[:, None] + (0 if bias is None else bias)
        if blocks is not None and bias is not None:
            raise InputError("blocks replace edges, so they take no edge weights and no path bias")
        pattern = Pattern(kind, tokens.longest, bias, blocks)
        if h.size * len(self.layers) > _REMAT_VALUES if self.remat is None else self.remat:
            h = _rematerialised(self.layers, graph, h, pattern)
        else:
            for layer in self.layers:
                h = layer(graph, h, pattern)
        return self._read_out(graph, tokens, h)

    def _prepare(self, graph: GraphsTuple) -> GraphsTuple:
        raise NotImplementedError

    def _embed(self, graph: Graph, tokens: Tokens, encoded: Array) -> Array:
        raise NotImplementedError

    def _bias(self, graph: Graph, attention: Attention) -> Array | None:
        return None

    def _read_out(self, graph: Graph, tokens: Tokens, h: Array) -> Array:
        raise NotImplementedError


def transformer_in(model: nnx.Module) -> Transformer | None:
    """The transformer that `model` is or holds, whose inputs a loader must prepare."""
    found = (module for _, module in nnx.iter_modules(model) if isinstance(module, Transformer))
    return next(found, None)


def kernel_init(layers: int) -> nnx.Initializer:
    check_positive(layers=layers)
    return nnx.initializers.normal(0.02 / layers**0.5)


def prepared(values: Any) -> Any:
    if values is None:
        raise InputError("this model needs model.prepare(graph), before jgraph.shard")
    return values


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
