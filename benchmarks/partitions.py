"""The streaming partitioner's cut beside METIS's, and the padding of the halos."""

import time
from typing import Any

import numpy as np
import pandas as pd
import tyro

import jgraph
from jgraph.sharding.layout import Edges
from jgraph.sharding.layouts.halo_schedule import HaloSchedule
from jgraph.sharding.partition.partitioners import parts_by


def main(data: tuple[str, ...], parts: int = 8) -> None:
    """Padding is the rows that travel beyond the real ones, in percent of those.

    Args:
        data: the graphs, as for python -m jgraph nodes.
        parts: how many.
    """
    rows = []
    for name in data:
        dataset = jgraph.load(name)
        whole: Any = dataset.graph
        edges = Edges(whole.senders, whole.receivers, len(dataset.labels))
        for method in "metis", "streaming":
            start = time.perf_counter()
            owners = parts_by(method, edges, parts, "volume", 0)  # type: ignore[arg-type]
            seconds, needed = time.perf_counter() - start, np.zeros((edges.nodes, parts), bool)
            needed[edges.senders, owners[edges.receivers]] = True
            lengths = np.stack([needed[owners == part].sum(0) for part in range(parts)])
            np.fill_diagonal(lengths, 0)
            wiring, even = HaloSchedule.of(lengths), parts * (parts - 1) * lengths.max()
            rows.append(
                {
                    "data": dataset.name,
                    "method": method,
                    "s": seconds,
                    "edges cut %": 100 * np.mean(owners[edges.senders] != owners[edges.receivers]),
                    "largest / mean": np.bincount(owners).max() * parts / edges.nodes,
                    "halo rows": lengths.sum(),
                    "padded to the longest %": 100 * (even / lengths.sum() - 1),
                    "as sent %": 100 * (wiring.sent / lengths.sum() - 1),
                    "rounds": len(wiring.rounds or [wiring]),
                }
            )
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.2f}".format))


if __name__ == "__main__":
    tyro.cli(main)
