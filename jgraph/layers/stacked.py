"""Modules of one structure as one, so that their code is compiled once."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

_CHANGING = nnx.Not(nnx.Param)


class Stacked(nnx.Module):
    """Each of its arrays has a row for each of the `modules`."""

    def __init__(self, modules: Sequence[nnx.Module]) -> None:
        rows = _stack(*map(nnx.state, modules))
        self.rows = nnx.merge(nnx.graphdef(modules[0]), rows)

    def __len__(self) -> int:
        return len(jax.tree.leaves(nnx.state(self.rows))[0])

    def first(self) -> Any:
        """A copy of the first module."""
        return nnx.merge(nnx.graphdef(self.rows), jax.tree.map(itemgetter(0), nnx.state(self.rows)))

    def each(self, call: Callable[[Any, Array], Array], inputs: Array) -> Array:
        """`call(module, its row of inputs)`, side by side."""
        step, rows = self._pure(call), (inputs, nnx.state(self.rows))
        if len(self) > 1:
            outputs, changed = jax.vmap(step)(*rows)
        else:  # XLA's batched products and scatters are slower, even in a batch of one.
            alone = step(*jax.tree.map(itemgetter(0), rows))
            outputs, changed = jax.tree.map(itemgetter(None), alone)
        nnx.update(self.rows, changed)
        return outputs

    def in_turn(self, call: Callable[[Any, Array], Array], x: Array) -> Array:
        """`x = call(module, x)`, from the first to the last."""
        x, changed = jax.lax.scan(self._pure(call), x, nnx.state(self.rows))
        nnx.update(self.rows, changed)
        return x

    def _pure(self, call: Callable[[Any, Array], Array]) -> Callable[[Array, Any], Any]:
        structure = nnx.graphdef(self.rows)

        def step(x: Array, state: Any) -> tuple[Array, Any]:
            module = nnx.merge(structure, state, copy=True)
            return call(module, x), nnx.state(module, _CHANGING)

        return step


@jax.jit
def _stack(*states: Any) -> Any:
    return jax.tree.map(lambda *each: jnp.stack(each), *states)
