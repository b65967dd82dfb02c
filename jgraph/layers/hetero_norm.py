"""Normalisation on a typed graph."""

from collections.abc import Mapping
from typing import Literal, get_args

from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array

from jgraph.data.hetero import Metadata
from jgraph.errors import check_option

TypedNorm = Literal["none", "layer"]


class HeteroNorm(nnx.Module):
    """A LayerNorm for each type of node, or with "none" nothing."""

    def __init__(
        self,
        metadata: Metadata,
        width: int,
        norm: TypedNorm,
        *,
        dtype: DTypeLike | None,
        rngs: nnx.Rngs,
    ) -> None:
        check_option("`norm` of a typed model", norm, get_args(TypedNorm))
        self.names = tuple(one.name for one in metadata.node_types) if norm == "layer" else ()
        self.norms = nnx.List(
            nnx.LayerNorm(width, epsilon=1e-5, dtype=dtype, rngs=rngs) for _ in self.names
        )

    def __call__(self, x: Mapping[str, Array]) -> dict[str, Array]:
        pairs = zip(self.names, self.norms, strict=True)
        return dict(x) | {name: norm(x[name]) for name, norm in pairs}
