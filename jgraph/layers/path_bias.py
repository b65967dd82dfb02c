"""Graphormer's bias on the scores: shortest-path distances, and the edges along the paths."""

from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jgraph.data.transforms.paths import MAX_NODES, WITH_TOKEN
from jgraph.data.transforms.tokens import FROM_TOKEN, ORDINARY, Links, Tokens
from jgraph.errors import InputError
from jgraph.graph import Graph
from jgraph.layers.features import EMBEDDING_INIT, FeatureEncoder, InWidth

BiasKind = Literal["none", "distance", "edge", "multi_hop"]
HOPS = {"none": 0, "distance": 0, "edge": 1, "multi_hop": 20}
"""How many of a path's edges each kind reads."""


class PathBias(nnx.Module):
    def __init__(
        self,
        kind: BiasKind,
        heads: int,
        edge_width: InWidth | None,
        max_distance: int,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        if max_distance < 2:
            raise InputError(f"max_distance {max_distance} would mask even a node's neighbours")
        if HOPS[kind] and edge_width is None:
            raise InputError(f"the path bias {kind} needs edge features; take distance")
        self.hops, self.max_distance = HOPS[kind], min(max_distance, MAX_NODES)
        # Row 0 is for pairs with the global token, row 1 for unreachable ones, row 2 + δ for δ.
        shape = self.max_distance - WITH_TOKEN, heads
        self.by_distance = nnx.Param(EMBEDDING_INIT(rngs.params(), shape, jnp.float32))
        self.by_edge = FeatureEncoder(edge_width or 0, heads, rngs=rngs) if self.hops else None
        shape3 = self.hops, heads, heads
        self.by_hop = (
            nnx.Param(EMBEDDING_INIT(rngs.params(), shape3, jnp.float32)) if self.hops > 1 else None
        )

    def on_edges(self, graph: Graph) -> Float[Array, "edges heads"]:
        """Relative to each receiver's self-loop, which `attend` gives no bias."""
        links: Links = graph.edges
        token, own, neighbour = (self.by_distance[d - WITH_TOKEN] for d in (WITH_TOKEN, 0, 1))
        direct = neighbour + (self._edge_terms(links.features, 1)[0] if self.hops else 0)
        kind = links.kind[:, None]
        return jnp.where(kind == ORDINARY, direct - own, (kind == FROM_TOKEN) * (token - own))

    def on_pairs(self, graph: Graph) -> Float[Array, "nodes heads longest"]:
        tokens: Tokens = graph.nodes
        if tokens.distances is None:
            raise InputError(
                "a path bias under full attention needs prepare from a model with attention='full'"
            )
        distances, paths = tokens.distances, tokens.paths
        if (sharding := graph.tiling.edge_sharding) is not None:
            # On Sequence each device then builds all rows for its own heads, and none is sent.
            distances, paths = jax.lax.with_sharding_constraint((distances, paths), sharding)
        bias = self.by_distance[...].at[distances - WITH_TOKEN].get(mode="clip")
        if self.hops:
            terms = self._edge_terms(graph.get_edges(graph.edges.features), self.hops)
            total = sum(
                term.at[edges].get(mode="fill", fill_value=0, wrap_negative_indices=False)
                for term, edges in zip(terms, jnp.moveaxis(paths, 2, 0), strict=True)
            )
            if self.by_hop is None:
                bias += jnp.where(distances[..., None] == 1, total, 0)
            else:
                bias += total / jnp.clip(distances, 1, self.hops)[..., None]
        return jnp.where(distances[..., None] < self.max_distance, bias, -jnp.inf).swapaxes(1, 2)

    def _edge_terms(self, features: Array, hops: int) -> Float[Array, "hops edges heads"]:
        assert self.by_edge is not None
        embedded = self.by_edge(features) / len(self.by_edge.categories or [1])
        return embedded[None] if self.by_hop is None else embedded @ self.by_hop[:hops]
