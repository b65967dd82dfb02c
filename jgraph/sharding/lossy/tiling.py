"""A lossy view of a Halo graph: the same tiles, with a rounded, stale or sampled exchange."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt32

from jgraph.graph import Tiling
from jgraph.kernels.opaque import with_slope_of
from jgraph.sharding.layouts.halo import HaloTiling
from jgraph.sharding.lossy.courier import Courier, Parcel
from jgraph.sharding.lossy.routes import Route
from jgraph.sharding.lossy.transfer import Link, Precision, transfer
from jgraph.tile import Tile


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Delay:
    """What arrived in one direction, as Refs of [halo rows, the total width of all exchanges].

    Last epoch's values and this epoch's are separate arrays, so that nothing in a pipelined step
    waits for an exchange.
    """

    stale: Any
    fresh: Any
    smoothing: Float[Array, ""]
    pipelined: bool = field(metadata={"static": True})
    arrives_late: bool = field(metadata={"static": True})
    """A courier brings last epoch's rows only now, so they are due at once."""

    def swap(self, arrived: Array, start: Array) -> Array:
        """Keep `arrived` for the next epoch, and return the rows to use in this one."""
        columns = slice(None), jax.ds(start, arrived.shape[1])
        kept = arrived.astype(jnp.float32)
        if not self.pipelined:
            self.fresh[columns] = kept
            return arrived
        stale = self.stale[columns]
        average = self.smoothing * stale + (1 - self.smoothing) * kept
        self.fresh[columns] = average
        return (average if self.arrives_late else stale).astype(arrived.dtype)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LossyHaloTiling(HaloTiling):
    precisions: tuple[Precision, ...] = field(metadata={"static": True})
    pipelined: bool = field(metadata={"static": True})
    courier: Courier | None = field(metadata={"static": True})
    seed: UInt32[Array, ""]
    routes: tuple[Route, Route] | None
    delays: tuple[Delay, Delay] | None
    """Of the rows and of their gradients."""
    cursor: Any
    """A Ref to the next exchange's first column. A Python counter would miss a jit cache hit."""

    def exact(self) -> Tiling:
        return HaloTiling(self.tiles, self.send_list, self.node_sharding, self.wiring)

    def unscaled(self) -> tuple[Tiling, Bool[Array, "slots"] | None]:
        if self.routes is None or self.routes[0].scale is None:
            return self, None
        forward, backward = (replace(route, scale=None) for route in self.routes)

        def sender_arrives(tiles: Tile, route: Route) -> Array:
            arrives = route.places.ravel() < route.picks[0].size
            own = jnp.ones(self.own_rows, bool)
            return jnp.concatenate([own, arrives])[tiles.by_receiver.columns[0]]

        arrived = self.on_each_part(sender_arrives, self.tiles, forward)
        return replace(self, routes=(forward, backward)), arrived

    def deliver(self, sent: Array) -> Array:
        if not jnp.issubdtype(sent.dtype, jnp.floating) or not sent.size:
            return super().deliver(sent)
        rows = sent.reshape(len(sent), -1)
        start = None
        if self.cursor is not None:
            start = self.cursor[...]
            self.cursor[...] = start + rows.shape[1]
        send = partial(transfer, self._link, self.routes, self.seed, start)
        if self.delays is None:
            return send(rows).reshape(sent.shape)
        assert start is not None
        arrived = send(_delay_cotangent(self.delays[1], start, rows))
        used = self.delays[0].swap(jax.lax.stop_gradient(arrived), start)
        return with_slope_of(arrived, used).reshape(sent.shape)

    @partial(jax.jit, static_argnums=1)
    def collect(self, parcels: tuple[Parcel, ...]) -> None:
        """Put what the courier has in flight into the buffers, as the next step would have."""
        assert self.delays is not None
        for parcel in parcels:
            link, start = self._link._replace(backward=parcel.backward), jnp.int32(parcel.start)
            unsent = jnp.zeros((self.wiring.parts * self.wiring.rows, parcel.width), parcel.dtype)
            arrived = transfer(link, self.routes, self.seed, start, unsent)
            self.delays[parcel.backward].swap(arrived, start)

    @property
    def _link(self) -> Link:
        return Link(self.node_sharding, self.wiring, self.precisions, self.courier)


@jax.custom_vjp
def _delay_cotangent(delay: Delay, start: Array, rows: Array) -> Array:
    return rows


_delay_cotangent.defvjp(
    lambda delay, start, rows: (rows, (delay, start)),
    lambda saved, cotangent: (None, None, saved[0].swap(cotangent, saved[1])),
)
