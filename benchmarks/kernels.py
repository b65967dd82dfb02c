"""Each kernel's share of the memory bandwidth, on the large synthetic graph."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import pandas as pd
import tyro

import jgraph
from benchmarks.cases import SYNTHETIC
from jgraph.kernels import choice, quantiser
from jgraph.kernels.operands import Factors
from jgraph.kernels.products import peaks, product


def best_seconds(run: Callable[[], Any]) -> float:
    def once() -> float:
        start = time.perf_counter()
        jax.block_until_ready(run())
        return time.perf_counter() - start

    return min(once() for _ in range(8))


def bandwidth() -> float:
    """The bytes a second that XLA reads and writes when it adds 1 to 512 MiB in place."""
    held, add = [jnp.zeros(2**27)], jax.jit(lambda values: values + 1, donate_argnums=0)

    def run() -> Any:
        held[0] = add(held[0])
        return held[0]

    return 2 * 2**29 / best_seconds(run)


def main(kernels: choice.Name = "auto") -> None:
    """A kernel's least bytes are its inputs and results, each once.

    Args:
        kernels: as for python -m jgraph nodes.
    """
    graph: Any = jgraph.shard(jgraph.data.community_graph(*SYNTHETIC["large"][:2]).graph)
    key, tile = jax.random.key(0), graph.tiling.tile
    x = jax.random.normal(key, (len(graph.node_ids), 256))
    q, k, v = (x[:, start : start + 64].reshape(-1, 4, 16) for start in (0, 64, 128))
    packed = quantiser.quantise(x, 1, jnp.uint32(0))
    one_way, both_ways = tile.by_receiver, (tile.by_receiver, tile.by_sender)

    def with_gradient(graph: jgraph.Graph, *rows: jax.Array) -> Any:
        result, backward = jax.vjp(partial(jgraph.attend, graph), *rows)
        return result, backward(result)

    # The function, its dense inputs, the tables that it reads, and the columns for each edge.
    cases: dict[str, tuple[Any, Any, Any, int]] = {
        "sum": (
            lambda g, x: product(g.tiling.tile, Factors(None, x), "receivers"),
            [x],
            one_way,
            256,
        ),
        "maximum": (lambda g, x: peaks(g.tiling.tile, None, x), [x], one_way, 256),
        "edge dots": (
            lambda g, *two: product(g.tiling.tile, Factors(None, *two), "edges"),
            [x, -x],
            one_way,
            256,
        ),
        "attention": (jgraph.attend, [q, k, v], one_way, 128),
        "attention, with gradient": (with_gradient, [q, k, v], both_ways, 3 * 128),
        "dropout": (lambda g, x: jgraph.dropout(g, x, 0.5, key), [x], None, 0),
        "quantise, 1 bit": (lambda _, x: quantiser.quantise(x, 1, jnp.uint32(0)), [x], None, 0),
        "dequantise": (lambda _, rows: quantiser.dequantise(rows, 1, 256), [packed], None, 0),
    }
    limit, rows = bandwidth(), []
    with jgraph.kernels.use(kernels):
        for name, (function, inputs, tables, columns) in cases.items():
            run = partial(jax.jit(function), graph, *inputs)
            least = sum(leaf.nbytes for leaf in jax.tree.leaves((inputs, tables, run())))
            seconds = best_seconds(run)
            gathered = 4 * columns * graph.num_edges / seconds
            rows.append(
                (name, 1e3 * seconds, 100 * least / seconds / limit, 100 * gathered / limit)
            )
    table = pd.DataFrame(rows, columns=["kernel", "ms", "least bytes %", "gathered rows %"])
    print(f"bandwidth: {limit / 1e9:.1f} GB/s\n{table.round(1).to_string(index=False)}")


if __name__ == "__main__":
    tyro.cli(main)
