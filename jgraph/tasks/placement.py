"""The settings that say where a task runs. None of them changes its numbers beyond rounding."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from jax.sharding import Mesh

from jgraph import kernels
from jgraph.errors import InputError
from jgraph.kernels import choice
from jgraph.sharding import Batch, Grid, Halo, Layout, Sequence, Single, grid, partition
from jgraph.sharding.mesh import take_devices
from jgraph.tasks.options import option

LayoutName = Literal["auto", "single", "halo", "grid", "sequence", "batch"]


@dataclass(frozen=True, kw_only=True)
class DeviceSettings:
    devices: int | None = option(None, minimum=1, free=True)
    """How many devices to use; by default all. Without accelerators, CPU devices are made."""
    kernels: choice.Name = option("auto", free=True)
    """auto takes the native kernels on a CPU, and cuSPARSE on a GPU. cuda takes jgraph's own GPU
    kernels, which have not yet run on a GPU."""
    edge_chunk: int = option(choice.EDGE_CHUNK, minimum=1, free=True, kernels=["portable"])
    """How many edges the portable kernels take at a time."""

    def device_count(self, single: bool) -> int:
        """This starts JAX."""
        if single and self.devices not in (None, 1):
            raise InputError(f"--layout single runs on one device, not --devices {self.devices}")
        return len(take_devices(1 if single else self.devices))

    def use_kernels(self) -> AbstractContextManager[Any]:
        return kernels.use(self.kernels, edge_chunk=self.edge_chunk)


@dataclass(frozen=True, kw_only=True)
class PlacementSettings(DeviceSettings):
    layout: LayoutName = option("auto", free=True)
    """auto is single on one device. On more: batch for many graphs, and for one graph halo, or
    sequence under dense or block attention."""
    partitioner: partition.Method = option("metis", free=True, layout=["halo"])
    """halo: how nodes are dealt to devices."""
    partition_objective: partition.Objective = option(
        "volume", free=True, layout=["halo"], partitioner=["metis"]
    )
    """halo: whether METIS minimises the rows sent or the edges cut."""
    replication: int = option(1, minimum=1, free=True, layout=["grid"])
    """grid: how many devices hold each block of nodes. It must divide --devices."""
    sparse_exchange: bool = option(False, free=True, layout=["grid"])
    """grid: send only the rows that a tile reads."""
    permutation: grid.Permutation | None = option(None, free=True, layout=["grid"])
    """grid: how nodes are dealt to blocks; by default random, or metis with --sparse-exchange."""

    def on_this_machine(self) -> Self:
        """These settings with `auto` and the device count decided. This starts JAX."""
        devices = self.device_count(self.layout == "single")
        if self.layout == "grid" and devices % self.replication:
            raise InputError(
                f"--replication {self.replication} does not divide the {devices} devices"
            )
        automatic = "single" if devices == 1 else self._sharded_layout()
        layout = automatic if self.layout == "auto" else self.layout
        return replace(self, layout=layout, devices=devices)

    def _sharded_layout(self) -> LayoutName:
        """What `auto` means on several devices."""
        return "halo"

    def make_layout(self) -> Layout:
        if self.layout == "single":
            return Single()
        devices = take_devices(self.devices)
        if self.layout == "grid":
            mesh = Mesh(devices.reshape(-1, self.replication), ("row", "rep"))
            exchange: grid.Exchange = "sparse" if self.sparse_exchange else "dense"
            return Grid(mesh, exchange=exchange, permutation=self.permutation)
        mesh = Mesh(devices, ("nodes",))
        if self.layout in ("sequence", "batch"):
            return Sequence(mesh) if self.layout == "sequence" else Batch(mesh)
        return Halo(mesh, partitioner=self.partitioner, objective=self.partition_objective)
