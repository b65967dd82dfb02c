"""Arrays and sparse matrices, as NumPy, SciPy and Matrix Market store them."""

import io
import shutil
import tempfile
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from jgraph.data.checks import check_features_fit, check_size, check_unpacked, reading
from jgraph.data.io.archives import plain_suffix, read_unpacked
from jgraph.errors import FileError, InputError

_LARGEST_LOADED = 2**24


class NamedArrays(ABC):
    """Arrays by name in any letter case, which can tell those that no reader asked for."""

    def __init__(self, names: Iterable[str]) -> None:
        self._keys = {name.lower(): name for name in names}
        self._unread = set(self._keys)

    def __contains__(self, name: str) -> bool:
        return name in self._keys

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise InputError(f"it has no {name}; its arrays are {', '.join(self._keys.values())}")
        array = self._load(self._keys[name])
        self._unread.discard(name)
        return array

    def get(self, name: str) -> np.ndarray | None:
        return self[name] if name in self._keys else None

    def skip(self, *names: str) -> None:
        """These add nothing to what was read, or are reported in another way."""
        self._unread -= set(names)

    def left_out(self) -> list[str]:
        """A note on the arrays that were not read, if there are any."""
        names = [name for key, name in self._keys.items() if key in self._unread]
        return [f"arrays left out: {', '.join(names)}"] if names else []

    @abstractmethod
    def _load(self, key: str) -> np.ndarray: ...


class Archive(NamedArrays):
    """The arrays of an .npz file. Nothing is unpickled.

    With a `scratch` folder, large ones are unpacked into that and mapped.
    """

    def __init__(self, path: Path, scratch: Path | None = None) -> None:
        self._path, self._scratch = path, scratch
        self._mapped: dict[str, np.ndarray] = {}
        with reading(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            super().__init__(archive)
            members = archive.zip.infolist() if archive.zip else []
            check_unpacked(max((one.file_size for one in members), default=0), scratch is None)
            self._large = {one.filename for one in members if one.file_size > _LARGEST_LOADED}

    def __getitem__(self, name: str) -> np.ndarray:
        with reading(self._path):
            return super().__getitem__(name)

    def _load(self, key: str) -> np.ndarray:
        if self._scratch is not None and f"{key}.npy" in self._large:
            if key not in self._mapped:
                self._mapped[key] = np.load(self._unpacked(key, self._scratch), mmap_mode="r")
            return self._mapped[key]
        with np.load(self._path) as archive:
            try:
                return archive[key]
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                raise InputError(
                    f"{key} holds Python objects, which are not unpickled. Save it with "
                    ".astype(str) or .astype(float)"
                ) from error

    def _unpacked(self, key: str, scratch: Path) -> str:
        with zipfile.ZipFile(self._path) as zipped, zipped.open(f"{key}.npy") as member:
            try:
                with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as file:
                    shutil.copyfileobj(member, file, 2**24)
            except OSError as error:
                raise FileError(f"cannot unpack {key} into {scratch}: {error.strerror}") from error
        return file.name

    def matrix(self, *prefixes: str) -> Any:
        """The sparse matrix whose parts have the first of these prefixes that occurs, or None."""
        for prefix in prefixes:
            if f"{prefix}indptr" in self:
                indices, indptr = self[f"{prefix}indices"], self[f"{prefix}indptr"]
                data, shape = self.get(f"{prefix}data"), self.get(f"{prefix}shape")
                data = np.ones(len(indices), np.float32) if data is None else data
                shape = np.array([len(indptr) - 1] * 2) if shape is None else shape
                is_csc = self.get(f"{prefix}format") in (b"csc", "csc")
                kind = scipy.sparse.csc_array if is_csc else scipy.sparse.csr_array
                matrix = kind((data, indices, indptr), tuple(shape.tolist()))
                matrix.check_format(full_check=True)  # SciPy's loops trust the indices.
                self.skip("_is_array")
                return matrix
        if not ("" in prefixes and "format" in self and "shape" in self):
            return None
        self.skip("format", "shape", "data", "row", "col", "coords", "offsets", "_is_array")
        return scipy.sparse.load_npz(self._path)


def read_array(path: Path) -> Any:
    """An .npy file mapped into memory, or the one matrix of an .npz or Matrix Market file."""
    if path.suffix.lower() == ".npy":
        if not path.stat().st_size:
            raise InputError("it is empty")
        return np.load(path, mmap_mode="r")
    if path.suffix.lower() == ".npz":
        if (matrix := Archive(path).matrix("")) is None:
            raise InputError("it holds no sparse matrix, as scipy.sparse.save_npz writes one")
        return matrix
    if plain_suffix(path) != ".mtx":
        raise InputError("NumPy's files are mapped into memory, so unpack it first")
    if not (text := read_unpacked(path)).strip():
        raise InputError("it is empty")
    from scipy.io import mminfo, mmread

    rows, columns, entries, *_ = mminfo(io.BytesIO(text))
    check_size(max(rows, columns), entries)
    if entries > len(text):
        raise InputError(f"it declares {entries:,} entries, but is too short for them")
    return scipy.sparse.coo_array(mmread(io.BytesIO(text), spmatrix=False))


def dense(array: Any) -> np.ndarray:
    if not scipy.sparse.issparse(array):
        return array
    check_features_fit(*array.shape)
    return array.astype(np.float32).toarray()


def links_of(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Each entry that is not zero leads from its row to its column. Ones are no weights."""
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"an adjacency matrix must be square, not {list(matrix.shape)}")
    check_size(matrix.shape[0], 0)
    entries = scipy.sparse.coo_array(matrix)
    kept = entries.data != 0
    weights = entries.data[kept]
    return entries.row[kept], entries.col[kept], None if np.all(weights == 1) else weights


def edge_ends(index: np.ndarray, name: str) -> np.ndarray:
    """[2, edges], also from a list of pairs. A 2 × 2 array is taken as it is."""
    if not index.size:
        return np.zeros((2, 0), np.int32)
    if index.ndim != 2 or 2 not in index.shape:
        raise InputError(f"{name} must be [2, edges] or [edges, 2], not {list(index.shape)}")
    return index if len(index) == 2 else index.T
