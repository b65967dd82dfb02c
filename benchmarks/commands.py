"""Whole jobs beside PyG's: a command from start to exit, and an epoch with its batching."""

import json
import statistics
import tempfile
import time
from pathlib import Path

import pandas as pd
import tyro

from benchmarks.cases import CASES, DROPOUT, LEARNING_RATE
from benchmarks.processes import Allocator, run_module, save_graph

_GIN = "--preset", "nci1", "--batch-size", 128, "--epochs", 10, "--no-progress"


def main(data: Path, epochs: int = 200, repeats: int = 3, allocator: Allocator = "tuned") -> None:
    """Print the median of each one's seconds. jgraph's command also saves checkpoints and a plot.

    Args:
        data: a folder with planetoid/ and tu/NCI1.zip.
        epochs: of the GCN, each with an evaluation.
        repeats: how often each command runs.
        allocator: glibc's settings, the same for both.
    """

    def timed(*command: object) -> tuple[float, str]:
        start = time.perf_counter()
        printed = run_module(*command, allocator=allocator)  # type: ignore[arg-type]
        return time.perf_counter() - start, printed

    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for graph in "cora", "pubmed":
            save_graph(graph, data, path := folder / f"{graph}.npz")
            flags = ["--data", path, "--model", "gcn", "--no-rescale"]
            flags += ["--hidden", CASES[f"gcn-{graph}"].hidden, "--epochs", epochs]
            flags += ["--dropout", DROPOUT, "--lr", LEARNING_RATE, "--weight-decay", 0]
            pairs = [
                (
                    timed("jgraph", "nodes", *flags, "--out", folder / f"{graph}-{turn}")[0],
                    timed("benchmarks.with_pyg", f"gcn-{graph}", path, epochs)[0],
                )
                for turn in range(repeats)
            ]
            rows.append(
                [f"GCN on {graph}, whole", *map(statistics.median, zip(*pairs, strict=True))]
            )
        gin = "--data", data / "tu/NCI1.zip", *_GIN
        ours = json.loads(timed("jgraph", "graphs", *gin, "--out", folder / "gin")[1])
        theirs = float(timed("benchmarks.gin_with_pyg", *gin)[1])
        rows.append(["GIN on NCI1, an epoch", ours["epoch_seconds"], theirs])
    table = pd.DataFrame(rows, columns=["job", "jgraph s", "PyG s"])
    table["speed-up"] = table["PyG s"] / table["jgraph s"]
    print(table.to_string(index=False, float_format="{:.3f}".format))


if __name__ == "__main__":
    tyro.cli(main)
