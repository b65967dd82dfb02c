import importlib.util
import math
import os
import sys

import pytest

from tests.support import python


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
@pytest.mark.parametrize("case", ["graphsage-tiny", "gat-tiny"])
def test_every_library_trains_the_same_problem(case):
    peer = "pyg" if case == "gat-tiny" else "pyg-narrow"
    libraries = ["jgraph", "jraph"] + [peer] * bool(importlib.util.find_spec("torch_geometric"))
    flags = f"--cases {case} --steps 5 --libraries".split()
    done = python("-m", "benchmarks", *flags, *libraries, XLA_FLAGS=os.environ["XLA_FLAGS"])
    assert done.returncode == 0, done.stderr
    lines = [line.split() for line in done.stdout.partition("Seconds")[0].splitlines()]
    losses = {row[0]: float(row[4]) for row in lines if row and row[0] in libraries}
    assert list(losses) == libraries
    assert max(losses.values()) < min(losses.values()) + (0.03 if case == "gat-tiny" else 0.15)
    assert case == "gat-tiny" or max(losses.values()) < math.log(40)  # GAT starts more slowly.
