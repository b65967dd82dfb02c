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
    prepare = importlib.import_module(f"benchmarks.with_{library}").prepare
    start = time.perf_counter()
    step = prepare(CASES[case], Path(data))
    step()
    setup = time.perf_counter() - start
    step()  # The allocator settles in the second step.
    seconds = []
    for _ in range(int(steps)):
        start = time.perf_counter()
        loss = step()
        seconds.append(time.perf_counter() - start)
    # Unlike getrusage, this peak does not start from the parent's.
    (peak_kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    figures = {"step": statistics.median(seconds), "peak": int(peak_kib) / 1024, "setup": setup}
    print(json.dumps(figures | {"loss": loss}))


if __name__ == "__main__":
    main(*sys.argv[1:])
