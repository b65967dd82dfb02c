"""The tables of numbers and the sparse matrices that published data sets come in."""

from pathlib import Path

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from jgraph.data.checks import reading
from jgraph.errors import InputError


def read_table(path: Path, dtype: DTypeLike, columns: int | None = None) -> np.ndarray:
    """A comma-separated file with no header, which may also stand gzipped under `path`.gz."""
    import pandas as pd

    path = path if path.exists() else path.with_name(f"{path.name}.gz")
    with reading(path):
        try:
            table = pd.read_csv(path, header=None, dtype=dtype).to_numpy()
        except pd.errors.EmptyDataError:
            return np.zeros((0, columns or 1), dtype)
        except ValueError as error:
            expected = f"{np.dtype(dtype)} numbers, separated by commas, with no header"
            raise InputError(f"expected {expected} ({str(error).strip()})") from error
        if columns not in (None, table.shape[1]):
            raise InputError(f"expected {columns} comma-separated columns, not {table.shape[1]}")
        return table


def has_table(path: Path) -> bool:
    return path.exists() or path.with_name(f"{path.name}.gz").exists()


def read_adjacency(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the non-zero entries of a matrix saved by SciPy."""
    with reading(path):
        matrix = scipy.sparse.load_npz(path)
        if matrix.format in ("csr", "csc"):
            matrix.check_format(full_check=True)  # SciPy's loops trust the indices.
        return matrix.nonzero()
