"""What the self-supervised objectives share."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jgraph.models.augmentation import Augmenter, Changes, Sample
from jgraph.models.encoder import Design, Encoder, unit_rows


class Report(nnx.Variable):
    """The terms of the last step, one a row."""


class Slow(nnx.Variable):
    """A teacher's parameter, which follows its student's and has no gradient."""


class SelfSupervised(nnx.Module):
    term_names: tuple[str, ...] = ("loss",)

    def __init__(
        self, in_width: int, design: Design, changes: tuple[Changes, ...], rngs: nnx.Rngs
    ) -> None:
        self.encoder, self.augmenter = Encoder(in_width, design, rngs), Augmenter(changes, rngs)
        self.sets = len(changes)
        self.report = Report(jnp.zeros((len(self.term_names), 1 + self.sets)))
        self.steps = nnx.Variable(jnp.zeros((), jnp.int32))

    def terms(self, sample: Sample) -> list[Float[Array, "1+sets"]]:
        """The parts that the loss is the sum of, as `Rows.means` gives them."""
        raise NotImplementedError

    def loss(self, sample: Sample) -> Float[Array, ""]:
        terms = jnp.stack(self.terms(sample))
        self.report[...] = jax.lax.stop_gradient(terms)
        return terms[:, 0].sum()

    def after_step(self) -> None:
        """Called once the optimiser has moved the parameters."""
        self.steps[...] += 1


def as_teacher(twin: Any, student: nnx.Module) -> Any:
    """`twin`, built like `student`, with a copy of its parameters and its own dropout."""
    for (_, own), (_, other) in zip(nnx.iter_modules(twin), nnx.iter_modules(student), strict=True):
        for name, value in vars(other).items():
            if isinstance(value, nnx.Param):
                setattr(own, name, Slow(value[...]))
    return twin


def follow(teacher: nnx.Module, student: nnx.Module, momentum: Array) -> None:
    pairs = (
        nnx.to_flat_state(nnx.state(teacher, Slow)),
        nnx.to_flat_state(nnx.state(student, nnx.Param)),
    )
    for (_, slow), (_, fast) in zip(*pairs, strict=True):
        slow[...] = momentum * slow[...] + (1 - momentum) * fast[...]


def cosine_error(x: Array, y: Array, power: float = 1) -> Float[Array, "rows"]:
    return jnp.maximum(1 - (unit_rows(x) * unit_rows(y)).sum(1), 0) ** power
