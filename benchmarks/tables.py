"""Loading a synthetic edge list from CSV, beside `pandas.read_csv` of the same file."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import tyro

import jgraph

Ids = Literal["dense", "sparse", "text"]


def main(
    edges: tuple[int, ...] = (1_000_000, 10_000_000),
    ids: tuple[Ids, ...] = ("dense", "sparse", "text"),
    repeats: int = 2,
    only: tuple[Literal["pandas", "jgraph"], Path] | None = None,
) -> None:
    """Print the best seconds, and the peak MB above the imports. Each figure has its own process.

    Args:
        edges: the rows of each file. There are a tenth as many nodes, and ends are uniform.
        ids: numbers from 0, numbers with wide gaps, or strings.
        repeats: how often each reader runs.
        only: time this reader on this file, in this process.
    """
    if only is not None:
        print(*_measure(*only, repeats))
        return
    rows = []
    for kind, count in [(kind, count) for kind in ids for count in edges]:
        with tempfile.TemporaryDirectory() as folder:
            _write(path := Path(folder) / "edges.csv", count, kind)
            command = [sys.executable, "-m", "benchmarks.tables", f"--repeats={repeats}", "--only"]
            peer, own = (
                [*map(float, subprocess.check_output([*command, reader, path]).split())]
                for reader in ("pandas", "jgraph")
            )
        rows.append((kind, count, peer[0], own[0], own[0] / peer[0], own[1]))
    columns = ["ids", "edges", "pandas s", "jgraph s", "ratio", "jgraph MB"]
    print(pd.DataFrame(rows, columns=columns).round(2).to_string(index=False))


def _write(path: Path, count: int, kind: Ids) -> None:
    rng = np.random.default_rng(0)
    names = rng.choice(2**32 if kind == "sparse" else count // 10, count // 10, replace=False)
    ends = [pa.array(rng.choice(names, count)) for _ in range(2)]
    if kind == "text":
        ends = [pc.binary_join_element_wise("n", pc.cast(end, pa.string()), "") for end in ends]
    plain = pyarrow.csv.WriteOptions(quoting_style="none")
    pyarrow.csv.write_csv(pa.table(ends, ["source", "target"]), path, plain)


def _measure(reader: str, path: Path, repeats: int) -> tuple[float, float]:
    def peak() -> float:
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    before, seconds = peak(), []
    for _ in range(repeats):
        start = time.perf_counter()
        (pd.read_csv if reader == "pandas" else jgraph.load)(path)
        seconds.append(time.perf_counter() - start)
    return min(seconds), peak() - before


if __name__ == "__main__":
    tyro.cli(main)
