"""What the sparse products take, whichever kernels compute them."""

from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

Role = Literal["edges", "senders", "receivers"]


class Factors(NamedTuple):
    """The three factors of Σ_edges Σ_columns edges[e, head] senders[u, c] receivers[v, c].

    A product takes two of them and returns the sum's derivative by the third. Absent `edges`
    count as ones. Each head has an equal run of the columns.
    """

    edges: Float[Array, "slots heads"] | None = None
    senders: Float[Array, "senders width"] | None = None
    receivers: Float[Array, "receivers width"] | None = None


class Gate(NamedTuple):
    """Keeps only the terms (e, c) for which weights[e] senders[u, c] equals peaks[v, c]."""

    weights: Float[Array, "slots 1"] | None
    senders: Float[Array, "senders width"]
    peaks: Float[Array, "receivers width"]


def sum_type(*arrays: Any) -> jnp.dtype:
    """Sums are float32, unless an input is wider."""
    return jnp.result_type(jnp.float32, *(one.dtype for one in arrays if one is not None))
