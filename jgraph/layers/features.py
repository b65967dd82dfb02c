"""The first layer of a model, for real or integer features."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Shaped

from jgraph.errors import InputError, check_positive

InWidth = int | tuple[int, ...]
"""The number of real features, or the number of categories in each integer column."""

EMBEDDING_INIT = nnx.initializers.normal(0.02)


class FeatureEncoder(nnx.Module):
    """A dense layer for real features. Integers are embedded column by column, and summed.

    An integer past its column's last category counts as that category.
    """

    def __init__(
        self,
        in_width: InWidth,
        out_width: int,
        *,
        kernel_init: nnx.Initializer = EMBEDDING_INIT,
        embedding_init: nnx.Initializer = EMBEDDING_INIT,
        dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        self.categories = tuple(map(int, np.ravel(in_width))) if np.ndim(in_width) else None
        check_positive(in_width=int(np.min(in_width or 0)), out_width=out_width)
        self.dtype = dtype
        if self.categories is None:
            width = int(np.sum(in_width))
            self.linear = nnx.Linear(
                width, out_width, kernel_init=kernel_init, dtype=dtype, rngs=rngs
            )
        else:
            shape = sum(self.categories), out_width
            self.table = nnx.Param(embedding_init(rngs.params(), shape, jnp.float32))

    def __call__(self, x: Shaped[Array, "rows columns"]) -> Float[Array, "rows out_width"]:
        columns = self.linear.in_features if self.categories is None else len(self.categories)
        if (shape := getattr(x, "shape", None)) is None or shape[1:] != (columns,):
            raise InputError(f"expected features of shape [rows, {columns}], but got {shape}")
        if self.categories is None:
            return self.linear(x)
        if not jnp.issubdtype(x.dtype, jnp.integer):
            raise InputError(f"in_width lists categories, but the features are {x.dtype}")
        sizes = np.array(self.categories)
        rows = jnp.clip(x, 0, sizes - 1) + (sizes.cumsum() - sizes)
        total = sum(self.table[...][column] for column in rows.T)
        return jnp.asarray(total, self.dtype)


def input_encoder(
    in_width: InWidth, out_width: int, *, dtype: DTypeLike | None, rngs: nnx.Rngs
) -> FeatureEncoder:
    """Real features keep their scale. Embeddings start small: an unseen category adds little."""
    start = nnx.initializers.lecun_normal()
    return FeatureEncoder(in_width, out_width, kernel_init=start, dtype=dtype, rngs=rngs)
