"""Calling METIS so that its parts depend on its arguments alone.

METIS draws from the C library's one `rand`, and so do the threads of `jax.distributed`, about once
a second. Processes would then cut one graph in different ways. So while they are joined, METIS runs
in a child process, which is this file as a script and imports neither JAX nor jgraph.
"""

import atexit
import functools
import os
import pickle
import signal
import subprocess
import sys
import threading
from typing import Any, Literal, NamedTuple

import numpy as np

_turn = threading.Lock()


class Problem(NamedTuple):
    """A symmetric graph in CSR, without repeats or loops, and how to cut it."""

    bounds: np.ndarray
    columns: np.ndarray
    parts: int
    seed: int
    objective: Literal["volume", "cut"] = "cut"
    node_weights: np.ndarray | None = None
    edge_weights: np.ndarray | None = None


def cut(problem: Problem) -> np.ndarray:
    """A part for each node."""
    import jax

    if not jax.distributed.is_initialized():
        return _cut_here(problem)
    with _turn:
        child = _child()
        assert child.stdin is not None and child.stdout is not None
        try:
            pickle.dump(tuple(problem), child.stdin, pickle.HIGHEST_PROTOCOL)
            child.stdin.flush()
            return pickle.load(child.stdout)
        except BaseException as error:  # After an interrupt too, its answer would be the wrong one.
            _child.cache_clear()
            child.kill()
            if isinstance(error, EOFError | BrokenPipeError):
                raise RuntimeError(f"METIS's process ended with status {child.wait()}") from error
            raise


def _cut_here(problem: Problem) -> np.ndarray:
    import pymetis

    def indices(array: np.ndarray | None) -> Any:
        return None if array is None else array.astype(pymetis.zero_copy_dtype())

    goal = pymetis.ObjType.VOL if problem.objective == "volume" else pymetis.ObjType.CUT
    result = pymetis.part_graph(
        problem.parts,
        pymetis.CSRAdjacency(indices(problem.bounds), indices(problem.columns)),
        vweights=indices(problem.node_weights),
        eweights=indices(problem.edge_weights),
        recursive=False,  # Recursive bisection cannot minimise volume.
        options=pymetis.Options(objtype=int(goal), seed=problem.seed),
    )
    return np.asarray(result.vertex_part, np.int32)


@functools.cache
def _child() -> subprocess.Popen[bytes]:
    """One serves all calls, since a loader may cut thousands of small graphs."""
    child = subprocess.Popen(
        [sys.executable, "-P", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    atexit.register(child.kill)
    return child


def _serve() -> None:
    """Answer until the parent ends. Signals are the parent's, which may have an epoch to finish."""
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.SIG_IGN)
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # METIS prints its complaints.
        while sys.stdin.buffer.peek():  # type: ignore[union-attr]
            pickle.dump(_cut_here(Problem(*pickle.load(sys.stdin.buffer))), answers)
            answers.flush()


if __name__ == "__main__":
    _serve()
