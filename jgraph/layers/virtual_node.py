"""A row for each graph that all its nodes write to and read from (Gilmer et al., 2017)."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.graph import Graph
from jgraph.ops.pool import pool


class VirtualNode(nnx.Module):
    """One update: its row becomes ReLU(LN(Dense(ReLU(LN(Dense(itself + the sum of the nodes')))))).

    OGB's has BatchNorm in place of LN, which needs many graphs in a batch.
    """

    def __init__(self, width: int, *, dtype: DTypeLike | None, rngs: nnx.Rngs) -> None:
        self.linears = nnx.List(nnx.Linear(width, width, dtype=dtype, rngs=rngs) for _ in range(2))
        self.norms = nnx.List(
            nnx.LayerNorm(width, epsilon=1e-5, dtype=dtype, rngs=rngs) for _ in range(2)
        )

    def __call__(
        self, graph: Graph, x: Float[Array, "nodes width"], own: Float[Array, "graphs width"] | None
    ) -> Float[Array, "graphs width"]:
        h = pool(graph, x) if own is None else pool(graph, x) + own
        for linear, norm in zip(self.linears, self.norms, strict=True):
            h = jax.nn.relu(norm(linear(h)))
        return h


def to_nodes(graph: Graph, rows: Float[Array, "graphs width"]) -> Float[Array, "nodes width"]:
    """For each node its graph's row, and zeros for padding."""
    return jnp.where(graph.node_mask[:, None], rows[graph.graph_ids], 0)
