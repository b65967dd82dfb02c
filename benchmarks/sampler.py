"""The ego-graph sampler's speed, and whether training waits for it or grows in memory."""

import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import tyro

import jgraph
from benchmarks.cases import SYNTHETIC
from jgraph.sampling.subgraphs import Symmetrised, ego_graphs
from jgraph.tasks import pretrain


def main(sampled: int = 40_000, trained: int = 1280, epochs: int = 6) -> None:
    """On the synthetic graph of 169,343 nodes, with pretrain's defaults and an empty cache.

    Args:
        sampled: how many ego graphs the sampler is timed on.
        trained: the roots in an epoch of GraphMAE.
        epochs: how many epochs are trained.
    """
    nodes, edges, features, classes = SYNTHETIC["large"]
    dataset = jgraph.data.community_graph(nodes, edges, features=features, classes=classes)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JGRAPH_CACHE"] = folder
        graph, sizes = (
            Symmetrised(dataset.graph),
            (pretrain.Config.ego_size, pretrain.Config.pushes),
        )
        start = time.perf_counter()
        found = ego_graphs(graph, np.arange(sampled), *sizes, progress=False)
        print(
            f"{sampled / (time.perf_counter() - start):,.0f} ego graphs a second, with a mean of "
            f"{found.n_node.mean():.0f} nodes and {found.n_edge.mean():.0f} edges"
        )
        data, out = Path(folder) / "graph.npz", Path(folder) / "run"
        ends = np.array([dataset.graph.senders, dataset.graph.receivers])
        x, mask = np.asarray(dataset.graph.nodes), np.arange(nodes) < trained
        np.savez(data, x=x, y=dataset.labels, edge_index=ends, train_mask=mask)
        unscored = pretrain.Config(data=(str(data),), probe=False, few_shot=False)
        pretrain.run(replace(unscored, sampling="ego", epochs=epochs, out=out))
        table = pd.read_csv(out / "metrics.csv")[["epoch", "loss", "seconds", "waiting", "memory"]]
    table["share waiting"] = table.waiting / table.seconds
    print(table.to_string(index=False, float_format="{:.3f}".format))


if __name__ == "__main__":
    tyro.cli(main)
