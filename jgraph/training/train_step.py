"""The compiled step that moves a model's parameters."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import NamedSharding, PartitionSpec, Sharding
from jaxtyping import Array

from jgraph.distributed.arrays import to_devices
from jgraph.errors import InputError
from jgraph.kernels.targets import compiler_options
from jgraph.loaders import Batch
from jgraph.loaders.base import Steps
from jgraph.sharding.hetero import tilings
from jgraph.training.compiled import Compilations
from jgraph.training.train_state import State, TrainState


class Step(NamedTuple):
    values: dict[str, float]
    """The `loss`, and the other values that the loss function gave."""
    rows: float
    """How many rows it trained on."""
    seconds: float
    """Without compilation."""
    bytes_sent: int


class TrainStep:
    """Minimises `loss(model, batch)`, with the state copied to all devices of `sharding`.

    Variables with a row for each node are sharded instead. A model's `after_step()`, if it has one,
    ends each step and may change its variables.
    """

    def __init__(
        self,
        train_state: TrainState,
        optimizer: optax.GradientTransformation,
        loss: Callable[[Any, Batch], Any],
        sharding: NamedSharding | None,
    ) -> None:
        self.train_state, self._loss = train_state, loss
        self._optimizer = optax.with_extra_args_support(optimizer)
        everywhere: Sharding = jax.device_put(0).sharding
        if sharding is not None:
            everywhere = NamedSharding(sharding.mesh, PartitionSpec())
        params, by_node = train_state.state.params, train_state.by_node
        state = train_state.state._replace(optimizer=jax.eval_shape(optimizer.init, params))
        placed = by_node.shardings(state, everywhere)
        state = jax.tree.map(to_devices, train_state.state, placed._replace(optimizer=()))
        moments = jax.jit(optimizer.init, out_shardings=placed.optimizer)(state.params)
        train_state.state = state._replace(optimizer=moments)
        results = placed, everywhere, everywhere
        self.jitted = jax.jit(self.update, out_shardings=results)
        self._steps = Compilations(self.jitted)
        self._runs = Compilations(jax.jit(self._update_in_turn, out_shardings=results))

    def compiled(self, batch: Batch) -> tuple[jax.stages.Compiled, int]:
        """The step for batches of this shape, and the bytes that its graph operations send."""
        options = compiler_options(
            any(getattr(own, "pipelined", 0) for own in tilings(batch.graph))
        )
        return self._steps.get((self.train_state.state,), (batch,), options)

    def peak_bytes(self) -> int:
        """XLA's figure for one device's arguments, results and temporaries, in the largest step."""
        return max(self._steps.peak_bytes(), self._runs.peak_bytes())

    def __call__(self, batch: Batch) -> Step:
        step, sent = self.compiled(batch)
        start = time.perf_counter()
        # JAX 0.10 deadlocks on CPU if steps with collectives are queued without waiting.
        state, values, rows = jax.block_until_ready(step(self.train_state.state, batch))
        self.train_state.state = state
        floats = {name: float(value) for name, value in values.items()}
        return Step(floats, float(rows), time.perf_counter() - start, sent)

    def run(self, steps: Steps) -> list[Step]:
        """All of them in one compiled call."""
        inputs = steps.make, steps.keys, np.int32(steps.length)
        compiled, sent = self._runs.get((self.train_state.state,), inputs)
        start = time.perf_counter()
        self.train_state.state, *figures = compiled(self.train_state.state, *inputs)
        values, rows = jax.device_get(figures)
        seconds = (time.perf_counter() - start) / steps.length
        return [
            Step({name: float(values[name][i]) for name in values}, float(rows[i]), seconds, sent)
            for i in range(steps.length)
        ]

    def _update_in_turn(
        self, state: State, make: Callable[[Array], Batch], keys: Array, count: Array
    ) -> tuple[State, dict[str, Array], Array]:
        update = jax.jit(lambda state, key: self.update(state, make(key)))  # It is traced once.
        _, *figures = jax.eval_shape(update, state, keys[0])

        def step(index: Array, carried: Any) -> Any:
            state, *own = update(carried[0], keys[index])
            return state, *jax.tree.map(
                lambda all, one: all.at[index].set(one), [*carried[1:]], own
            )

        empty = jax.tree.map(lambda one: jnp.zeros(len(keys), one.dtype), figures)
        return jax.lax.fori_loop(0, count, step, (state, *empty))

    def update(self, state: State, batch: Batch) -> tuple[State, dict[str, Array], Array]:
        def loss(params: dict[str, Array]) -> tuple[Array, Any]:
            model = self.train_state.model(params, state.buffers)
            values = loss_values(self._loss(model, batch))
            return values["loss"], (values, self.train_state.arrays_of(model)[1])

        gradients, (values, buffers) = jax.grad(loss, has_aux=True)(state.params)
        updates, moments = self._optimizer.update(
            gradients,
            state.optimizer,
            state.params,
            # Line searches and plateau schedules need these, and the other optimisers ignore them.
            value=values["loss"],
            grad=gradients,
            value_fn=lambda params: loss(params)[0],
        )
        params: Any = optax.apply_updates(state.params, updates)
        if hasattr(moved := self.train_state.model(params, buffers), "after_step"):
            moved.after_step()
            params, buffers = self.train_state.arrays_of(moved)
        return State(params, buffers, moments), values, rows_in(batch.mask)


def rows_in(mask: Array | None) -> Array:
    """A batch's weight in its epoch's means."""
    return jnp.float32(1) if mask is None else jnp.sum(mask, dtype=jnp.float32)


def loss_values(returned: Any) -> dict[str, Array]:
    """What a loss function returned, by name."""
    has_others = isinstance(returned, tuple) and len(returned) == 2
    loss, others = returned if has_others and isinstance(returned[1], dict) else (returned, {})
    for name, value in [*others.items(), ("the loss", loss)]:
        if not isinstance(value, jax.Array | float | int) or jnp.ndim(value):
            found = (
                f"shape {list(value.shape)}" if hasattr(value, "shape") else type(value).__name__
            )
            raise InputError(
                f"`loss` must return a scalar, or (scalar, {{name: scalar}}), but gave {found} for "
                f"{name}. Take the mean over the rows that batch.mask selects"
            )
    if not jnp.issubdtype(jnp.result_type(loss), jnp.floating):
        raise InputError(f"`loss` must return a float, not {jnp.result_type(loss)}")
    if taken := {"epoch", "loss", "seconds", "bytes", "waiting"} & set(others):
        raise InputError(f"`loss` names a value {min(taken)!r}, as the history does; rename it")
    return {**others, "loss": loss}
