"""Each process's peak memory on a partitioned graph, beside that of one process with all of it."""

import re
import tempfile
import time
from pathlib import Path

import tyro

from benchmarks import hosts


def main(nodes: int = 1_000_000, processes: int = 4, hidden: int = 256) -> None:
    """Train a 3-layer GCN for 2 epochs. Idle is the same command on 100 nodes. Needs Linux.

    Args:
        nodes: of the synthetic graph, which has 14 edges and 128 features for each.
        processes: each has one device.
        hidden: the width of the hidden layers.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def peaks(size: int, count: int) -> list[float]:
            parts, log = folder / f"{size}-{count}", folder / "log"
            data = f"synthetic:nodes={size},features=128,classes=40"
            cut = ["--devices", count, "--partitioner", "streaming", "--out", parts]
            hosts.finish(
                hosts.start(1, ["-m", "jgraph", "partition", "--data", data, *cut], log), log
            )
            train = ["-m", "jgraph", "nodes", "--data", parts, "--model", "gcn"]
            train += ["--layers", 3, "--hidden", hidden]
            started = hosts.start(count, [*train, "--epochs", 2, "--out", f"{parts}-run"], log)
            found = [0.0] * count
            while any(process.poll() is None for process in started):
                for own, process in enumerate(started):
                    status = Path(f"/proc/{process.pid}/status")
                    for kib in re.findall(
                        r"VmHWM:\s*(\d+)", status.read_text() if status.exists() else ""
                    ):
                        found[own] = int(kib) / 1024
                time.sleep(0.05)
            hosts.finish(started, log)
            return found

        above = []
        for count in 1, processes:
            idle, busy = peaks(100, count), peaks(nodes, count)
            above.append(max(busy) - min(idle))
            print(
                f"{count} process(es): idle {min(idle):,.0f} MiB, peaks",
                *map(round, busy),
                flush=True,
            )
    print(f"above idle, the largest is {above[1] / above[0]:.0%} of a single process's")


if __name__ == "__main__":
    tyro.cli(main)
