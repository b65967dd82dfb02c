"""One slot's part of a round: its cluster's clients train a copy of the model in turn."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from jgraph.sharding.clients import all_finite

Arrays = dict[str, Array]
_FIRST_SCALE, _MOST_SCALE, _GROWTH_UPDATES = 2.0**15, 2.0**24, 2000


class Kept(NamedTuple):
    """What a slot carries from round to round."""

    optimizer: PyTree
    loss_scale: Array
    finite_updates: Array
    """Since the scale last changed."""


class Steps(NamedTuple):
    """A row for each step of a slot."""

    batch: PyTree
    mask: Array
    client: Array
    number: Array
    """Among its client's steps in this round."""
    progress: Array
    """The share of the slot's steps that is done."""
    updates: Array
    """Whether the batches so far are applied after it."""


class Copy(NamedTuple):
    params: Arrays
    statistics: Arrays
    kept: Kept
    pending: tuple[Arrays, Array] | None
    """The sum of the gradients that wait for an update, and their samples."""
    loss: Array
    """Summed over the samples."""
    samples: Array


@dataclass(frozen=True)
class LocalTraining:
    """`loss(params, statistics, batch, mask, key, shared)` also gives the new statistics."""

    loss: Callable[..., tuple[Array, Arrays]]
    optimizer: optax.GradientTransformation
    rate: Callable[[Array], Any] | None
    accumulates: bool
    scales_loss: bool

    def start(self, params: Arrays) -> Kept:
        scale = jnp.float32(_FIRST_SCALE if self.scales_loss else 1)
        return Kept(self.optimizer.init(params), scale, jnp.int32(0))

    def train(
        self,
        model: tuple[Arrays, Arrays],
        kept: Kept,
        steps: Steps,
        round: Array,
        key: Array,
        shared: PyTree,
    ) -> Copy:
        def take(copy: Copy, step: Steps) -> Copy:
            own = jax.random.fold_in(jax.random.fold_in(key, step.client), step.number)
            copy, gradients = self._differentiate(copy, step, own, shared)
            update = partial(self._update, time=round + step.progress)
            if copy.pending is None:
                return update(copy, gradients)
            samples = step.mask.sum(dtype=jnp.float32)
            total = jax.tree.map(lambda a, b: a + samples * b, copy.pending[0], gradients)
            pending = total, copy.pending[1] + samples
            mean = jax.tree.map(lambda leaf: leaf / pending[1], total)
            applied = update(copy._replace(pending=jax.tree.map(jnp.zeros_like, pending)), mean)
            return either(step.updates, applied, copy._replace(pending=pending))

        def take_or_skip(copy: Copy, step: Steps) -> tuple[Copy, None]:
            return jax.lax.cond(step.mask.any(), take, lambda copy, _: copy, copy, step), None

        zero = jnp.float32(0)
        pending = (jax.tree.map(jnp.zeros_like, model[0]), zero) if self.accumulates else None
        start = Copy(*model, kept, pending, zero, zero)
        return jax.lax.scan(take_or_skip, start, steps)[0]

    def _differentiate(
        self, copy: Copy, step: Steps, key: Array, shared: PyTree
    ) -> tuple[Copy, Arrays]:
        def scaled(params: Arrays) -> tuple[Array, tuple[Array, Arrays]]:
            loss, statistics = self.loss(
                params, copy.statistics, step.batch, step.mask, key, shared
            )
            return loss * copy.kept.loss_scale if self.scales_loss else loss, (loss, statistics)

        gradients, (loss, statistics) = jax.grad(scaled, has_aux=True)(copy.params)
        samples = step.mask.sum(dtype=jnp.float32)
        after = copy._replace(
            statistics=statistics, loss=copy.loss + samples * loss, samples=copy.samples + samples
        )
        if self.scales_loss:
            gradients = jax.tree.map(lambda leaf: leaf / copy.kept.loss_scale, gradients)
        return after, gradients

    def _update(self, copy: Copy, gradients: Arrays, time: Array) -> Copy:
        kept = copy.kept
        updates, moments = self.optimizer.update(gradients, kept.optimizer, copy.params)
        if self.rate is not None:
            updates = jax.tree.map(partial(jnp.multiply, self.rate(time)), updates)
        params = optax.apply_updates(copy.params, updates)
        moved = copy._replace(params=params, kept=kept._replace(optimizer=moments))
        if not self.scales_loss:
            return moved
        finite = all_finite(gradients)
        count = jnp.where(finite, kept.finite_updates + 1, 0)
        factor = jnp.where(finite, jnp.where(count == _GROWTH_UPDATES, 2, 1), 0.5)
        scale = jnp.clip(kept.loss_scale * factor, 1, _MOST_SCALE)
        copy = either(finite, moved, copy)
        return copy._replace(kept=Kept(copy.kept.optimizer, scale, count % _GROWTH_UPDATES))


def either(condition: Array, first: Any, second: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), first, second)
