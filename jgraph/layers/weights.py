"""Edge weights under a root or a logarithm, where a negative one would give NaN."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jgraph.errors import InputError
from jgraph.rows import is_traced


def check_not_negative(values: Array, reason: str) -> None:
    """Traced values pass, since reading them would slow a compiled step down."""
    if is_traced(values):
        return
    with jax.ensure_compile_time_eval():
        if jnp.any(values < 0):
            raise InputError(
                f"there are negative edge weights, and {reason}. Make them positive, or take "
                "GraphSAGE, GIN or jgraph.aggregate, which allow any sign"
            )


def log_weights(weights: Float[Array, "edges"]) -> Float[Array, "edges"]:
    """What a score gains if an edge of weight w counts as w edges. The caller masks the zeros."""
    check_not_negative(weights, "attention takes their logarithms")
    return jnp.log(jnp.where(weights == 0, 1, weights))
