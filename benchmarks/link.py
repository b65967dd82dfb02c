"""Two processes in a network namespace of their own, whose loopback device is slowed on purpose.

The kernel's token bucket does the slowing, to every packet alike. All connections and both
directions share its rate, so nothing gains by sending both ways at once. Needs root on Linux.
"""

import contextlib
import importlib
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tyro

from benchmarks import hosts
from jgraph.distributed import coordination
from jgraph.training.trainer import LoaderTrainer


class Epoch(NamedTuple):
    seconds: float
    sent: float
    """The bytes that jgraph reports."""
    carried: float
    """The bytes that the kernel counted, with headers, the loss and the weights' gradients."""


class Link(NamedTuple):
    """Both processes call its methods together."""

    namespace: str

    @contextlib.contextmanager
    def slowed(self, bits_a_second: float) -> Iterator[None]:
        qdisc = f"tc -n {self.namespace} qdisc"
        bucket = f"tbf rate {round(bits_a_second)} burst 128kb latency 400ms"
        coordination.on_first(lambda: _shell(f"{qdisc} add dev lo root {bucket}"))
        yield
        coordination.on_first(lambda: _shell(f"{qdisc} delete dev lo root"))

    def epoch(self, trainer: LoaderTrainer, count: int) -> Epoch:
        """The mean of `count` epochs by the wall clock, from an idle link until all has arrived."""
        before, start = self._carried(), time.perf_counter()
        for epoch in range(1, count + 1):
            row = trainer.train(epoch)
            for hook in trainer.hooks:
                hook.on_epoch(row)
            coordination.wait_for_all()  # As the training loop does.
        for hook in trainer.hooks:
            hook.snapshot()  # This waits for the rows in flight.
        seconds = max(coordination.gathered(time.perf_counter() - start))
        return Epoch(seconds / count, row["bytes"] or 0, (self._carried() - before) / count)

    def _carried(self) -> int:
        def count() -> int:
            (device,) = json.loads(_shell(f"ip -n {self.namespace} -json -stats link show lo"))
            return device["stats64"]["tx"]["bytes"]

        return coordination.on_first(count)


def run(module: str, **options: Any) -> None:
    """Call the module's `measure(link, **options)` in both, and print the text that it gives."""
    namespace = f"jgraph-{os.getpid()}"
    # Gloo listens on the address that the host's name stands for.
    named = "unshare", "--uts", "sh", "-c", 'hostname 127.0.0.1 && exec "$@"', "sh"
    inside = "ip", "netns", "exec", namespace, *named
    cores = sorted(map(str, os.sched_getaffinity(0)))

    def before(own: int) -> tuple[str, ...]:
        """As on two hosts, a process that waits leaves its cores idle, and not to the other."""
        return *inside, "taskset", "--cpu-list", ",".join(cores[own::2] or cores)

    _shell(f"ip netns add {namespace}")
    try:
        _shell(f"ip -n {namespace} link set lo up")
        with tempfile.TemporaryDirectory() as folder:
            log, report = Path(folder, "log"), Path(folder, "report")
            command = "-m", "benchmarks.link", module, json.dumps(options), namespace, report
            hosts.finish(hosts.start(2, command, log, before), log)
            print(report.read_text())
    finally:
        _shell(f"ip netns delete {namespace}")


def _shell(command: str) -> str:
    done = subprocess.run(command.split(), capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"{command} failed: {done.stderr}")
    return done.stdout


def _process(
    module: str,
    options: str,
    namespace: str,
    report: Path,
    /,
    coordinator: str,
    processes: int,
    process_id: int,
) -> None:
    coordination.join(coordinator, processes, process_id)
    measure: Callable[..., str] = importlib.import_module(module).measure
    text = measure(Link(namespace), **json.loads(options))
    if coordination.is_first():
        report.write_text(text)


if __name__ == "__main__":
    tyro.cli(_process)
