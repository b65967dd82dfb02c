"""Printing what each layout would cost for a graph and a model."""

import dataclasses
import os
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import pandas as pd

from jgraph.config import fields
from jgraph.config.cluster import join_processes
from jgraph.config.data import NodeDataSettings
from jgraph.config.fields import option
from jgraph.config.model import ModelSettings
from jgraph.config.parallel import CutSettings, DeviceSettings, use_kernels
from jgraph.data import Dataset
from jgraph.data.io.mapped import in_memory
from jgraph.distributed import coordination
from jgraph.distributed.devices import device_memory, make_cpu_devices, take_devices
from jgraph.errors import InputError
from jgraph.kernels import targets
from jgraph.planner import cost_model, search
from jgraph.sharding.partition import partitioners
from jgraph.tasks import nodes, supervised
from jgraph.training.losses import default_loss

__all__ = ["Config", "Result", "preset", "run"]

_MOST_CPU_DEVICES = 8
_OF_NODES = [
    one.name for kind in (ModelSettings, NodeDataSettings) for one in dataclasses.fields(kind)
]


@dataclass(frozen=True, kw_only=True)
class Config(DeviceSettings, ModelSettings, NodeDataSettings):
    """Estimate a step of `nodes` on each layout, without laying the graph out."""

    devices: int | None = option(None, minimum=1, below=search.MOST_DEVICES + 1)
    """How many devices to plan for, up to 1,024; by default this machine's."""
    link_speed: float | None = option(None, minimum=1e-6)
    """The GB a second that a device can send; by default measured between this run's devices."""
    gpu: targets.GpuName | None = None
    """Compile for this GPU, which need not be here, and say what fits it. The times stay those of
    this machine. It needs JAX's CUDA plugin."""
    memory: float | None = option(None, minimum=1e-6)
    """The GB of a device; by default those of this machine's, or what JAX takes of --gpu."""
    partitioner: partitioners.Method = "metis"
    """How Halo deals nodes to devices."""
    progress: bool = True
    """Describe the data and show the layouts as a table, on standard error."""

    def __post_init__(self) -> None:
        fields.check_values(self)
        self.check_data_settings()
        if self.seq_len is not None:
            raise InputError(
                "plan estimates a step on the whole graph, not one with --seq-len, which a preset "
                "may have set"
            )


@dataclass(frozen=True)
class Result:
    layouts: list[dict[str, Any]]
    """Each one's `flags`, `bytes_sent`, `memory` on a device, `imbalance`, `seconds` and `fits`."""
    choice: str | None
    """The flags of the fastest that fits."""
    why: str
    link_speed: float | None
    """In GB a second."""


def preset(name: str, /, **settings: Any) -> Config:
    """The model and data settings of a preset of `nodes`, overridden by those given."""
    shared = {key: value for key, value in settings.items() if key in _OF_NODES}
    training = nodes.preset(name, **shared, out=Path(os.devnull))
    if training.use_pp:
        warnings.warn(f"the plan leaves out the --use-pp of the preset {name}", stacklevel=1)
    return Config(**settings | {key: getattr(training, key) for key in _OF_NODES})


def run(config: Config) -> Result:
    join_processes(config)
    make_cpu_devices(max(min(config.devices or 1, _MOST_CPU_DEVICES) // coordination.count(), 1))
    devices = config.devices or jax.device_count()
    measured = take_devices(min(devices, jax.device_count()))
    rates = cost_model.measure(measured)
    if config.link_speed is not None:
        rates = rates._replace(link=1e9 * config.link_speed)
    if rates.link is None and devices > 1:
        raise InputError("with one device there is no link to measure; give --link-speed")
    own = targets.GPUS[config.gpu].usable_bytes if config.gpu else device_memory(len(measured))
    available = 1e9 * config.memory if config.memory else own
    training = nodes.Config(
        **{name: getattr(config, name) for name in _OF_NODES}, out=Path(os.devnull)
    )
    fields.refuse(nodes.without_effect(training) | fields.without_effect(config))
    if cause := nodes.too_large(source := nodes.read(training), training):
        return Result([], None, cause, rates.link and rates.link / 1e9)
    with use_kernels(config):
        halo = CutSettings(partitioner=config.partitioner)
        costs = search.candidates(_problem(config, training, source), devices, halo)
        rows = [
            {name: getattr(cost, name) for name in ("flags", "bytes_sent", "memory", "imbalance")}
            | {"seconds": cost.seconds(rates), "fits": cost.memory <= available}
            for cost in costs
        ]
        best, why = search.verdict(costs, rates, available)
    if config.progress:
        print(_as_text(rows), file=sys.stderr)
    return Result(rows, best.flags if best else None, why, rates.link and rates.link / 1e9)


def _problem(config: Config, training: nodes.Config, source: Dataset) -> search.Problem:
    dataset = nodes.prepare(in_memory(source), training)
    coordination.check_same_data(dataset)
    if config.progress:
        print(dataset.describe(), file=sys.stderr)
    metric = supervised.scoring(dataset, None, training)["metrics"][0]
    graphs = nodes.pipeline(training).parts(dataset)
    model, graphs, _ = supervised.node_model(dataset, graphs, training)
    loss, sampling = default_loss(dataset, metric), nodes.sampling_for(dataset, training)
    return search.Problem(graphs[0], model, loss, config.gpu, sampling)


def _as_text(rows: list[dict[str, Any]]) -> str:
    table = pd.DataFrame(rows).set_index("flags").rename_axis(None)
    table[["bytes_sent", "memory", "seconds"]] *= 1e-6, 1e-6, 1e3
    names = {"bytes_sent": "MB sent", "memory": "MB a device", "seconds": "estimated ms"}
    return table.rename(columns=names).to_string(float_format="{:,.2f}".format)
