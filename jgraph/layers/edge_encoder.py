"""The first layer for a graph's edge features."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.errors import InputError
from jgraph.graph import Graph
from jgraph.layers.batch_norm import BatchNorm
from jgraph.layers.features import InWidth, input_encoder


class EdgeEncoder(nnx.Module):
    """Integers are embedded, as by OGB's bond encoder.

    Real features pass through a BatchNorm, so that their units do not matter, and a dense layer.
    """

    def __init__(
        self, in_width: InWidth, out_width: int, *, dtype: DTypeLike | None, rngs: nnx.Rngs
    ) -> None:
        self.encoder = input_encoder(in_width, out_width, dtype=dtype, rngs=rngs)
        categories = self.encoder.categories
        self.columns = int(np.sum(in_width)) if categories is None else len(categories)
        self.norm = BatchNorm(self.columns) if categories is None else None

    def __call__(self, graph: Graph) -> Float[Array, "edges out_width"]:
        edges, found = graph.edges, "none"
        if getattr(edges, "ndim", None) == 2:
            found = _described(edges.shape[1], jnp.issubdtype(edges.dtype, jnp.floating))
        elif edges is not None:
            found = "no array of [edges, columns]"
        if found != (wanted := _described(self.columns, self.norm is not None)):
            raise InputError(f"the model takes {wanted} edge features, but the graph has {found}")
        return self.encoder(edges if self.norm is None else self.norm(graph, edges, on="edges"))


def _described(columns: int, is_real: bool) -> str:
    return f"{columns} {'real' if is_real else 'integer'}"
