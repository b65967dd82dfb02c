"""Starting the processes of one run on this machine."""

import os
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path


def start(
    count: int,
    command: Sequence[object],
    log: Path,
    before: Callable[[int], Sequence[str]] = lambda _: (),
) -> list[subprocess.Popen[bytes]]:
    """`python *command` in `count` processes, each behind what `before` gives for its id."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        joint = "--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", count
    flags = [(*joint, "--process-id", own) if count > 1 else () for own in range(count)]
    with log.open("w") as file:
        return [
            subprocess.Popen(
                [*before(own), sys.executable, *map(str, [*command, *flags[own]])],
                stdout=file,
                stderr=file,
                env=os.environ | {"JAX_PLATFORMS": "cpu"},
            )
            for own in range(count)
        ]


def finish(processes: Sequence[subprocess.Popen[bytes]], log: Path) -> None:
    if {process.wait() for process in processes} != {0}:
        sys.exit(f"the run failed:\n{log.read_text()}")
