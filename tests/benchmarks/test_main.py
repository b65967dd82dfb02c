import importlib.util
import math
import os
import sys

import pytest

from tests.support import python, slow


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
@pytest.mark.parametrize("case", ["graphsage-tiny", slow("gat-tiny")])
def test_every_library_trains_the_same_problem(case):
    peer = "pyg" if case == "gat-tiny" else "pyg-narrow"
    libraries = ["jgraph", "jraph"] + [peer] * bool(importlib.util.find_spec("torch_geometric"))
    flags = f"--cases {case} --allocators tuned --steps 20 --libraries".split()
    done = python("-m", "benchmarks", *flags, *libraries, XLA_FLAGS=os.environ["XLA_FLAGS"])
    assert done.returncode == 0, done.stderr
    rows = [line.split() for line in done.stdout.splitlines() if line.split()[:1] == ["tuned"]]
    losses = [float(row[5]) for row in rows]
    assert [row[1] for row in rows] == libraries
    assert max(losses) < min(math.log(40), min(losses) + 0.15)
