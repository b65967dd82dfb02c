"""Taking this run's devices, and making meshes of them."""

import contextlib
import os
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jgraph.data.checks import host_memory
from jgraph.distributed import coordination
from jgraph.errors import InputError

_connected: set[Mesh] = set()


def make_cpu_devices(count: int) -> None:
    """At least so many in this process, which count only if it has no accelerator."""
    if count > max(1, jax.config.values["jax_num_cpu_devices"]):
        with contextlib.suppress(RuntimeError):  # JAX has started, so its devices are fixed.
            jax.config.update("jax_num_cpu_devices", count)
    if coordination.count() > 1 and sys.platform == "linux":
        # Gloo blocks a thread in each collective, and a device may be in two: one inside a loop,
        # and one that XLA began without waiting for the loop. With XLA's usual one thread for each
        # core or device, none may then be left for the device that the others wait for.
        threads = max(2 * count, len(os.sched_getaffinity(0)))
        os.environ.setdefault("PJRT_NPROC", str(threads))


def take_devices(count: int | None) -> np.ndarray:
    """`count` devices, equally many of each process, or all. CPU devices are made if need be."""
    each, left = divmod(count or 0, coordination.count())
    if left:
        raise InputError(f"{coordination.count()} processes cannot share --devices {count} equally")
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
    owners = range(coordination.count())
    by_process = [[one for one in devices if one.process_index == own] for own in owners]
    return np.array([one for own in by_process for one in own[: each or None]])


def device_memory(devices: int) -> int:
    """The bytes that each of so many devices can hold. CPU devices share the host's."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return limit
    return host_memory() // -(-devices // coordination.count())


def connected_mesh(devices: np.ndarray, names: tuple[str, ...]) -> Mesh:
    """All processes must call it together.

    Gloo connects a group of devices at its first collective, and waits only 30 seconds for a
    process that is still reading or compiling. So each group connects here, while all are in step.
    """
    mesh = Mesh(devices, names)
    if coordination.count() == 1 or devices.flat[0].platform != "cpu" or mesh in _connected:
        return mesh

    def sums() -> Any:
        own = jnp.float32(jax.lax.axis_index(names))
        groups = dict.fromkeys([names, *zip(names)])
        return jnp.stack([jax.lax.psum(own, group) for group in groups])

    run = jax.shard_map(
        sums, mesh=mesh, in_specs=(), out_specs=PartitionSpec(names), check_vma=False
    )
    compiled = jax.jit(run).lower().compile()
    coordination.wait_for_all()
    compiled().block_until_ready()
    _connected.add(mesh)
    return mesh
