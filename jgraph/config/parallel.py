"""The settings that say where a task runs, and the layouts that they describe.

Only a lossy exchange changes a run's numbers beyond rounding.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from math import prod
from typing import Any, Literal, TypeVar

import numpy as np
from jax.sharding import AbstractMesh

from jgraph import kernels
from jgraph.config.cluster import ClusterSettings, join_processes
from jgraph.config.fields import flag, option
from jgraph.distributed import coordination
from jgraph.distributed.devices import connected_mesh, take_devices
from jgraph.errors import InputError
from jgraph.kernels import choice
from jgraph.kernels.choice import check_same_kernels
from jgraph.sharding import Batch, Grid, Halo, Layout, Sequence, Single
from jgraph.sharding.layouts import grid
from jgraph.sharding.lossy.views import Exchange, Lossiness
from jgraph.sharding.partition import partitioners

LayoutName = Literal["auto", "single", "halo", "grid", "sequence", "batch"]


@dataclass(frozen=True, kw_only=True)
class DeviceSettings(ClusterSettings):
    """Devices and layout"""

    devices: int | None = option(None, minimum=1, free=True)
    """How many devices to use in all processes; by default all. CPU devices are made if need be."""
    kernels: choice.Name = option("auto", free=True)
    """auto takes the native kernels on a CPU and the fused CUDA ones on a GPU, and warns if it must
    fall back. native and cuda refuse to fall back. portable is plain JAX."""
    edge_chunk: int = option(choice.EDGE_CHUNK, minimum=1, free=True, kernels=["portable"])
    """How many edges the portable kernels take at a time."""


@dataclass(frozen=True, kw_only=True)
class CutSettings:
    """Devices and layout"""

    partitioner: partitioners.Method = option("metis", free=True, layout=["halo"])
    """halo: how nodes are dealt to devices. streaming is for graphs too large for METIS."""
    partition_objective: partitioners.Objective = option(
        "volume", free=True, layout=["halo"], partitioner=["metis"]
    )
    """halo: whether METIS minimises the rows sent or the edges cut."""
    replication: int = option(1, minimum=1, free=True, layout=["grid"])
    """grid: how many devices hold each block of nodes. It must divide --devices."""
    sparse_exchange: bool = option(False, free=True, layout=["grid"])
    """grid: send only the rows that a tile reads."""
    permutation: grid.Permutation | None = option(None, free=True, layout=["grid"])
    """grid: how nodes are dealt to blocks; by default random, or metis with --sparse-exchange."""


@dataclass(frozen=True, kw_only=True)
class PlacementSettings(CutSettings, DeviceSettings):
    """Devices and layout"""

    layout: LayoutName = option("auto", free=True)
    """auto is single on one device. On more: batch for many graphs, and sequence under dense or
    block attention. Otherwise nodes and links ask the planner, and the rest take halo."""


def _on_halo(default: Any) -> Any:
    return option(default, free="until finished", layout=["halo"])


@dataclass(frozen=True, kw_only=True)
class ExchangeSettings:
    """Lossy halos"""

    exchange: Exchange = _on_halo("fp32")
    """halo: how boundary rows and their gradients travel. adaptive also switches pipelining."""
    pipeline: bool = _on_halo(False)
    """halo: use the rows and gradients sent an epoch ago, so that no step waits for its own."""
    sync_every: int | None = _on_halo(None)
    """While pipelining, make every so many epochs a synchronous one."""
    smoothing: float = _on_halo(0.0)
    """While pipelining, use a running average that keeps this share of the old rows."""
    gradient_smoothing: float = _on_halo(0.0)
    """The same for their gradients."""
    sample_rate: float = _on_halo(1.0)
    """halo: send only this share of the boundary rows, drawn anew each epoch."""
    base_bits: Literal[1, 2, 4, 8] = _on_halo(1)
    """adaptive: the fewest bits at the start."""
    timed_controller: bool = _on_halo(False)
    """adaptive: measure progress by the second and not by the epoch. Runs then do not repeat."""


Placed = TypeVar("Placed", bound=PlacementSettings)


def device_count(settings: DeviceSettings, single: bool) -> int:
    """This starts JAX."""
    join_processes(settings)
    if single and coordination.count() > 1:
        raise InputError("--layout single runs on one device, not in several processes")
    if single and settings.devices not in (None, 1):
        raise InputError(f"--layout single runs on one device, not --devices {settings.devices}")
    return len(take_devices(1 if single else settings.devices))


def on_this_machine(settings: Placed, sharded: LayoutName = "halo") -> Placed:
    """With the device count decided, and `auto` as `sharded` on several. This starts JAX."""
    devices = device_count(settings, settings.layout == "single")
    if settings.layout == "grid":
        check_replication(settings, devices)
    automatic = "single" if devices == 1 else sharded
    layout = automatic if settings.layout == "auto" else settings.layout
    return replace(settings, layout=layout, devices=devices)


def check_replication(cut: CutSettings, devices: int) -> None:
    if devices % cut.replication:
        raise InputError(f"--replication {cut.replication} does not divide the {devices} devices")


@contextlib.contextmanager
def use_kernels(settings: DeviceSettings) -> Iterator[None]:
    with kernels.use(settings.kernels, edge_chunk=settings.edge_chunk):
        check_same_kernels()
        yield


def make_layout(settings: PlacementSettings) -> Layout:
    return layout_on(settings, settings.layout, take_devices(settings.devices))


def layout_on(cut: CutSettings, name: str, devices: np.ndarray | int) -> Layout:
    """A number of devices gives a layout that only the host can work with."""

    def mesh(names: tuple[str, ...], *inner: int) -> Any:
        if isinstance(devices, int):
            return AbstractMesh((devices // prod(inner), *inner), names)
        return connected_mesh(devices.reshape(-1, *inner), names)

    if name == "single":
        return Single()
    if name == "grid":
        exchange: grid.Exchange = "sparse" if cut.sparse_exchange else "dense"
        both = mesh(("row", "rep"), cut.replication)
        return Grid(both, exchange=exchange, permutation=cut.permutation)
    if name == "halo":
        objective = cut.partition_objective
        return Halo(mesh(("nodes",)), partitioner=cut.partitioner, objective=objective)
    return Sequence(mesh(("nodes",))) if name == "sequence" else Batch(mesh(("nodes",)))


def lossiness(settings: ExchangeSettings, seed: int = 0) -> Lossiness:
    chosen = {field.name: getattr(settings, field.name) for field in fields(ExchangeSettings)}
    found = Lossiness(**chosen, seed=seed)
    found.check(flag)
    return found
