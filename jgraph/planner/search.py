"""What a training step would cost on each layout, and the choice that `--layout auto` makes."""

import sys
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from flax import nnx

from jgraph.config.fields import without_effect
from jgraph.config.parallel import CutSettings, LayoutName, Placed, layout_on
from jgraph.data import Dataset, HeteroDataset, HeteroGraph
from jgraph.distributed import coordination
from jgraph.distributed.devices import device_memory, take_devices
from jgraph.errors import InputError
from jgraph.graph import Graph
from jgraph.kernels import targets
from jgraph.loaders import Batch
from jgraph.planner import cost_model
from jgraph.planner.abstract_graph import (
    AbstractShare,
    abstract_rows,
    abstract_share,
    abstract_typed_share,
)
from jgraph.planner.sampled import Sampling
from jgraph.sharding import comm_volume
from jgraph.sharding.hetero import ShardedHeteroGraph
from jgraph.sharding.layout import Edges
from jgraph.training.losses import Measure
from jgraph.training.train_state import State, TrainState
from jgraph.training.train_step import TrainStep

MOST_DEVICES = 1024
_MOST_BYTES_A_VALUE = 200
"""No step holds more for each hidden value of each layer."""


class Problem(NamedTuple):
    """`dataset` is the graph that is trained on, as the `model` takes it."""

    dataset: Dataset
    model: nnx.Module
    loss: Measure
    gpu: targets.GpuName | None = None
    """The one whose memory is asked for, if not that of this machine's devices."""
    sampling: Sampling | None = None
    """Given if the task could train on samples instead."""


@dataclass(eq=False)
class Cost:
    """Of one step on one layout. Each figure is worked out when it is first asked for."""

    problem: Problem
    layout: LayoutName
    devices: int
    cut: CutSettings

    @property
    def flags(self) -> str:
        copies = f" --replication {self.cut.replication}" * (self.layout == "grid")
        return f"--layout {self.layout}{copies}"

    @property
    def imbalance(self) -> float:
        return self._share.imbalance

    @cached_property
    def bytes_sent(self) -> int:
        shape, permuting = self._share.mesh_shape, self._share.permuting
        return round(
            sum(comm_volume.sent_by(run._replace(mesh=shape), permuting) for run in self._runs)
        )

    @cached_property
    def memory(self) -> int:
        """XLA's figure for one device's arguments, results and temporaries."""
        step, (state, batch) = self._step
        if (gpu := self.problem.gpu) is None:
            return targets.peak_bytes(step.jitted.lower(state, batch).compile())
        graph: Any = batch.graph
        if isinstance(graph, ShardedHeteroGraph):
            mesh = targets.moved_to(gpu, graph[graph.node_types[0]])[1]
            graph = graph._map(lambda _, own: targets.moved_to(gpu, own)[0])
        else:
            graph, mesh = targets.moved_to(gpu, graph)
        batch = batch._replace(graph=graph)
        return targets.peak_bytes(targets.compile_for(gpu, step.update, state, batch, mesh=mesh))

    def fits(self, available: float) -> bool:
        """A step that would fit even if it freed nothing need not be compiled."""
        results = sum(run.times * comm_volume.bytes_of(run.equation.outvars) for run in self._runs)
        held = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(self._step[1]))
        return results + held <= available or self.memory <= available

    def seconds(self, rates: cost_model.Speeds) -> float:
        computing = cost_model.compute_seconds(self._runs, rates, self._share.is_clustered)
        if self.devices == 1 or rates.link is None:
            return computing
        params, by_node = self._step[1][0].params, self._step[0].train_state.by_node
        gradients = sum(params[name].nbytes for name in params if name not in by_node)
        return computing + (self.bytes_sent / self.devices + 2 * gradients) / rates.link

    @cached_property
    def _share(self) -> AbstractShare:
        whole, layout = self.problem.dataset.graph, layout_on(self.cut, self.layout, self.devices)
        if isinstance(whole, HeteroGraph):
            return abstract_typed_share(whole, layout)
        return abstract_share(
            Edges(whole.senders, whole.receivers, int(np.sum(whole.n_node))), layout
        )

    @cached_property
    def _step(self) -> tuple[TrainStep, tuple[State, Batch]]:
        (dataset, model, measure), graph = self.problem[:3], self._share.graph

        def loss(model: nnx.Module, batch: Batch) -> jax.Array:
            return measure(model(batch.graph), batch.labels, batch.mask)

        def by_node(nodes: Graph, values: Any) -> Any:
            return abstract_rows(values, nodes.node_ids, nodes.tiling.node_sharding)

        if isinstance(dataset, HeteroDataset):
            features = {name: dataset.graph.features(name) for name in graph.node_types}
            graph = graph.replace({name: by_node(graph[name], features[name]) for name in features})
            nodes, state = graph[dataset.node_type], TrainState(model, graph)
        else:
            edges = abstract_rows(dataset.graph.edges, graph.edge_ids, None)
            nodes = graph = graph.replace(nodes=by_node(graph, dataset.graph.nodes), edges=edges)
            state = TrainState(model)
        batch = Batch(graph, *by_node(nodes, (dataset.labels, dataset.splits["train"])))
        step = TrainStep(state, optax.adam(1.0), loss, nodes.tiling.node_sharding)
        return step, (step.train_state.state, batch)

    @cached_property
    def _runs(self) -> list[comm_volume.Run]:
        return list(comm_volume.runs(self._step[0].jitted, *self._step[1]))


def candidates(problem: Problem, devices: int, halo: CutSettings) -> list[Cost]:
    """Single on one device. On more: Halo, Grid at each replication, and Sequence if untyped."""
    if devices == 1:
        return [Cost(problem, "single", 1, halo)]
    copies = (count for count in range(1, devices + 1) if devices % count == 0)
    grids = [Cost(problem, "grid", devices, CutSettings(replication=count)) for count in copies]
    costs = [Cost(problem, "halo", devices, halo), *grids]
    if isinstance(problem.dataset, HeteroDataset):
        return costs
    return [*costs, Cost(problem, "sequence", devices, halo)]


def verdict(
    costs: list[Cost], rates: cost_model.Speeds, available: float
) -> tuple[Cost | None, str]:
    """The fastest that fits, and why; or None, and what would fit."""
    ranked = sorted(costs, key=lambda cost: cost.seconds(rates))
    if (best := next((cost for cost in ranked if cost.fits(available)), None)) is None:
        why_not = _what_would_fit(min(costs, key=lambda cost: cost.memory), available)
        sampling = costs[0].problem.sampling
        return None, why_not if sampling is None else f"{why_not}. {sampling.advice(available)}"

    def step(cost: Cost) -> str:
        return f"{1e3 * cost.seconds(rates):,.1f} ms"

    place = ranked.index(best)
    why = [f"{best.flags} is the fastest that fits, at an estimated {step(best)} a step"]
    why += [f"{cost.flags} does not fit" for cost in ranked[:place]]
    why += [f"next is {cost.flags}, at {step(cost)}" for cost in ranked[place + 1 :][:1]]
    return best, "; ".join(why)


def _what_would_fit(least: Cost, available: float) -> str:
    needs = (
        f"no layout fits on {least.devices} device(s) of {available / 1e9:,.3g} GB: the smallest, "
        f"{least.flags}, needs {least.memory / 1e9:,.3g} GB on each."
    )
    devices = least.devices * 2 ** int(np.ceil(np.log2(least.memory / available)))
    while devices <= MOST_DEVICES:
        for cost in candidates(least.problem, devices, least.cut)[:2]:
            if cost.memory <= available:
                return f"{needs} {devices} such devices would do, with {cost.flags}"
        devices *= 2
    return f"{needs} Even {MOST_DEVICES:,} would not do; lower --hidden or --layers"


def chosen(config: Placed, problem: Problem, depth: int, width: int, shown: bool) -> Placed:
    """Checked settings whose layout was `auto`, with the planner's in its place.

    A flag that only one layout has leaves no choice. `depth` and `width` bound the model's.
    """
    devices, graph = config.devices or 1, problem.dataset.graph
    available = coordination.on_first(partial(device_memory, devices))
    if isinstance(graph, HeteroGraph):  # A relation may hold a row for each of its senders.
        nodes = sum(map(graph.num_nodes, [*graph.nodes, *(key[0] for key in graph.edges)]))
        edges = sum(len(senders) for senders, _ in graph.edges.values())
    else:
        nodes, edges = int(graph.n_node.sum()), int(graph.n_edge.sum())
    values = nodes * max(width, problem.dataset.classes) + edges
    if devices == 1 and values * depth * _MOST_BYTES_A_VALUE < available:
        return config
    costs = [
        cost
        for cost in candidates(problem, devices, config)
        if not without_effect(replace(config, layout=cost.layout))
    ]
    best, why = verdict(costs, cost_model.measure(take_devices(devices)), available)
    if best is None:
        raise InputError(f"{why}. Naming a --layout skips this check")
    if shown:
        print(why, file=sys.stderr)
    return replace(config, layout=best.layout, replication=best.cut.replication)
