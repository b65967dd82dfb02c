"""Compiling for a named NVIDIA GPU with XLA's own back end, on a machine that need not have one."""

import dataclasses
from collections.abc import Callable
from functools import cache
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax.experimental.topologies import get_topology_desc
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from jgraph.errors import InputError, check_option
from jgraph.graph import Graph
from jgraph.kernels import choice, library

GpuName = Literal["t4", "a100-40gb", "a100-80gb", "h100"]

MEMORY_FRACTION = 0.75
"""The share of a GPU's memory that JAX takes, unless XLA_PYTHON_CLIENT_MEM_FRACTION is set."""


class Gpu(NamedTuple):
    capability: int
    mebibytes: int
    multiprocessors: int
    gigabytes_a_second: int
    megahertz: int
    cache_mebibytes: int
    shared_kibibytes: int
    """Of one multiprocessor."""

    @property
    def usable_bytes(self) -> int:
        return int(MEMORY_FRACTION * self.mebibytes * 2**20)


GPUS: dict[GpuName, Gpu] = {
    "t4": Gpu(75, 15_360, 40, 320, 1590, 4, 64),
    "a100-40gb": Gpu(80, 40_960, 108, 1555, 1410, 40, 164),
    "a100-80gb": Gpu(80, 81_920, 108, 2039, 1410, 40, 164),
    "h100": Gpu(90, 81_559, 132, 3350, 1980, 50, 228),
}


@cache
def gpu_devices(name: GpuName, count: int) -> np.ndarray:
    """Devices for a mesh, which can be compiled for but hold no array.

    Those of two topologies are never equal, so all graphs of a step must get the same ones.
    """
    check_option("gpu", name, GPUS)
    jax.devices()  # This loads the plugins.
    try:
        topology = get_topology_desc(
            name, "cuda", target_config=_target_config(GPUS[name]), topology=f"1x1x{count}"
        )
    except (NotImplementedError, RuntimeError) as error:
        raise InputError(
            f'compiling for a GPU needs JAX\'s CUDA plugin: install "jax[cuda12]" or '
            f'"jax[cuda13]", and on a machine without a GPU set JAX_PLATFORMS=cpu ({error})'
        ) from error
    return np.array(topology.devices)


def compile_for(
    name: GpuName,
    step: Callable[..., PyTree],
    *arguments: PyTree,
    mesh: Mesh | None = None,
    pipelined: bool = False,
) -> jax.stages.Compiled:
    """Compile `step` with the fused kernels, as if they had passed their check.

    `mesh` is made of `gpu_devices(name, ...)`, and by default of one. An argument that has a
    `NamedSharding` keeps its spec there, and any other is replicated. Only shapes are read.
    """
    if mesh is None:
        mesh = Mesh(gpu_devices(name, 1), ("devices",))
    if isinstance(missing := library.load("cuda"), str):
        raise InputError(f"compiling for a GPU needs jgraph's CUDA handlers: {missing}")

    def on_gpus(leaf: jax.Array) -> jax.ShapeDtypeStruct:
        spec = getattr(getattr(leaf, "sharding", None), "spec", PartitionSpec())
        sharding, is_ref = NamedSharding(mesh, spec), isinstance(leaf, jax.Ref)
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding, is_ref=is_ref)

    jitted = step if isinstance(step, jax.stages.Wrapped) else jax.jit(step)
    with choice.assuming_gpu(GPUS[name].capability):
        lowered = jitted.lower(*jax.tree.map(on_gpus, arguments))
    # Autotuning would run its candidates.
    no_tuning: dict[str, str | bool] = {"xla_gpu_autotune_level": "0"}
    return lowered.compile(no_tuning | compiler_options(pipelined))


def moved_to(name: GpuName, graph: Graph) -> tuple[Graph, Mesh | None]:
    """`graph`, with as many such GPUs standing in for its devices, and their mesh."""
    if graph.tiling.node_sharding is None:
        return graph, None
    here = graph.tiling.node_sharding.mesh
    mesh = Mesh(gpu_devices(name, here.size).reshape(here.axis_sizes), here.axis_names)
    tiling: Any = graph.tiling
    moved = {
        field: NamedSharding(mesh, value.spec)
        for field, value in vars(tiling).items()
        if isinstance(value, NamedSharding)
    }
    source = graph.source and moved_to(name, graph.source)[0]
    return graph.replace(tiling=dataclasses.replace(tiling, **moved), source=source), mesh


def compiler_options(pipelined: bool) -> dict[str, str | bool]:
    """For compiling a step. On a GPU, XLA's default schedule waits for most exchanges at once."""
    return {"xla_gpu_enable_latency_hiding_scheduler": True} if pipelined else {}


def peak_bytes(step: jax.stages.Compiled) -> int:
    """XLA's figure for one device's arguments, results and temporaries."""
    sizes = step.memory_analysis()
    assert sizes is not None
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    return held - sizes.alias_size_in_bytes


def _target_config(gpu: Gpu) -> str:
    """XLA's `GpuTargetConfigProto`, in the text format."""
    is_turing, shared = gpu.capability < 80, gpu.shared_kibibytes * 1024
    return f"""
        platform_name: "CUDA"
        runtime_version {{ major: 12 minor: 9 }}
        dnn_version_info {{ major: 9 minor: 8 }}
        gpu_device_info {{
          cuda_compute_capability {{ major: {gpu.capability // 10} minor: {gpu.capability % 10} }}
          device_memory_size: {gpu.mebibytes * 2**20}
          memory_bandwidth: {gpu.gigabytes_a_second * 10**9}
          l2_cache_size: {gpu.cache_mebibytes * 2**20}
          clock_rate_ghz: {gpu.megahertz / 1000}
          core_count: {gpu.multiprocessors}
          fpus_per_core: {64 if gpu.capability <= 80 else 128}
          threads_per_core_limit: {1024 if is_turing else 2048}
          shared_memory_per_core: {shared}
          shared_memory_per_block_optin: {shared if is_turing else shared - 1024}
          shared_memory_per_block: 49152
          registers_per_core_limit: 65536
          registers_per_block_limit: 65536
          threads_per_block_limit: 1024
          threads_per_warp: 32
          block_dim_limit_x: 2147483647
          block_dim_limit_y: 65535
          block_dim_limit_z: 65535
        }}"""
