"""The choice between A(xW) and (Ax)W."""

from collections.abc import Callable
from typing import Any, Literal

from flax import nnx
from jaxtyping import Array

from jgraph.graph import is_block
from jgraph.layers.dense import as_dense
from jgraph.layers.precomputed import Aggregated
from jgraph.ops.masked_rows import MaskedRows
from jgraph.sparse_rows import SparseRows

Order = Literal["auto", "aggregate_first", "transform_first"]

_DENSEST_FIRST = 0.35
"""Up to this share of kept values, a masked product saves more than a second aggregation costs."""


def transforms_first(order: Order, linear: nnx.Linear, x: Any, graph: Any = None) -> bool:
    """`auto` propagates, and so sends, the narrower rows.

    Sparse rows are transformed first. So are masked ones if both are as wide, except under a lossy
    exchange, whose results depend on the order. A sample's block has far fewer rows to transform
    once it has aggregated.
    """
    if order != "auto":
        return order == "transform_first"
    if is_block(graph):
        return isinstance(x, SparseRows)
    if (
        graph is not None
        and isinstance(x, MaskedRows)
        and linear.out_features == linear.in_features
    ):
        return x.density <= _DENSEST_FIRST and graph.tiling.exact() is graph.tiling
    return linear.out_features < linear.in_features or isinstance(x, SparseRows)


def as_input_of(linear: nnx.Linear, x: Any) -> Array:
    """An array, in the type that the layer computes in."""
    return as_dense(x if linear.dtype is None else x.astype(linear.dtype))


def in_order(
    order: Order,
    propagate: Callable[[Array], Array],
    linear: nnx.Linear,
    x: Array | Aggregated,
    apply: Callable[[Array], Array] | None = None,
) -> Array:
    """Apply both, `linear` having no bias. `apply` stands for calling `linear`."""
    apply = apply or linear
    if isinstance(x, Aggregated):
        return apply(x.rows)
    if transforms_first(order, linear, x):
        return propagate(apply(x))
    return apply(propagate(as_input_of(linear, x)))
