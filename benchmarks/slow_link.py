"""Lossy halos between two network namespaces, over a link that is slowed on purpose."""

import contextlib
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import tyro

from benchmarks import hosts
from benchmarks.processes import save_graph

_ADDRESSES = "192.168.77.1", "192.168.77.2"
_VARIANTS = {
    "fp32, pipelined": ["--pipeline"],
    "int1": ["--exchange", "int1"],
    "int1, pipelined": ["--exchange", "int1", "--pipeline"],
}


def _shell(command: str) -> None:
    subprocess.run(command.split(), check=True)


@contextlib.contextmanager
def _namespaces() -> Iterator[list[str]]:
    """Two, joined to each other and to nothing else."""
    names = [f"jgraph-{os.getpid()}-{own}" for own in range(2)]
    with contextlib.ExitStack() as stack:
        for name in names:
            _shell(f"ip netns add {name}")
            stack.callback(_shell, f"ip netns delete {name}")
        _shell(f"ip -n {names[0]} link add wire type veth peer name wire netns {names[1]}")
        for name, address in zip(names, _ADDRESSES, strict=True):
            _shell(f"ip -n {name} address add {address}/24 dev wire")
            _shell(f"ip -n {name} link set wire up")
            _shell(f"ip -n {name} link set lo up")
        yield names


def main(exchanging: float = 0.96, epochs: int = 2) -> None:
    """A 3 × 256 GCN on the large synthetic graph, in two processes. Needs root on Linux.

    Args:
        exchanging: the link is slowed until fp32 should spend this share of an epoch on it.
        epochs: the last one is timed. int1 runs four times as many, and gives their median.
    """
    with tempfile.TemporaryDirectory() as name, _namespaces() as spaces:
        folder = Path(name)
        print(save_graph("large", None, data := folder / "graph.npz"), flush=True)
        cut = "--data", data, "--devices", 2, "--out", (parts := folder / "parts")
        hosts.finish(
            hosts.start(1, ["-m", "jgraph", "partition", *cut], log := folder / "log"), log
        )

        def inside(own: int) -> list[str]:
            """Gloo listens on the address that the host's name stands for."""
            named = "unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', _ADDRESSES[own]
            return ["ip", "netns", "exec", spaces[own], *named]

        def epoch(flags: list[str], count: int) -> tuple[float, int]:
            out = Path(tempfile.mkdtemp(dir=folder))
            train = ["-m", "jgraph", "nodes", "--data", parts, "--layers", 3, "--hidden", 256]
            train += [*flags, "--epochs", count, "--eval-every", count, "--out", out]
            hosts.finish(hosts.start(2, train, log, _ADDRESSES[0], inside), log)
            seconds = pd.read_csv(out / "metrics.csv").seconds[1:].median()
            return seconds, json.loads((out / "result.json").read_text())["bytes_per_epoch"]

        unslowed, sent = epoch([], 4 * epochs)
        wanted = unslowed * exchanging / (1 - exchanging)
        bits = 8 * sent / wanted  # Gloo sends in one direction at a time.
        for _ in range(3):
            limit = f"tbf rate {round(bits)} burst 128kb latency 400ms"
            for space in spaces:
                _shell(f"tc -n {space} qdisc replace dev wire root {limit}")
            found = {"fp32": epoch([], epochs)}
            share = 1 - unslowed / (slowest := found["fp32"][0])
            print(f"at {bits / 1e6:.1f} Mbit/s fp32 exchanges {share:.1%} of the time", flush=True)
            if abs(share - exchanging) < 0.01:
                break
            bits *= (slowest - unslowed) / wanted
        for variant, flags in _VARIANTS.items():
            found[variant] = epoch(flags, epochs * (4 if "int1" in variant else 1))
    table = pd.DataFrame(found, ["seconds", "bytes"]).T
    table["speed-up"] = slowest / table.seconds
    speed = 8 * sent / (slowest - unslowed) / 1e6
    print(f"unslowed, an epoch takes {unslowed:.2f} s. Slowed, rows move at {speed:.1f} Mbit/s")
    print(table.to_string(float_format="{:,.2f}".format))


if __name__ == "__main__":
    tyro.cli(main)
