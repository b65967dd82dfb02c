"""What `model.precompute(graph)` leaves in `graph.nodes`, in place of the features."""

from typing import NamedTuple

from jaxtyping import Array, Float

from jgraph.graph import Graph


class Aggregated(NamedTuple):
    """The first layer's aggregation, done once."""

    rows: Float[Array, "nodes width"]


class Overlapped(NamedTuple):
    """The features of each part's halo, fetched once; see `sharding.overlap`."""

    graph: Graph
