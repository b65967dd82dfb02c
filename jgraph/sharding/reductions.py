"""The ways to join partial results for the same receivers."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from jgraph.graph import by_row


class Add:
    """Partials are sums."""

    def pair(self, first: PyTree, second: PyTree) -> PyTree:
        return jax.tree.map(jnp.add, first, second)

    def across(self, partials: PyTree, axis: str) -> PyTree:
        return jax.lax.psum(partials, axis)


@dataclass(frozen=True)
class Rescale:
    """Partials are (peak, sums): a maximum without gradient, and sums taken relative to it."""

    factor: Callable[[Array, Array], Array]
    """What a partial's sums are multiplied by, given its own peak and the joint one."""

    def pair(self, first: PyTree, second: PyTree) -> PyTree:
        peak = jax.lax.stop_gradient(jnp.maximum(first[0], second[0]))
        return peak, Add().pair(self._relative_to(peak, first), self._relative_to(peak, second))

    def across(self, partials: PyTree, axis: str) -> PyTree:
        peak = jax.lax.pmax(jax.lax.stop_gradient(partials[0]), axis)
        return peak, jax.lax.psum(self._relative_to(peak, partials), axis)

    def _relative_to(self, peak: Array, partials: PyTree) -> PyTree:
        factor = self.factor(jax.lax.stop_gradient(partials[0]), peak)
        return jax.tree.map(lambda sums: sums * by_row(factor, sums), partials[1])


class Softmax:
    """Partials are (peak, (mean, total)), whose weights are exp(score − peak).

    They are merged as sums, and stay normalised in between, so a lone tile needs no more work.
    """

    _sums = Rescale(lambda own, joint: jnp.exp(own - joint))

    def pair(self, first: PyTree, second: PyTree) -> PyTree:
        return self._as_mean(self._sums.pair(self._as_sum(first), self._as_sum(second)))

    def across(self, partials: PyTree, axis: str) -> PyTree:
        return self._as_mean(self._sums.across(self._as_sum(partials), axis))

    def _as_sum(self, partials: PyTree) -> PyTree:
        peak, (mean, total) = partials
        return peak, (mean * total[..., None], total)

    def _as_mean(self, partials: PyTree) -> PyTree:
        peak, (weighted, total) = partials
        return peak, (weighted / jnp.where(total == 0, 1, total)[..., None], total)
