"""GraphAlign's mixture of feature experts."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jgraph.errors import InputError

GateSoftmax = Literal["chosen", "all"]


class Mixture(NamedTuple):
    experts: int
    top_k: int = 1
    softmax: GateSoftmax = "chosen"
    """Over the chosen logits alone, a top-1 gate is always 1 and never learns."""


class Experts(nnx.Module):
    """In place of a dense layer: Σ g_e (W_e x + b_e) over each row's `top_k` largest gates."""

    def __init__(
        self,
        in_width: int,
        out_width: int,
        mixture: Mixture,
        dtype: DTypeLike | None,
        rngs: nnx.Rngs,
    ) -> None:
        if not 1 <= mixture.top_k <= mixture.experts:
            raise InputError(f"`top_k` {mixture.top_k} is not among {mixture.experts} experts")

        def each_by_glorot(key: Array, _: Any, dtype: Any = jnp.float32) -> Array:
            start = nnx.initializers.glorot_uniform(in_axis=0, out_axis=2, batch_axis=(1,))
            return jax.lax.collapse(start(key, (in_width, mixture.experts, out_width), dtype), 1)

        self.maps = nnx.Linear(
            in_width,
            mixture.experts * out_width,
            kernel_init=each_by_glorot,
            dtype=dtype,
            rngs=rngs,
        )
        self.gate = nnx.Linear(in_width, mixture.experts, rngs=rngs)
        self.in_features, self.out_features = in_width, out_width
        self.count, self.top_k, self.softmax = mixture

    def chosen(self, x: Float[Array, "rows in_width"]) -> Bool[Array, "rows experts"]:
        """Of equal logits, the first. Unlike `top_k`, comparing is sharded with no exchange."""
        logits, earlier = self.gate(x), jnp.tri(self.count, k=-1, dtype=bool)
        own, others = logits[:, :, None], logits[:, None, :]
        return jnp.where(earlier, others >= own, others > own).sum(2) < self.top_k

    def __call__(self, x: Float[Array, "rows in_width"]) -> Float[Array, "rows out_width"]:
        chosen, outputs = self.chosen(x), self.maps(x)
        gates = jax.nn.softmax(self.gate(x), where=chosen if self.softmax == "chosen" else None)
        gates = (gates * chosen).astype(outputs.dtype)
        first, *others = (
            gates[:, index, None] * one
            for index, one in enumerate(jnp.split(outputs, self.count, 1))
        )
        return sum(others, first)
