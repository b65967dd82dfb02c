"""Changes to a graph or data set before training."""

from jgraph.data.transforms.edges import (
    induced,
    undirected,
    undirected_weights,
    with_both_directions,
    with_edges,
    with_kept_edges,
    with_self_loops,
)
from jgraph.data.transforms.features import (
    moments,
    rescaled,
    scaled,
    standardised,
    with_compact_features,
    with_degree_features,
    with_dense_features,
    with_features,
    with_unit_rows,
)
from jgraph.data.transforms.splits import held_out, stratified_fold, stratified_split

__all__ = [
    "held_out",
    "induced",
    "moments",
    "rescaled",
    "scaled",
    "standardised",
    "stratified_fold",
    "stratified_split",
    "undirected",
    "undirected_weights",
    "with_both_directions",
    "with_compact_features",
    "with_degree_features",
    "with_dense_features",
    "with_edges",
    "with_features",
    "with_kept_edges",
    "with_self_loops",
    "with_unit_rows",
]
