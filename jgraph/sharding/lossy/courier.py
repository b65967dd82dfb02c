"""A pipelined exchange between CPU processes, which travels beside the step and not inside it.

Where the step would run a collective, it hands its lists to the host, and takes those that were
handed over at the same place an epoch ago. So each list has a whole epoch to arrive.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.sharding import NamedSharding
from jaxtyping import Array

from jgraph.distributed import coordination
from jgraph.distributed.mailbox import Mailbox
from jgraph.sharding import collectives
from jgraph.sharding.layouts.halo_schedule import HaloSchedule


class Parcel(NamedTuple):
    """What one exchange of a step sends in one direction."""

    backward: bool
    start: int
    """Its first column in the buffers."""
    width: int
    dtype: str
    """That of the rows, before they are encoded."""


def needs_courier(sharding: NamedSharding) -> bool:
    """GPUs overlap their own collectives, and the link inside one process is memory."""
    devices = sharding.mesh.devices.ravel()
    processes = {device.process_index for device in devices}
    return devices[0].platform == "cpu" and len(processes) == coordination.count() > 1


class Courier:
    """All processes make it together. Call `end_turn` after each computation that swaps."""

    def __init__(self, sharding: NamedSharding) -> None:
        mesh, axis = sharding.mesh, sharding.spec[0]
        # The other axes of the mesh hold copies, each of which exchanges by itself.
        self._axes = (*(name for name in mesh.axis_names if name != axis), axis)
        in_order = mesh.devices.transpose([mesh.axis_names.index(name) for name in self._axes])
        self._processes = [device.process_index for device in in_order.flat]
        self._mailbox = Mailbox()
        self._turn = 0
        self._sent: set[tuple[int, Parcel]] = set()
        self._awaited: set[tuple[int, Parcel]] = set()
        self._failure: coordination.LinkError | None = None
        self._expected: set[tuple[int, Parcel]] = set()
        self.sends = True
        """If not, a swap only collects."""

    @property
    def in_flight(self) -> tuple[Parcel, ...]:
        """What the last turn sent."""
        return tuple(sorted({parcel for _, parcel in self._expected}))

    def swap(self, wiring: HaloSchedule, parcel: Parcel, start: Array, lists: Array) -> Array:
        """Inside `shard_map`: `wiring.deliver` of the last turn's `lists`, or else zeros.

        `start` stands in for that of `parcel`, since it is known only when the step runs.
        """
        place = jnp.stack([jax.lax.axis_index(self._axes), start])
        swap = partial(_swap.bind, on_host=partial(self._on_host, wiring, parcel), wiring=wiring)
        return collectives.send(lambda lists: swap(lists, place), lists)

    def end_turn(self) -> bool:
        """Whether this turn made the same exchanges as the last, if that left any in flight."""
        if self._failure is not None:
            raise self._failure
        is_same = not (self.sends and self._expected) or self._sent == self._expected
        self._expected, self._awaited, self._sent = self._sent, set(self._sent), set()
        self._turn += 1
        return is_same

    def close(self) -> None:
        self._mailbox.close()

    def _on_host(
        self, wiring: HaloSchedule, parcel: Parcel, _: Any, result: Any, lists: Any, place: Any
    ) -> None:
        """Runs on a thread of XLA's. It waits only for what an earlier computation has sent."""
        device, start = np.asarray(place).tolist()
        parcel, part = parcel._replace(start=start), device % wiring.parts
        outgoing, incoming = (
            np.asarray(buffer).reshape(wiring.rows, -1).view(np.uint8) for buffer in (lists, result)
        )
        at_sender, at_receiver, room = wiring.lists()
        if parcel.backward:
            at_sender, at_receiver, room = at_receiver.T, at_sender.T, room.T

        if self.sends:
            self._sent.add((device, parcel))
            for other in np.flatnonzero(room[part]).tolist():
                target, rows = device - part + other, outgoing[at_sender[part, other] :]
                tag = self._turn, device, target, parcel.backward, start
                self._mailbox.send(
                    self._processes[target], tag, rows[: room[part, other]].flatten()
                )

        incoming[:] = 0
        if (device, parcel) not in self._awaited:
            return
        self._awaited.remove((device, parcel))
        try:
            for other in np.flatnonzero(room[:, part]).tolist():
                source, rows = device - part + other, incoming[at_receiver[other, part] :]
                tag = self._turn - 1, source, device, parcel.backward, start
                message = self._mailbox.receive(self._processes[source], tag)
                rows[: room[other, part]] = message.reshape(room[other, part], -1)
        except coordination.LinkError as error:
            # A device that left the step here would leave the others waiting in a collective.
            self._failure = error


def _call_host(lists: Array, place: Array, *, on_host: Any, wiring: HaloSchedule) -> Array:
    return buffer_callback(on_host, jax.ShapeDtypeStruct(lists.shape, lists.dtype))(lists, place)


# A primitive of its own keeps the axes that its lists vary over, and lets its bytes be counted.
_swap = Primitive("courier_swap")
_swap.def_abstract_eval(lambda lists, place, **_: lists)
mlir.register_lowering(_swap, mlir.lower_fun(_call_host, multiple_results=False))
