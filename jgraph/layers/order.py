"""The choice between A(xW) and (Ax)W."""

from collections.abc import Callable
from typing import Literal

from flax import nnx
from jaxtyping import Array

from jgraph.layers.precomputed import Aggregated
from jgraph.sparse_rows import SparseRows

Order = Literal["auto", "aggregate_first", "transform_first"]


def in_order(
    order: Order,
    propagate: Callable[[Array], Array],
    linear: nnx.Linear,
    x: Array | Aggregated,
    apply: Callable[[Array], Array] | None = None,
) -> Array:
    """Apply both, `linear` having no bias. `auto` propagates, and so sends, the narrower rows.

    Sparse rows are transformed first. `apply` stands for calling `linear`.
    """
    apply = apply or linear
    if isinstance(x, Aggregated):
        return apply(x.rows)
    narrows = linear.out_features < linear.in_features or isinstance(x, SparseRows)
    if order == "transform_first" or (order == "auto" and narrows):
        return propagate(apply(x))
    return apply(propagate(x if linear.dtype is None else x.astype(linear.dtype)))
