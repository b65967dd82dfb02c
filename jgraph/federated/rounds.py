"""A federated round as one compiled function."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array, PyTree

from jgraph.distributed.arrays import to_devices, to_host
from jgraph.errors import InputError, check_option, check_positive
from jgraph.federated.federation import Work
from jgraph.federated.local_training import Arrays, Kept, LocalTraining, Steps, either
from jgraph.layers.stacked import Stacked
from jgraph.sharding.clients import Clients, Loop, all_finite
from jgraph.tile import pad_to
from jgraph.training.compiled import Compilations
from jgraph.training.train_state import TrainState


class Report(NamedTuple):
    loss: float | None
    """The mean over the samples of the copies that counted. NaN if all failed, None if none ran."""
    samples: int
    failed: int
    """The copies that were left out because they were not finite."""
    seconds: float
    """Without compilation."""
    bytes_sent: int
    """From device to device."""


class Rounds(TrainState):
    """Trains copies of a global model, and averages them. `model()` gives the global one.

    Parameters and floating-point variables, such as BatchNorm's statistics, are averaged. The
    model's random streams are seeded anew from the round, the client and its step.

    Args:
        loss: `loss(model, batch, mask, key, *shared)`, a mean over the rows that the mask keeps.
        optimizer: each slot keeps its own state of it from round to round.
        slots: how many copies a round trains.
        mesh: one axis of devices that share the slots; by default one device.
        weighted: weigh the copies by their samples.
        rate: multiplies the updates, as a function of the round plus the share of it that is done.
        accumulate: the batches that make one update, weighted by their samples.
        keep_momentum: if false, the optimiser starts each round afresh.
        scale_loss: for float16. Updates that overflow are skipped, and the scale adapts.
        loop: how a device runs its slots. `auto` is `scan` on a CPU, and else `vmap`.
    """

    def __init__(
        self,
        model: nnx.Module,
        loss: Callable[..., Array],
        optimizer: optax.GradientTransformation,
        slots: int,
        *,
        mesh: Mesh | None = None,
        weighted: bool = False,
        rate: Callable[[Array], Any] | None = None,
        accumulate: int = 1,
        keep_momentum: bool = True,
        scale_loss: bool = False,
        loop: Literal["auto"] | Loop = "auto",
        seed: int = 0,
    ) -> None:
        check_positive(slots=slots, accumulate=accumulate)
        check_option("loop", loop, ["auto", *get_args(Loop)])
        super().__init__(model)
        self.round = 0
        self._clients = clients = Clients.on(mesh)
        if clients.mesh.devices.ndim > 1 + isinstance(model, Stacked):
            raise InputError(f"the slots need a mesh of one axis, not {clients.mesh.devices.shape}")
        is_cpu = clients.mesh.devices.flat[0].platform == "cpu"
        self._loop: Loop = loop if loop != "auto" else "scan" if is_cpu else "vmap"
        self._loss, self._slots, self._accumulate, self._seed = loss, slots, accumulate, seed
        self._weighted, self._keep_momentum = weighted, keep_momentum
        self._local_training = LocalTraining(
            self._local_loss, optimizer, rate, accumulate > 1, scale_loss
        )
        self.state = to_devices(self.state, clients.by_member)
        start = jax.vmap(self._local_training.start, None, axis_size=clients.padded(slots))
        self._shardings = clients.of_slots(jax.eval_shape(start, self.state.params))
        self._kept: Kept = jax.jit(start, out_shardings=self._shardings)(self.state.params)
        jitted = jax.jit(
            self._round,
            out_shardings=(clients.by_member, self._shardings, clients.copied),
            donate_argnums=1,
        )
        self._rounds = Compilations(jitted)

    @property
    def slot_states(self) -> Kept:
        """Each slot's optimiser state and loss scale. To resume, set it, `state` and `round`."""
        return jax.tree.map(lambda rows: rows[: self._slots].copy(), self._kept)

    @slot_states.setter
    def slot_states(self, states: Kept) -> None:
        length = self._clients.padded(self._slots)
        padded = jax.tree.map(lambda rows: pad_to(rows, length), to_host(states))
        self._kept = jax.tree.map(to_devices, padded, self._shardings)

    def run(self, work: Work, *shared: PyTree) -> Report:
        """Train one round. A copy without samples, or that ends not finite, has no weight."""
        state, inputs = self._arguments(work, shared)
        compiled, sent = self._rounds.get(state, inputs)
        start = time.perf_counter()
        model, self._kept, totals = jax.block_until_ready(compiled(*state, *inputs))
        seconds = time.perf_counter() - start
        self.state = self.state._replace(params=model[0], buffers=model[1])
        loss, samples, failed = np.asarray(totals).tolist()
        self.round += 1
        if failed:
            message = f"round {self.round} leaves out {failed:.0f} of its copies: not finite"
            warnings.warn(message, stacklevel=2)
        mean = loss / samples if samples else float("nan") if failed else None
        return Report(mean, round(samples), round(failed), seconds, sent)

    def compiled(self, work: Work, *shared: PyTree) -> jax.stages.Compiled:
        """The round for work of these shapes."""
        return self._rounds.get(*self._arguments(work, shared))[0]

    def _arguments(self, work: Work, shared: PyTree) -> PyTree:
        mask, clients = np.asarray(work.mask), self._clients
        shapes = [np.shape(leaf) for leaf in jax.tree.leaves(work[:-1])]
        if mask.ndim != 3 or any(shape[:2] != (self._slots, mask.shape[1]) for shape in shapes):
            raise InputError(
                f"the mask must be [{self._slots} slots, steps, rows], and the work's other arrays "
                f"must begin with the same slots and steps, but their shapes are {shapes}"
            )
        samples = mask.sum((1, 2)) if work.samples is None else work.samples
        weights = np.where(mask.any((1, 2)), samples if self._weighted else 1, 0)
        weights = weights / (weights.sum() or 1)  # So no sum of finite changes overflows.
        by_slot = _steps(work, self._accumulate), weights.astype(np.float32)
        length = clients.padded(self._slots)
        by_slot = jax.tree.map(lambda rows: pad_to(np.asarray(rows), length), by_slot)
        return (self.state[:2], self._kept), (
            to_devices(by_slot, clients.by_slot),
            to_devices((np.int32(self.round), shared), clients.copied),
        )

    def _round(self, model: PyTree, kept: Kept, work: PyTree, shared: PyTree) -> PyTree:
        params, buffers = model
        parts = params, _floats(buffers), buffers
        changes, (weight, figures), kept = self._clients.over_slots(
            self._slot, self._loop, parts, kept, work, shared
        )
        moved = jax.tree.map(
            lambda old, change: (old + change / jnp.where(weight > 0, weight, 1)).astype(old.dtype),
            parts[:2],
            changes,
        )
        return (moved[0], buffers | moved[1]), kept, figures

    def _slot(self, model: PyTree, kept: Kept, work: PyTree, shared: PyTree) -> PyTree:
        """The weighted change that a slot makes to the model, its figures, and what it keeps."""
        (steps, weight), (round, given) = work, shared
        fresh = kept._replace(optimizer=self._local_training.optimizer.init(model[0]))
        start = kept if self._keep_momentum else fresh
        key = jax.random.fold_in(jax.random.key(self._seed), round)
        copy = self._local_training.train(model[:2], start, steps, round, key, (model[2], given))
        is_sound = all_finite((copy.params, copy.statistics, copy.kept.optimizer, copy.loss))
        counts = is_sound & (weight > 0)

        def change(new: Array, old: Array) -> Array:
            return jnp.where(counts, weight * (new.astype(jnp.float32) - old), 0)

        figures = jnp.where(counts, jnp.stack([copy.loss, copy.samples]), 0)
        figures = jnp.append(figures, ~is_sound & (weight > 0))
        changes = jax.tree.map(change, copy[:2], model[:2])
        return changes, (weight * counts, figures), either(counts, copy.kept, kept)

    def _local_loss(
        self, params: Arrays, statistics: Arrays, batch: Any, mask: Array, key: Array, shared: Any
    ) -> tuple[Array, Arrays]:
        (buffers, given), (own, streams) = shared, jax.random.split(key)
        reseed = partial(_reseeded, jax.random.bits(streams))
        model = self.model(params, jax.tree.map(reseed, buffers) | statistics)
        return self._loss(model, batch, mask, own, *given), _floats(self.arrays_of(model)[1])


def _floats(buffers: Arrays) -> Arrays:
    return {name: one for name, one in buffers.items() if jnp.issubdtype(one.dtype, jnp.floating)}


def _reseeded(bits: Array, buffer: Array) -> Array:
    if not jnp.issubdtype(buffer.dtype, jax.dtypes.prng_key):
        return buffer
    return jax.vmap(jax.random.fold_in, (0, None))(buffer.reshape(-1), bits).reshape(buffer.shape)


def _steps(work: Work, accumulate: int) -> Steps:
    """Only real steps are counted, so that padding changes no key, rate or update."""
    mask = np.asarray(work.mask)
    real, slots = np.asarray(mask.any(2)), np.arange(len(mask))[:, None]
    clients = np.broadcast_to(slots if work.clients is None else work.clients, real.shape)
    ends_pass = np.zeros_like(real) if work.ends_pass is None else np.asarray(work.ends_pass)
    numbers, updates = np.zeros(real.shape, np.int32), np.zeros_like(real)
    for slot, own in enumerate(map(np.flatnonzero, real)):
        for client in np.unique(clients[slot, own]):
            turn = own[clients[slot, own] == client]
            numbers[slot, turn] = np.arange(len(turn))
        for one_pass in np.split(
            own, np.searchsorted(own, np.flatnonzero(ends_pass[slot]), "right")
        ):
            updates[slot, one_pass[accumulate - 1 :: accumulate]] = True
            updates[slot, one_pass[-1:]] = True
    progress = (real.cumsum(1) - 1) / np.maximum(real.sum(1, keepdims=True), 1)
    rows: Any = mask, clients.astype(np.int32), numbers, progress.astype(np.float32), updates
    return Steps(work.batches, *rows)
