"""Writing .npy files that are larger than memory.

They are written and not mapped, so that a full disk is an error and not a signal.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np

from jgraph.data.in_edges import AT_ONCE, in_runs


class ArrayWriter:
    """Takes rows of one shape and type, piece by piece. Use it in a `with` statement."""

    def __init__(self, path: Path, dtype: Any, row_shape: tuple[int, ...] = ()) -> None:
        self._dtype, self._row_shape, self._rows = np.dtype(dtype), row_shape, 0
        self._file = path.open("wb")
        self._write_header()

    def add(self, rows: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(rows, self._dtype).data)
        self._rows += len(rows)

    def _write_header(self) -> None:
        """NumPy leaves room in it for the first axis to grow."""
        shape = self._rows, *map(int, self._row_shape)
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": shape}
        self._file.seek(0)
        np.lib.format.write_array_header_1_0(self._file, header)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._file:
            self._write_header()


def write_pieces(
    path: Path, pieces: Iterable[np.ndarray], dtype: Any, row_shape: tuple[int, ...] = ()
) -> np.ndarray:
    """Returns the file, mapped."""
    with ArrayWriter(path, dtype, row_shape) as writer:
        for piece in pieces:
            writer.add(piece)
    return np.load(path, mmap_mode="r")


def filled(path: Path, shape: tuple[int, int], value: np.generic) -> np.ndarray:
    """A new file, mapped for writing in any order."""
    runs = in_runs(shape[0], max(AT_ONCE // max(shape[1], 1), 1))
    pieces = (np.full((run.stop - run.start, shape[1]), value) for run in runs)
    write_pieces(path, pieces, value.dtype, shape[1:])
    return np.load(path, mmap_mode="r+")
