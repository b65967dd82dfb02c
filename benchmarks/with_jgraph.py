"""The step of `python -m jgraph nodes`, on one device or on Halo."""

from functools import partial
from pathlib import Path
from typing import Any

import jax
from flax import nnx

import jgraph
from benchmarks.cases import DROPOUT, LEARNING_RATE, Case, Prepared, layer_sizes
from jgraph.config.parallel import use_kernels
from jgraph.kernels.targets import peak_bytes
from jgraph.tasks import nodes
from jgraph.tasks.task_model import TaskModel


class AttentionLayer(nnx.Module):
    """What PyG's TransformerConv computes: attention over the in-edges, plus a dense skip."""

    def __init__(
        self, width: int, out_width: int, heads: int, rngs: nnx.Rngs, dtype: Any = None
    ) -> None:
        linear = partial(jgraph.layers.Linear, width, out_width, dtype=dtype, rngs=rngs)
        self.query, self.key, self.value, self.skip = (linear() for _ in range(4))
        self.heads = heads

    def __call__(self, graph: jgraph.Graph, x: jax.Array) -> jax.Array:
        q, k, v, skip = jgraph.layers.project(graph, x, self.query, self.key, self.value, self.skip)
        by_head = (rows.reshape(len(x), self.heads, -1) for rows in (q, k, v))
        return jgraph.attend(graph, *by_head).reshape(len(x), -1) + skip


class AttentionNetwork(nnx.Module):
    def __init__(self, sizes: list[tuple[int, int, int]], rngs: nnx.Rngs, dtype: Any) -> None:
        self.layers = nnx.List(AttentionLayer(*own, rngs, dtype) for own in sizes)
        self.dropout = jgraph.layers.Dropout(DROPOUT, rngs=rngs)

    def __call__(self, graph: jgraph.Graph, *_: None) -> jax.Array:
        h = graph.nodes
        for depth, layer in enumerate(self.layers):
            h = layer(graph, self.dropout(graph, h, relu=depth > 0, lazy=True))
        return h


def prepare(case: Case, data: Path, devices: str = "1", dtype: Any = "float32") -> Prepared:
    config = nodes.Config(
        data=str(data),
        model="gat" if case.model == "attention" else case.model,
        layers=case.layers,
        hidden=case.hidden,
        heads=case.heads if case.heads > 1 else None,
        dropout=DROPOUT,
        lr=LEARNING_RATE,
        weight_decay=0,
        layout="single" if devices == "1" else "halo",
        devices=int(devices),
        dtype=dtype,
        progress=False,
    )
    config = nodes.checked(config)
    job = nodes.make_job(source := nodes.load(config), config)
    if case.model == "attention":
        sizes = layer_sizes(case, source.width, source.classes)
        assert isinstance(job.model, TaskModel)
        job.model.network = AttentionNetwork(sizes, nnx.Rngs(config.seed), dtype)
    trainer = job.trainer()

    def step() -> float:
        with use_kernels(config):
            return trainer.train(1)["loss"] or 0.0

    def memory() -> dict[str, float]:
        compiled = trainer.step.compiled(next(trainer.batches(1)))[0]
        sizes = compiled.memory_analysis()
        assert sizes is not None
        peak = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
        found = {"temporary": sizes.temp_size_in_bytes, "arrays": peak_bytes(compiled)}
        found |= {"device_peak": peak} if peak else {}
        return {name: size / 2**20 for name, size in found.items()}

    return step, memory
