"""The settings that say where a task runs. None of them changes its numbers beyond rounding."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from math import prod
from typing import Any, ClassVar, Literal, Self

import numpy as np
from jax.sharding import AbstractMesh

from jgraph import kernels
from jgraph.config.cluster import ClusterSettings
from jgraph.config.fields import option
from jgraph.distributed import coordination
from jgraph.distributed.devices import connected_mesh, take_devices
from jgraph.errors import InputError
from jgraph.kernels import choice
from jgraph.sharding import Batch, Grid, Halo, Layout, Sequence, Single
from jgraph.sharding.layouts import grid
from jgraph.sharding.partition import partitioners

LayoutName = Literal["auto", "single", "halo", "grid", "sequence", "batch"]


@dataclass(frozen=True, kw_only=True)
class DeviceSettings(ClusterSettings):
    devices: int | None = option(None, minimum=1, free=True)
    """How many devices to use in all processes; by default all. CPU devices are made if need be."""
    kernels: choice.Name = option("auto", free=True)
    """auto takes the native kernels on a CPU, and cuSPARSE on a GPU. cuda takes jgraph's own GPU
    kernels, which have not yet run on a GPU."""
    edge_chunk: int = option(choice.EDGE_CHUNK, minimum=1, free=True, kernels=["portable"])
    """How many edges the portable kernels take at a time."""

    def device_count(self, single: bool) -> int:
        """This starts JAX."""
        self.join()
        if single and coordination.count() > 1:
            raise InputError("--layout single runs on one device, not in several processes")
        if single and self.devices not in (None, 1):
            raise InputError(f"--layout single runs on one device, not --devices {self.devices}")
        return len(take_devices(1 if single else self.devices))

    def use_kernels(self) -> AbstractContextManager[Any]:
        return kernels.use(self.kernels, edge_chunk=self.edge_chunk)


@dataclass(frozen=True, kw_only=True)
class CutSettings:
    """How Halo and Grid cut a graph."""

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

    CUT_BY: ClassVar = (
        "layout",
        "devices",
        "partitioner",
        "partition_objective",
        "replication",
        "sparse_exchange",
        "permutation",
    )

    def check_replication(self, devices: int) -> None:
        if devices % self.replication:
            raise InputError(
                f"--replication {self.replication} does not divide the {devices} devices"
            )

    def layout_on(self, name: str, devices: np.ndarray | int) -> Layout:
        """A number of devices gives a layout that only the host can work with."""

        def mesh(names: tuple[str, ...], *inner: int) -> Any:
            if isinstance(devices, int):
                return AbstractMesh((devices // prod(inner), *inner), names)
            return connected_mesh(devices.reshape(-1, *inner), names)

        if name == "grid":
            exchange: grid.Exchange = "sparse" if self.sparse_exchange else "dense"
            both = mesh(("row", "rep"), self.replication)
            return Grid(both, exchange=exchange, permutation=self.permutation)
        if name == "halo":
            objective = self.partition_objective
            return Halo(mesh(("nodes",)), partitioner=self.partitioner, objective=objective)
        return (
            Single()
            if name == "single"
            else {"sequence": Sequence, "batch": Batch}[name](mesh(("nodes",)))
        )


@dataclass(frozen=True, kw_only=True)
class PlacementSettings(CutSettings, DeviceSettings):
    layout: LayoutName = option("auto", free=True)
    """auto is single on one device. On more: batch for many graphs, and sequence under dense or
    block attention. Otherwise nodes and links ask the planner, and the rest take halo."""

    def on_this_machine(self) -> Self:
        """These settings with `auto` and the device count decided. This starts JAX."""
        devices = self.device_count(self.layout == "single")
        if self.layout == "grid":
            self.check_replication(devices)
        automatic = "single" if devices == 1 else self._sharded_layout()
        layout = automatic if self.layout == "auto" else self.layout
        return replace(self, layout=layout, devices=devices)

    def _sharded_layout(self) -> LayoutName:
        """What `auto` means on several devices."""
        return "halo"

    def make_layout(self) -> Layout:
        return self.layout_on(self.layout, take_devices(self.devices))
