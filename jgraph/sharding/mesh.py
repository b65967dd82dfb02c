"""Meshes: making them, and fitting into the caller's."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from jgraph.data.checks import host_memory
from jgraph.errors import InputError
from jgraph.rows import is_per_device
from jgraph.sharding import processes


def auto_mesh(mesh: Mesh) -> Mesh:
    """The same devices and names with Auto axes. Plain Flax layers fail on Explicit ones."""
    if isinstance(mesh, AbstractMesh):
        return mesh
    return Mesh(mesh.devices, mesh.axis_names, axis_types=(AxisType.Auto,) * len(mesh.axis_names))


def choose_axes(
    layout: str, mesh: Mesh, given: tuple[str, ...] | None, count: int
) -> tuple[str, ...]:
    """The `count` axes that a layout runs on: those given, or else all of the mesh's."""
    axes = tuple(mesh.axis_names if given is None else given)
    if len(axes) != count or len(set(axes) & set(mesh.axis_names)) != count:
        wanted = "one mesh axis (axis=...)" if count == 1 else f"{count} mesh axes (axes=...)"
        raise InputError(f"{layout} needs {wanted} out of {mesh.axis_names}, but has {axes}")
    return axes


def on_each_block(
    sharding: NamedSharding | None,
    function: Callable[..., PyTree],
    *arguments: PyTree,
    whole: tuple[PyTree, ...] = (),
) -> PyTree:
    """Call `function(*whole, *arguments)` with each device's rows of the `arguments`."""
    if sharding is None:
        return function(*whole, *arguments)
    specs = (PartitionSpec(),) * len(whole) + (sharding.spec,) * len(arguments)
    return mapped(function, sharding, specs, sharding.spec)(*whole, *arguments)


def mapped(
    function: Callable[..., PyTree], sharding: NamedSharding, in_specs: Any, out_specs: Any
) -> Callable[..., PyTree]:
    """`shard_map` over a layout's axes, unless the caller's own has already split them."""
    if is_per_device(sharding):
        return function
    where: dict[str, Any] = {"mesh": sharding.mesh}
    if (context := jax.sharding.get_abstract_mesh()).manual_axes:  # The caller has split others.
        where = {"mesh": context, "axis_names": set(context.axis_names) - set(context.manual_axes)}
    return jax.shard_map(function, in_specs=in_specs, out_specs=out_specs, **where)


def everywhere(layout: object) -> NamedSharding | None:
    """A copy on each of a layout's devices; None if it has no mesh."""
    mesh = getattr(layout, "mesh", None)
    return None if mesh is None else NamedSharding(mesh, PartitionSpec())


def make_cpu_devices(count: int) -> None:
    """At least so many in this process, which count only if it has no accelerator."""
    if count > max(1, jax.config.values["jax_num_cpu_devices"]):
        with contextlib.suppress(RuntimeError):  # JAX has started, so its devices are fixed.
            jax.config.update("jax_num_cpu_devices", count)


def take_devices(count: int | None) -> np.ndarray:
    """`count` devices, equally many of each process, or all. CPU devices are made if need be."""
    each, left = divmod(count or 0, processes.count())
    if left:
        raise InputError(f"{processes.count()} processes cannot share --devices {count} equally")
    make_cpu_devices(each)
    devices = jax.devices()
    if count is not None and count > len(devices):
        platform = devices[0].platform
        advice = (
            " To get more, call jax.config.update('jax_num_cpu_devices', N) before any other "
            "use of JAX."
        )
        raise InputError(
            f"{count} devices were asked for, but JAX has {len(devices)} on {platform}."
            + (advice if platform == "cpu" else "")
        )
    owners = range(processes.count())
    by_process = [[one for one in devices if one.process_index == own] for own in owners]
    return np.array([one for own in by_process for one in own[: each or None]])


def device_memory(devices: int) -> int:
    """The bytes that each of so many devices can hold. CPU devices share the host's."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return limit
    return host_memory() // -(-devices // processes.count())
