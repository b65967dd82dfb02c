"""A readout of all layers' rows (Xu et al., 2018), which starts near a constant."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.graph import Graph
from jgraph.layers.features import EMBEDDING_INIT
from jgraph.ops.pool import Pooling, pool

_SMALL = nnx.initializers.normal(0.005)


class JumpingKnowledge(nnx.Module):
    """With v = Dense(the standardised rows side by side, pooled), Dense(LN(v + FFN(LN v))).

    Its weights start small beside v's bias, so the outputs depend only on what training has
    taught. From the usual start, the random part stays and spoils predictions on new scaffolds.
    """

    def __init__(
        self,
        count: int,
        width: int,
        out_width: int,
        pooling: Pooling | None,
        *,
        dtype: DTypeLike | None,
        rngs: nnx.Rngs,
    ) -> None:
        linear = partial(nnx.Linear, kernel_init=_SMALL, dtype=dtype, rngs=rngs)
        self.joined = linear(count * width, width, bias_init=EMBEDDING_INIT)
        self.inner, self.outer = linear(width, width), linear(width, width)
        self.output = linear(width, out_width)
        self.pooling = pooling

    def __call__(
        self, graph: Graph, layers: Sequence[Float[Array, "nodes width"]]
    ) -> Float[Array, "rows out_width"]:
        rows = jnp.hstack([_standardised(h) for h in layers])
        v = self.joined(rows if self.pooling is None else pool(graph, rows, self.pooling))
        v += self.outer(jax.nn.gelu(self.inner(_standardised(v)), approximate=False))
        return self.output(_standardised(v))


def _standardised(x: Array) -> Array:
    wide = x.astype(jnp.float32)
    return jax.nn.standardize(wide, variance=wide.var(-1, keepdims=True)).astype(x.dtype)
