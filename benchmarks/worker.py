"""Time one library on one case, in a process that imports no other."""

import importlib
import json
import re
import statistics
import sys
import time
from pathlib import Path

from benchmarks.cases import CASES


def main(library: str, case: str, data: str, steps: str) -> None:
    """A `library` such as pyg-narrow names a module, and a variant for its `prepare`."""
    module, *variant = library.split("-")
    prepare = importlib.import_module(f"benchmarks.with_{module.replace('halo', 'jgraph')}").prepare
    start = time.perf_counter()
    step, more_figures = prepare(CASES[case], Path(data), *variant)
    step()
    setup = time.perf_counter() - start
    step()  # The allocator settles in the second step.
    seconds: list[float] = []
    while len(seconds) < int(steps) or sum(seconds) < 1:
        start = time.perf_counter()
        loss = step()
        seconds.append(time.perf_counter() - start)
        if len(seconds) == int(steps):
            compared_loss = loss
    # Unlike getrusage, this peak does not start from the parent's.
    (peak_kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    figures = {"step": statistics.median(seconds), "peak": int(peak_kib) / 1024, "setup": setup}
    print(json.dumps(figures | {"loss": compared_loss} | more_figures()))


if __name__ == "__main__":
    main(*sys.argv[1:])
