"""What APPNP and DAGNN share: dense layers first, then many hops without parameters."""

from collections.abc import Iterator
from itertools import chain, repeat

from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jgraph.errors import check_positive
from jgraph.graph import Graph
from jgraph.layers import Dropout
from jgraph.layers.gcn import Scales, gcn_scales
from jgraph.layers.precomputed import Overlapped
from jgraph.sharding.layouts.halo_cache import overlapped


class Diffusion(nnx.Module):
    def __init__(
        self,
        in_width: int,
        hidden: int,
        out_width: int,
        *,
        hops: int = 12,
        dropout: float = 0.0,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        check_positive(hops=hops, in_width=in_width, hidden=hidden, out_width=out_width)
        self.first = nnx.Linear(in_width, hidden, dtype=dtype, rngs=rngs)
        self.second = nnx.Linear(hidden, out_width, dtype=dtype, rngs=rngs)
        self.dropout = Dropout(dropout, rngs=rngs)
        self.hops = hops

    def precompute(self, graph: Graph, weights: Float[Array, "edges"] | None = None) -> Graph:
        """A graph for this model whose first hop needs no halo exchange. No result changes."""
        with_scales = graph.replace(nodes=(graph.nodes, gcn_scales(graph, weights)))
        return graph.replace(nodes=Overlapped(overlapped(with_scales)))

    def _start(
        self, graph: Graph, x: Array | None, weights: Array | None
    ) -> tuple[Graph, Array, Iterator[tuple[Graph, Scales]]]:
        """The features with the graph that they are rows of, and each hop's graph and scales."""
        features = graph.nodes if x is None else x
        first = later = graph, gcn_scales(graph, weights)
        if isinstance(features, Overlapped):
            wider = features.graph
            features, first = wider.nodes[0], (wider, wider.nodes[1])
        return first[0], features, chain([first], repeat(later, self.hops - 1))
