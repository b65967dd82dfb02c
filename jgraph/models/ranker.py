"""What a model offers that ranks all candidates for a query."""

from typing import Any

from flax import nnx
from jaxtyping import Array, Float, Int

from jgraph.layers import NodeEmbedding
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


class TypedRanker(Ranker):
    """Users' and items' rows from RGCN, HGT or Simple-HGN."""

    def __init__(self, network: Any, types: tuple[str, str]) -> None:
        self.network, self.types = network, types

    def __call__(self, graph: ShardedHeteroGraph) -> list[Array]:
        """They are scaled so that the first scores are near 0."""
        outputs = self.network._outputs(graph, self.types)
        return [0.3 * rows / rows.shape[1] ** 0.5 for rows in outputs]


def small_table(
    node_type: str, nodes: int, width: int, length: float, rngs: nnx.Rngs
) -> NodeEmbedding:
    """Its rows start with about this `length`."""
    embedding = NodeEmbedding(node_type, nodes, width, rngs=rngs)
    embedding.table.set_value(embedding.table.get_value() * length)
    return embedding
