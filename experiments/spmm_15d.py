"""CAGNET's 1.5D multiplication: time, memory and bytes over P and c, beside the formulas."""

import statistics
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import tyro
from jax.sharding import Mesh
from matplotlib.figure import Figure
from tqdm.auto import tqdm

import jgraph
from experiments.report import new_folder, write_report
from jgraph.cli import exit_status
from jgraph.config import fields
from jgraph.config.fields import option
from jgraph.distributed.devices import take_devices
from jgraph.sharding import Grid, bytes_sent
from jgraph.sharding.layouts import grid


@dataclass(frozen=True)
class Config:
    """Time Z = AH and its gradient AᵀG on each grid of P devices with replication c."""

    data: str = "synthetic:nodes=20000,edges=400000"
    """The graph, as for python -m jgraph nodes."""
    width: int = option(128, minimum=1)
    """The columns of H."""
    devices: tuple[int, ...] = (1, 2, 4, 8)
    """The values of P."""
    replication: tuple[int, ...] = (1, 2, 4)
    """The values of c. Each runs with every P that it divides."""
    exchange: tuple[grid.Exchange, ...] = ("dense", "sparse")
    """Whole blocks in random order, or listed rows after METIS."""
    repeats: int = option(9, minimum=1)
    """How many runs the median time is taken over."""
    out: Path | None = None
    """The folder for the table and the plot; by default a new one under results/."""


def formula_bytes(nodes: int, width: int, devices: int, copies: int) -> int:
    """What all devices receive in one dense product: R − 1 blocks a row, and a ring all-reduce."""
    rows = devices // copies
    block = (nodes // rows + 1) * width * 4
    return rows * (rows - 1) * block + 2 * rows * (copies - 1) * block


def measure(graph: Any, layout: Grid, width: int, repeats: int) -> dict[str, float]:
    sharded = jgraph.shard(graph._replace(nodes=None, edges=None), layout)
    h = sharded.put(np.random.default_rng(0).random((sharded.num_nodes, width), np.float32))

    @jax.jit
    def both_ways(graph: jgraph.Graph, h: jax.Array) -> tuple[jax.Array]:
        z, backward = jax.vjp(lambda h: jgraph.aggregate(graph, h), h)
        return backward(z)

    compiled = both_ways.lower(sharded, h).compile()
    seconds = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        jax.block_until_ready(compiled(sharded, h))
        seconds.append(time.perf_counter() - start)
    memory: Any = compiled.memory_analysis()
    balance = sharded.balance()
    return {
        "ms": 1e3 * statistics.median(seconds[1:]),
        "sent MB": bytes_sent(both_ways, sharded, h) / 1e6,
        "temporary MB": memory.temp_size_in_bytes / 1e6,
        "block MB": h.addressable_shards[0].data.nbytes / 1e6,
        "largest/mean tile": balance.largest_to_mean,
        "edge padding": balance.edge_padding,
    }


def run(config: Config) -> pd.DataFrame:
    fields.check_values(config)
    grids = [(p, c) for p in config.devices for c in config.replication if 0 < c <= p and not p % c]
    if not (grids and config.exchange) or min(config.devices + config.replication) < 1:
        raise jgraph.InputError("no --replication divides any of --devices, which start from 1")
    devices = take_devices(max(config.devices))
    dataset = jgraph.load(config.data)
    folder = new_folder(config.out, "spmm_15d")
    nodes, rows = len(dataset.labels), []
    for exchange, (p, c) in tqdm([(one, pair) for one in config.exchange for pair in grids]):
        layout = Grid(Mesh(devices[:p].reshape(-1, c), ("row", "rep")), exchange=exchange)
        formulas = {
            "formula sent MB": 2 * formula_bytes(nodes, config.width, p, c) / 1e6,
            "formula block MB": (nodes * c // p + 1) * config.width * 4 / 1e6,
        }
        measured = measure(dataset.graph, layout, config.width, config.repeats)
        rows.append({"exchange": exchange, "P": p, "c": c} | measured | formulas)
    table = pd.DataFrame(rows)
    title = f"{dataset}\nAH and AᵀG at width {config.width}, on {devices[0].device_kind} devices"
    write_report(folder, title, table, _plot(table))
    return table


def _plot(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(12, 4), layout="constrained")
    panels = {
        "ms": "milliseconds",
        "temporary MB": "temporary MB on each device",
        "sent MB": "MB sent by all devices",
    }
    for axes, (column, label) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for (exchange, c), line in table.groupby(["exchange", "c"]):
            style = f"C{sorted(set(table.c)).index(c)}o" + ("-" if exchange == "dense" else "--")
            axes.plot(line.P, line[column], style, label=f"c = {c}, {exchange}")
        axes.set(xlabel="devices P", ylabel=label, xticks=table.P.unique(), ylim=0)
    axes.plot(table.P, table["formula sent MB"], "kx", markersize=10, label="formula, dense")
    axes.legend()
    return figure


@exit_status
def main(arguments: Sequence[str]) -> int:
    run(tyro.cli(Config, args=arguments, prog="python -m experiments.spmm_15d"))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
