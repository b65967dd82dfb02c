"""Converting, training on and predicting a synthetic graph under a cap on private memory.

Linux only. Each command starts with none of its input in the page cache, which is not capped.
"""

import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet
import tyro

from jgraph.data.in_edges import in_runs
from jgraph.data.io.array_files import write_pieces

_WIDTH, _CLASSES, _COMMUNITY, _INSIDE, _LABELLED = 128, 40, 500, 0.85, 40_000
_EDGES_A_NODE = 20


def main(
    folder: Path,
    nodes: int = 10_000_000,
    cap: float = 2.0,
    batch_size: int = 256,
    named: bool = False,
    commands: tuple[str, ...] = ("partition", "nodes", "predict"),
) -> None:
    """Print each command's time and memory.

    Args:
        folder: where to work. Ten million nodes need 45 GB.
        nodes: each has 20 edges on average, and 128 features.
        cap: the GB of private memory that a command may map (RLIMIT_DATA).
        batch_size: the seeds of a step of GraphSAGE 3 × 256, with fan-outs 15 10 5.
        named: give the nodes names and a table of features, so that ids must be joined.
        commands: the first so many of the three.
    """
    with tempfile.TemporaryDirectory(dir=folder) as name:
        (files := (work := Path(name)) / "files").mkdir()
        write_files(files, nodes, named)
        print(f"files: {gigabytes(files):.2f} GB", flush=True)
        model = f"--model graphsage --hidden 256 --fanout 15 10 5 --batch-size {batch_size}"
        flags = {
            "partition": "--data files --out graph",
            "nodes": f"--data graph {model} --lr 0.003 --epochs 2 --eval-every 2 --out run",
            "predict": "--run run --out predictions.parquet",
        }
        for command in commands:
            result = run(work, [command, *flags[command].split()], int(1e9 * cap))
            if command == "partition":
                edges = json.loads((work / "graph" / "partition.json").read_text())["num_edges"]
                print(f"  {edges:,} edges, in a folder of {gigabytes(work / 'graph'):.2f} GB")
            elif command == "nodes":
                steps = -(-0.6 * _LABELLED // batch_size)
                each = pd.read_csv(work / "run" / "metrics.csv").seconds / steps
                print(
                    f"  a batch: {each[0]:.3f} s, then {each[1]:.3f} s",
                    f"; test accuracy {result['test_score']:.3f}",
                    sep="",
                )
            else:
                size = (work / "predictions.parquet").stat().st_size
                print(f"  {result['rows']:,} rows, in {size / 1e9:.2f} GB")


def write_files(folder: Path, nodes: int, named: bool) -> None:
    """Node v is in community v mod their number, so that a community's rows lie far apart."""
    rng, communities = np.random.default_rng(0), nodes // _COMMUNITY
    means = rng.standard_normal((_CLASSES, _WIDTH), np.float32) / np.float32(_WIDTH**0.5)

    def ids(numbers: np.ndarray) -> pa.Array:
        texts = pa.array(numbers).cast(pa.string())
        return pyarrow.compute.binary_join_element_wise("n", texts, "") if named else texts

    def features(run: slice) -> np.ndarray:
        classes = np.arange(run.start, run.stop) % communities % _CLASSES
        return rng.standard_normal((len(classes), _WIDTH), np.float32) + means[classes]

    schema = pa.schema(dict.fromkeys(["source", "target"], pa.string()))
    plain = pyarrow.csv.WriteOptions(quoting_style="none")
    with pyarrow.csv.CSVWriter(folder / "edges.csv", schema, write_options=plain) as writer:
        for run in in_runs(int(1.017 * nodes * _EDGES_A_NODE / 2)):  # Some are repeats.
            first, other = rng.integers(nodes, size=(2, run.stop - run.start))
            inside = first % communities + communities * rng.integers(_COMMUNITY, size=len(first))
            second = np.where(rng.random(len(first)) < _INSIDE, inside, other)
            writer.write_table(pa.table([ids(first), ids(second)], schema))
    runs = list(in_runs(nodes, 2**16))
    if named:
        schema = pa.schema({"id": pa.string(), "x": pa.list_(pa.float32(), _WIDTH)})
        with pyarrow.parquet.ParquetWriter(folder / "features.parquet", schema) as table:
            for run in runs:
                rows = pa.FixedSizeListArray.from_arrays(features(run).ravel(), _WIDTH)
                table.write_table(pa.table([ids(np.arange(run.start, run.stop)), rows], schema))
    else:
        write_pieces(folder / "features.npy", map(features, runs), np.float32, (_WIDTH,))
    labelled = rng.choice(nodes, _LABELLED, replace=False)
    labels = pa.table({"id": ids(labelled), "label": labelled % communities % _CLASSES})
    pyarrow.csv.write_csv(labels, folder / "labels.csv")


def run(work: Path, arguments: list[str], cap: int) -> dict:
    os.sync()
    for path in filter(Path.is_file, work.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    start, free = time.perf_counter(), free_bytes(work)
    process = subprocess.Popen(
        [sys.executable, "-m", "jgraph", *arguments, "--no-progress"],
        cwd=work,
        env=os.environ | {"TMPDIR": str(work), "ARROW_DEFAULT_MEMORY_POOL": "system"},
        stdout=subprocess.PIPE,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)),
    )
    peaks = {"RssAnon": 0, "VmData": 0, "disk": 0}
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        for name, kilobytes in re.findall(r"(RssAnon|VmData):\s*(\d+)", status):
            peaks[name] = max(peaks[name], 1024 * int(kilobytes))
        peaks["disk"] = max(peaks["disk"], free - free_bytes(work))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"{arguments[0]} failed")
    figures = ", ".join(f"{name} {peak / 1e9:.2f} GB" for name, peak in peaks.items())
    print(f"{arguments[0]}: {time.perf_counter() - start:.0f} s; at most {figures}", flush=True)
    return json.loads(process.communicate()[0])


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def gigabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.iterdir()) / 1e9


if __name__ == "__main__":
    tyro.cli(main)
