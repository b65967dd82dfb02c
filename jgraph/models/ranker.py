"""What a model offers that ranks all candidates for a query."""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from jgraph.sharding.hetero import ShardedHeteroGraph


class Ranker(nnx.Module):
    """A query is an anchor and a relation. A score is the dot product of a query and a key."""

    def __call__(self, graph: ShardedHeteroGraph) -> list[Float[Array, "rows width"]]:
        """The anchors' rows, and then the candidates' if those are other nodes."""
        raise NotImplementedError

    def queries(
        self, anchors: Float[Array, "queries width"], relations: Int[Array, "queries"]
    ) -> Array:
        return anchors

    def keys(self, candidates: Float[Array, "rows width"]) -> Array:
        return candidates

    def penalty(self, rows: Array, relations: Array | None = None) -> Float[Array, "rows"]:
        """What a link adds to the loss for its query, or without `relations` for its answer."""
        return jnp.zeros(len(rows))


class TypedRanker(Ranker):
    """Users' and items' rows from RGCN, HGT or Simple-HGN."""

    def __init__(self, network: Any, types: tuple[str, str]) -> None:
        self.network, self.types = network, types

    def __call__(self, graph: ShardedHeteroGraph) -> list[Array]:
        return self.network._outputs(graph, self.types)
