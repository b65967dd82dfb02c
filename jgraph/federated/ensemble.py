"""SplitNet: narrow networks that are trained together and predict together."""

import math
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jgraph.layers.stacked import Stacked
from jgraph.sharding.clients import all_members, own_members

CoTraining = Literal["js", "kl", "none"]
Vote = Literal["mean", "max"]
Logits = Float[Array, "members rows classes"]


def member_logits(members: Stacked, call: Callable[[Any, Array], Array]) -> Logits:
    """`call(member, its number)` for all the members, on whichever devices they are."""
    return all_members(members.each(call, own_members(len(members))).astype(jnp.float32))


def disagreement(logits: Logits, kind: CoTraining) -> Float[Array, "rows"]:
    logs, members = jax.nn.log_softmax(logits), len(logits)
    if kind == "js":
        mean = jax.nn.logsumexp(logs, 0) - math.log(members)
        return (jnp.exp(logs) * (logs - mean)).sum(2).mean(0)
    teachers = jax.lax.stop_gradient(logs)[:, None]
    pairs = jnp.exp(teachers) * (teachers - logs)
    return jnp.sum(pairs, (0, 1, 3), where=~jnp.eye(members, dtype=bool)[..., None, None]) / (
        members - 1
    )


def co_training_weight(round: int, weight: float, warmup: int) -> float:
    return weight * max(round / warmup, 0.01) if round < warmup else weight


def vote(logits: Logits, how: Vote, softmax_first: bool) -> Float[Array, "rows classes"]:
    """The ensemble's logits."""
    if not softmax_first:
        return logits.mean(0) if how == "mean" else logits.max(0)
    logs = jax.nn.log_softmax(logits)
    return jax.nn.logsumexp(logs, 0) - math.log(len(logs)) if how == "mean" else logs.max(0)
