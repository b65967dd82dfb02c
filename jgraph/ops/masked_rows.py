"""Rows whose dropout has been drawn, and is left for the next dense layer to apply."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, UInt16

from jgraph.kernels import masks
from jgraph.sharding.mesh import on_each_block


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class MaskedRows:
    """`values / (1 - rate)` where a bit is set, and zeros elsewhere."""

    values: Float[Array, "rows width"]
    bits: UInt16[Array, "rows words"]
    rate: float = field(metadata={"static": True})
    relu: bool = field(metadata={"static": True})
    """Whether the bits also leave out what is not positive."""
    sharding: NamedSharding | None = field(metadata={"static": True})

    ndim = 2

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def gain(self) -> float:
        return 1 / (1 - self.rate)

    @property
    def density(self) -> float:
        """The share of values that is expected to be kept."""
        return (1 - self.rate) / (2 if self.relu else 1)

    def astype(self, dtype: DTypeLike) -> Self:
        return replace(self, values=self.values.astype(dtype))

    def only(self, rows: Bool[Array, "rows"]) -> Self:
        """With all of the other rows dropped."""
        return replace(self, bits=jnp.where(rows[:, None], self.bits, 0))

    @jax.jit
    def todense(self) -> Float[Array, "rows width"]:
        # What a ReLU reads is a temporary, whose place the result can take.
        apply = partial(masks.masked, self.gain, self.relu)
        return on_each_block(self.sharding, apply, self.bits, self.values)

    def __jax_array__(self) -> Float[Array, "rows width"]:
        return self.todense()

    def __len__(self) -> int:
        return len(self.values)
