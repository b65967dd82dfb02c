"""How fast this machine's devices compute and talk, and what a traced step would take there."""

import time
from collections.abc import Callable, Iterable
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jgraph.distributed import coordination
from jgraph.distributed.devices import connected_mesh
from jgraph.sharding import collectives
from jgraph.sharding.comm_volume import COLLECTIVES, Run, bytes_of
from jgraph.sharding.mesh import on_each_block

_FREE = {"reshape", "broadcast_in_dim", "squeeze", "transpose", "convert_element_type", "iota"}
_FREE |= {"pvary", "stop_gradient", "relabel", "sharding_constraint", "device_put"}
_FUSED_SHARE = 0.5
"""Of the values that elementwise operations give, the share that reaches memory."""
_MASKED_SHARE = 0.45
"""The time of a product that skips dropped values, over that of a dense one."""
_LEAST_COLUMNS = 32
"""Following an edge takes about as long as reading so many of its columns."""
_CACHE_BYTES = 2**23


class Speeds(NamedTuple):
    """Of one device, while all work at once."""

    flops: float
    memory: float
    """Bytes a second that are read and written once."""
    link: float | None
    """Bytes a second that it sends. None with one device."""
    latency: float
    """The seconds of a collective that sends next to nothing."""


def measure(devices: np.ndarray) -> Speeds:
    """All processes must call it together, and get the first one's figures."""
    mesh, count = connected_mesh(devices, ("all",)), len(devices)
    sharding = NamedSharding(mesh, PartitionSpec("all"))
    scale = 1 if devices[0].platform == "cpu" else 16

    def seconds(function: Callable[[Any], Any], rows: int) -> float:
        x = jax.jit(lambda: jnp.ones((rows * count, 256)), out_shardings=sharding)()
        run, times = jax.jit(lambda x: on_each_block(sharding, function, x), donate_argnums=0), []
        for _ in range(4):
            start = time.perf_counter()
            x = run(x).block_until_ready()
            times.append(time.perf_counter() - start)
        return min(times)

    def exchange(x: Any) -> Any:
        return collectives.all_to_all(x, "all")

    rows = count * -(-4096 * scale // count)
    flops = 2 * rows * 256**2 / seconds(lambda x: x @ x[:256] / 256, rows)
    memory = 1024 * 4 * rows / seconds(lambda x: x + 1, 4 * rows)
    link, latency = None, 0.0
    if count > 1:
        link, latency = (
            1024 * rows * (1 - 1 / count) / seconds(exchange, rows),
            seconds(exchange, count),
        )
    return Speeds._make(coordination.on_first(lambda: [flops, memory, link, latency]))


def compute_seconds(runs: Iterable[Run], speeds: Speeds, is_clustered: bool) -> float:
    """For one device's equations, without the time that their bytes take on the link."""
    return sum(run.times * _seconds(run.equation, speeds, is_clustered) for run in runs)


def _seconds(equation: Any, speeds: Speeds, is_clustered: bool) -> float:
    name, inputs = equation.primitive.name, [one.aval for one in equation.invars]
    if name in _FREE:
        return 0
    written = bytes_of(equation.outvars) / speeds.memory
    if name in COLLECTIVES:
        return speeds.latency + written
    if name == "dot_general":
        terms = prod(inputs[0].shape[axis] for axis in equation.params["dimension_numbers"][0][0])
        return written + 2 * terms * equation.outvars[0].aval.size / speeds.flops
    if name == "leading_rows_product":
        return 2 * inputs[1].size * inputs[2].shape[1] / speeds.flops
    if name == "opaque" and (weights := _projected_by(inputs)) is not None:
        products = 1 + any(one.aval.shape == weights.shape for one in equation.outvars)
        share = _MASKED_SHARE if inputs[0].dtype == np.uint16 else 1
        return written + share * products * 2 * inputs[0].shape[0] * weights.size / speeds.flops
    if name not in ("sparse_product", "propagated", "opaque") or inputs[0].dtype != np.int32:
        is_fused = name not in ("gather", "scatter-add", "concatenate", "masked")
        return written * (_FUSED_SHARE if is_fused else 1)
    # A sparse kernel's first inputs are a tile's bounds and columns. It gathers the other rows.
    rows = [one for one in inputs if one.ndim > 1 and one.shape[0] != inputs[1].size]
    columns = sum(prod(one.shape[1:]) for one in rows) * (2 / 3 if name == "opaque" else 1)
    is_near = is_clustered or 4 * sum(one.size for one in rows) < _CACHE_BYTES
    gathered = 4 * inputs[1].size * (columns + _LEAST_COLUMNS) * (0.25 if is_near else 0.5)
    return written + gathered / speeds.memory


def _projected_by(inputs: list[Any]) -> Any:
    """A projection's weights: its one matrix that has not the rows of the first input."""
    if inputs[0].ndim != 2 or any(one.dtype == bool for one in inputs):  # A norm has a mask.
        return None
    return next(
        (one for one in inputs if one.ndim == 2 and one.shape[0] != inputs[0].shape[0]), None
    )
