"""The encoder that self-supervised objectives train."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jgraph.errors import check_heads
from jgraph.graph import Graph
from jgraph.layers import BatchNorm, Dropout, GATLayer, GCNLayer
from jgraph.layers.dot_gat import DotGATLayer
from jgraph.layers.experts import Experts, Mixture
from jgraph.layers.order import Order
from jgraph.models.stack import Norm
from jgraph.ops.aggregate import aggregate

Convolution = Literal["gat", "dotgat", "gcn", "gin"]
Residual = Literal["auto", "always", "never"]


class Shares(nnx.Variable):
    """How often each expert was chosen in the last call, over the real nodes."""


@dataclass(frozen=True, kw_only=True)
class Design:
    convolution: Convolution
    hidden: int
    layers: int
    heads: int
    norm: Norm
    residual: Residual
    """`auto` is `always`, except that attention layers whose widths agree have none."""
    dropout: float
    attention_dropout: float
    mixture: Mixture | None
    expert_layers: tuple[int, ...]
    dtype: str
    feature_share: float = 0.0


def unit_rows(x: Array) -> Array:
    """In float32. With ε inside the root, a row of zeros has a finite gradient."""
    x = x.astype(jnp.float32)
    return x * jax.lax.rsqrt(jnp.square(x).sum(1, keepdims=True) + 1e-12)


def prelu() -> nnx.PReLU:
    return nnx.PReLU(negative_slope_init=0.25)


def two_dense(
    widths: tuple[int, int, int], activation: Any, dtype: str, rngs: nnx.Rngs
) -> nnx.Sequential:
    linear = partial(nnx.Linear, dtype=dtype, rngs=rngs)
    return nnx.Sequential(linear(*widths[:2]), activation, linear(*widths[1:]))


class EncoderLayer(nnx.Module):
    """Dropout, convolution, residual, norm and PReLU. GIN adds its residual last."""

    def __init__(
        self, in_width: int, design: Design, mixture: Mixture | None, rngs: nnx.Rngs
    ) -> None:
        kind, width, dtype = design.convolution, design.hidden, design.dtype
        convolution: Any
        if attends := kind in ("gat", "dotgat"):
            check_heads(design.heads, width)
            convolution = (GATLayer if kind == "gat" else DotGATLayer)(
                in_width,
                width // design.heads,
                heads=design.heads,
                attention_dropout=design.attention_dropout,
                dtype=dtype,
                rngs=rngs,
            )
        elif kind == "gcn":
            # Experts are not linear, so they come before the sum whatever the widths.
            order: Order = "auto" if mixture is None else "transform_first"
            convolution = GCNLayer(in_width, width, order=order, dtype=dtype, rngs=rngs)
        else:
            convolution = two_dense((in_width, width, width), prelu(), dtype, rngs)
        self.adds_input = design.residual != "never" and (
            design.residual == "always" or in_width != width or not attends
        )
        skip = None
        if self.adds_input and in_width != width:
            skip = (
                nnx.Linear(in_width, width, use_bias=False, dtype=dtype, rngs=rngs)
                if mixture is None
                else Experts(in_width, width, mixture, dtype, rngs)
            )
        if mixture is not None:
            convolution.linear = Experts(in_width, width, mixture, dtype, rngs)
        self.convolution, self.skip, self.is_gin = convolution, skip, kind == "gin"
        self.shares = None if mixture is None else Shares(jnp.zeros(mixture.experts))
        layer_norm = partial(nnx.LayerNorm, epsilon=1e-5, dtype=dtype, rngs=rngs)
        norms: dict[str, Callable[[int], nnx.Module]] = {"layer": layer_norm, "batch": BatchNorm}
        self.norm = None if design.norm == "none" else norms[design.norm](width)
        self.dropout, self.activation = Dropout(design.dropout, rngs=rngs), prelu()

    def __call__(self, graph: Graph, x: Array, kept: Array | None) -> Array:
        x = self.dropout(graph, x)
        if self.shares is not None:
            chosen = self.convolution.linear.chosen(x) & graph.node_mask[:, None]
            self.shares[...] = chosen.sum(0) / jnp.maximum(chosen.sum(), 1)
        skipped = 0 if not self.adds_input else x if self.skip is None else self.skip(x)
        if self.is_gin:
            h = self.convolution(x + aggregate(graph, x, kept))
        else:
            h = self.convolution(graph, x, kept) + skipped
        if self.norm is not None:
            h = self.norm(graph, h) if isinstance(self.norm, BatchNorm) else self.norm(h)
        h = self.activation(h)
        return h + skipped if self.is_gin else h


class Encoder(nnx.Module):
    def __init__(self, in_width: int, design: Design, rngs: nnx.Rngs) -> None:
        self.in_width = in_width
        self.feature_share = design.feature_share
        self.layers = nnx.List(
            EncoderLayer(
                design.hidden if depth else in_width,
                design,
                design.mixture if depth in design.expert_layers else None,
                rngs,
            )
            for depth in range(design.layers)
        )

    def __call__(
        self,
        graph: Graph,
        x: Float[Array, "nodes in_width"],
        kept: Float[Array, "edges"] | None = None,
    ) -> Float[Array, "nodes hidden"]:
        """`kept` is 1 for the edges that count and 0 for the others."""
        for layer in self.layers:
            x = layer(graph, x, kept)
        return x

    def embed(self, graph: Graph, x: Float[Array, "nodes in_width"]) -> Float[Array, "nodes width"]:
        """The rows that users get, in float32. The objectives train the layers' output alone.

        The features, if they have a share, stand before that output, and a row's mean square is
        then 1.
        """
        rows = self(graph, x).astype(jnp.float32)
        if share := self.feature_share:
            rows = jnp.hstack([share**0.5 * unit_rows(x), (1 - share) ** 0.5 * unit_rows(rows)])
            rows *= rows.shape[1] ** 0.5
        return rows
