"""Knowledge graph embeddings, with reciprocal relations and the N3 penalty of Lacroix et al."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from jgraph.data.links import ENTITY
from jgraph.errors import InputError
from jgraph.models.ranker import Ranker, small_table
from jgraph.sharding.hetero import ShardedHeteroGraph

_INITIAL_DEVIATION = 1e-3


class KGEModel(Ranker):
    """A row for each entity, each relation and each relation's reciprocal.

    Args:
        hidden: the real numbers in a row. A complex one has its real parts first.
        regularization: the weight of N3, which sums the cubed moduli in a triple's rows.
        encoder: a typed model that gives the entities' rows, in place of a table.
    """

    is_complex = True

    def __init__(
        self,
        entities: int,
        relations: int,
        hidden: int,
        *,
        regularization: float = 0.0,
        encoder: Any = None,
        rngs: nnx.Rngs,
    ) -> None:
        if self.is_complex and hidden % 2:
            raise InputError(f"`hidden` holds complex numbers, so it must be even, not {hidden}")
        if encoder is None:
            encoder = small_table(ENTITY, entities, hidden, _INITIAL_DEVIATION * hidden**0.5, rngs)
        self.entities, self.regularization = encoder, regularization
        self.relations = nnx.Param(self._initial_relations(rngs.params(), 2 * relations, hidden))

    def __call__(self, graph: ShardedHeteroGraph) -> list[Array]:
        return [self.entities(graph)]

    def penalty(self, rows: Array, relations: Array | None = None) -> Array:
        """What a triple adds to the loss for its query, or without `relations` for its answer."""
        cubes = self._cubes(rows)
        return self.regularization * (cubes if relations is None else cubes + self._of(relations))

    def _initial_relations(self, key: Array, count: int, hidden: int) -> Array:
        return _INITIAL_DEVIATION * jax.random.normal(key, (count, hidden))

    def _of(self, relations: Array) -> Array:
        """Their part in the penalty."""
        return self._cubes(self.relations[...])[relations]

    def _cubes(self, rows: Array) -> Array:
        squares = sum(jnp.split(jnp.square(rows), 2 if self.is_complex else 1, 1))
        return (squares * jnp.sqrt(squares + 1e-30)).sum(1)


class DistMult(KGEModel):
    """DistMult (Yang et al., 2015): the score is Σ h r t."""

    is_complex = False

    def queries(self, anchors: Array, relations: Array) -> Array:
        return anchors * self.relations[...][relations]


class ComplEx(KGEModel):
    """ComplEx (Trouillon et al., 2016): the score is the real part of Σ h r conj(t)."""

    def queries(self, anchors: Array, relations: Array) -> Array:
        return _times(anchors, *jnp.split(self.relations[...][relations], 2, 1))


class RotatE(KGEModel):
    """RotatE (Sun et al., 2019), with the squared distance: the score is -|h r - t|², for |r| = 1.

    That is 2 ⟨h r, t⟩ - |t|² - |h|², and so a dot product of rows that are two columns longer.
    """

    def queries(self, anchors: Array, relations: Array) -> Array:
        angles = self.relations[...][relations]
        turned = _times(anchors, jnp.cos(angles), jnp.sin(angles))
        squares = jnp.square(anchors).sum(1, keepdims=True)
        return jnp.hstack([2 * turned, -jnp.ones_like(squares), -squares])

    def keys(self, candidates: Array) -> Array:
        squares = jnp.square(candidates).sum(1, keepdims=True)
        return jnp.hstack([candidates, squares, jnp.ones_like(squares)])

    def _initial_relations(self, key: Array, count: int, hidden: int) -> Array:
        return jax.random.uniform(key, (count, hidden // 2), minval=-jnp.pi, maxval=jnp.pi)

    def _of(self, relations: Array) -> Array:
        return jnp.zeros(len(relations))


def _times(rows: Array, real: Array, imaginary: Array) -> Array:
    own_real, own_imaginary = jnp.split(rows, 2, 1)
    return jnp.hstack(
        [own_real * real - own_imaginary * imaginary, own_real * imaginary + own_imaginary * real]
    )
