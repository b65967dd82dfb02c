"""The tables of numbers and the sparse matrices that published data sets come in."""

from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from jgraph.data import missing
from jgraph.data.checks import reading
from jgraph.errors import InputError


def read_table(path: Path, dtype: DTypeLike, columns: int | None = None) -> np.ndarray:
    """A table of numbers with no header, which may also stand gzipped under `path`.gz."""
    import pandas as pd

    path = plain_or_gzipped(path)
    ids = np.issubdtype(dtype, np.integer)
    with reading(path):
        try:
            first_line = pd.read_csv(path, header=None, sep="\0", nrows=1, dtype=str).iat[0, 0]
            separator = next((mark for mark in ";\t" if mark in str(first_line)), ",")
            frame = pd.read_csv(
                path,
                header=None,
                sep=separator,
                dtype=float if ids else dtype,
                na_values=missing.WORDS,
            )
        except pd.errors.EmptyDataError:
            raise InputError("it is empty") from None
        except ValueError as error:
            raise InputError(
                f"expected only numbers, with no header ({str(error).strip()})"
            ) from error
        if ids:  # In other tables, a row of nothing is a node without a label.
            frame = frame.dropna(how="all").dropna(how="all", axis=1)
            if len(wrong := frame[~((frame % 1 == 0) & (frame.abs() < 2**53)).all(axis=1)]):
                raise InputError(f"expected whole numbers, but a row is {wrong.iloc[0].tolist()}")
        if columns not in (None, frame.shape[1]):
            raise InputError(f"expected {columns} columns, not {frame.shape[1]}")
        return frame.to_numpy(dtype)


def has_table(path: Path) -> bool:
    return plain_or_gzipped(path).exists()


def files_not_read(paths: Iterable[Path], read: Collection[str]) -> list[str]:
    """A note on the files whose names, without .gz, are not among those `read`."""
    names = sorted(path.name for path in paths if path.name.removesuffix(".gz") not in read)
    return [f"files not read: {', '.join(names)}"] if names else []


def plain_or_gzipped(path: Path) -> Path:
    packed = path.with_name(f"{path.name}.gz")
    return packed if packed.exists() and not path.exists() else path


def read_adjacency(path: Path) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The rows and columns of the non-zero entries of a matrix saved by SciPy, and any note."""
    with reading(path):
        matrix = scipy.sparse.load_npz(path)
        if matrix.format in ("csr", "csc"):
            matrix.check_format(full_check=True)  # SciPy's loops trust the indices.
        senders, receivers = matrix.nonzero()
        is_weighted = np.any((matrix.data != 0) & (matrix.data != 1))
        notes = [f"{path.name}: its entries are left out, so edges have no weights"]
        return senders, receivers, notes if is_weighted else []
