"""The first layer of a model for typed graphs."""

from typing import Any

from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array

from jgraph.data.hetero import Metadata
from jgraph.errors import InputError
from jgraph.layers import Linear, NodeEmbedding
from jgraph.layers.rgcn import check_relations
from jgraph.sharding.hetero import ShardedHeteroGraph


class HeteroInputs(nnx.Module):
    """Rows of one width for all types: a dense layer on a type's features, or else an embedding."""

    def __init__(
        self, metadata: Metadata, width: int, *, dtype: DTypeLike | None, rngs: nnx.Rngs
    ) -> None:
        self.encoders: nnx.List[Any] = nnx.List(
            Linear(one.width, width, dtype=dtype, rngs=rngs)
            if one.width
            else NodeEmbedding(one.name, one.nodes, width, rngs=rngs)
            for one in metadata.node_types
        )
        self.metadata, self.dtype = metadata, dtype

    def __call__(self, graph: ShardedHeteroGraph) -> dict[str, Array]:
        check_inputs(graph, self.metadata)
        rows = {}
        for one, encoder in zip(self.metadata.node_types, self.encoders, strict=True):
            nodes = graph[one.name]
            rows[one.name] = encoder(nodes, nodes.nodes) if one.width else encoder(graph)
        return {name: own.astype(self.dtype or own.dtype) for name, own in rows.items()}


def target_of(metadata: Metadata) -> str:
    if not isinstance(metadata, Metadata) or metadata.target is None:
        raise InputError(
            "a typed model takes `dataset.metadata`, or `graph.metadata(target)` with the type "
            f"that gets outputs, not {metadata!r:.60}"
        )
    if not metadata.relations:
        raise InputError("a typed model needs a graph with at least one relation")
    return metadata.target


def check_inputs(graph: ShardedHeteroGraph, metadata: Metadata) -> None:
    check_relations(graph, metadata)
    for one in metadata.node_types:
        shape = getattr(graph[one.name].nodes, "shape", (0, 0))
        if one.width and shape[1:] != (one.width,):
            raise InputError(
                f"the model takes {one.width:,} features for the type {one.name}, not {shape[-1]:,}"
            )
