"""A model and its optimiser, as plain arrays and a compiled step."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import optax
from flax import nnx
from jax.sharding import NamedSharding, PartitionSpec, Sharding
from jaxtyping import Array, PyTree

from jgraph.distributed.arrays import to_devices
from jgraph.training.compiled import Compilations
from jgraph.training.holder import Holder, State


class Step(NamedTuple):
    loss: float
    seconds: float
    """Without compilation."""
    bytes_sent: int


class Learner(Holder):
    """Minimises `loss(model, *batch)`, with the state copied to all devices of `sharding`.

    `after(model)` ends each step, and may change the buffers.
    """

    def __init__(
        self,
        model: nnx.Module,
        optimizer: optax.GradientTransformation,
        loss: Callable[..., Array],
        sharding: NamedSharding | None,
        after: Callable[[Any], None] | None = None,
    ) -> None:
        self._optimizer, self._loss, self._after = optimizer, loss, after
        super().__init__(model)
        self._everywhere: Sharding = jax.device_put(0).sharding
        if sharding is not None:
            self._everywhere = NamedSharding(sharding.mesh, PartitionSpec())
        initial = self.state._replace(optimizer=jax.jit(optimizer.init)(self.state.params))
        self.state = to_devices(initial, self._everywhere)
        self.jitted = jax.jit(self._step, out_shardings=self._everywhere)
        self._steps = Compilations(self.jitted)

    def compiled(self, *batch: PyTree) -> tuple[jax.stages.Compiled, int]:
        """The step for batches of this shape, and the bytes that its graph operations send."""
        return self._steps.get((self.state,), batch)

    def peak_bytes(self) -> int:
        """XLA's figure for one device's arguments, results and temporaries, in the largest step."""
        return self._steps.peak_bytes()

    def step(self, *batch: PyTree) -> Step:
        step, sent = self.compiled(*batch)
        start = time.perf_counter()
        # JAX 0.10 deadlocks on CPU if steps with collectives are queued without waiting.
        self.state, loss = jax.block_until_ready(step(self.state, *batch))
        return Step(float(loss), time.perf_counter() - start, sent)

    def _step(self, state: State, *batch: PyTree) -> tuple[State, Array]:
        def loss(params: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
            model = self.model(params, state.buffers)
            return self._loss(model, *batch), self._arrays(model)[1]

        (value, buffers), gradients = jax.value_and_grad(loss, has_aux=True)(state.params)
        updates, optimizer = self._optimizer.update(gradients, state.optimizer, state.params)
        params: Any = optax.apply_updates(state.params, updates)
        if self._after is not None:
            self._after(moved := self.model(params, buffers))
            buffers = self._arrays(moved)[1]
        return State(params, buffers, optimizer), value
