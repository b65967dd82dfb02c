"""Time one library on one case, in a process of its own, as its input asks."""

import importlib
import json
import re
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.cases import CASES

_SECONDS_A_TURN = 0.5
_COMPARED_STEP = 6
"""After the first. By default every library gets so far."""


def main(module: str, case: str, data: str, *variants: str) -> None:
    """`module` has `prepare(case, data, *variants)`, which gives a `Prepared`."""
    prepare = importlib.import_module(f"benchmarks.{module}").prepare
    seconds: list[float] = []
    for request in map(str.strip, sys.stdin):
        start, figures = time.perf_counter(), {}
        if request == "prepare":
            step, more_figures = prepare(CASES.get(case, case), Path(data), *variants)
            step()
            setup = time.perf_counter() - start
            losses = [step()]  # The allocator settles in the second step.
        while request == "time" and time.perf_counter() - start < _SECONDS_A_TURN:
            before = time.perf_counter()
            losses.append(step())
            seconds.append(time.perf_counter() - before)
        if request == "report":
            figures = (
                _figures(seconds)
                | {"setup": setup, "loss": losses[:_COMPARED_STEP][-1]}
                | more_figures()
            )
        print(json.dumps(figures), flush=True)


def peak_mib() -> float:
    """The most resident memory so far. Unlike getrusage's, it does not start from the parent's."""
    (peak_kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(peak_kib) / 1024


def _figures(seconds: list[float]) -> dict[str, Any]:
    return {"seconds": statistics.median(seconds), "peak": peak_mib()}


if __name__ == "__main__":
    main(*sys.argv[1:])
