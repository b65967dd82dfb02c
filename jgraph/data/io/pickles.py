"""Reading the pickles of published data sets without running their code."""

import collections
import io
import math
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from jgraph.errors import InputError

_STORAGES = {"Bool": "?", "Byte": "u1", "Char": "i1", "Short": "<i2", "Int": "<i4", "Long": "<i8"}
_STORAGES |= {"Half": "<f2", "Float": "<f4", "Double": "<f8"}


def read_pickle(path: Path) -> Any:
    """`np.asarray` gives the values of any PyTorch tensor in it."""
    with path.open("rb") as file:
        return _ContainersOnly(file, encoding="latin1").load()


def read_torch_arrays(path: Path) -> Any:
    """NumPy arrays that `torch.save` wrote: in an archive, or before 1.6 after three headers."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as zipped:
            (name,) = (name for name in zipped.namelist() if name.endswith("/data.pkl"))
            with zipped.open(name) as member:
                return _ContainersOnly(member, encoding="latin1").load()
    with path.open("rb") as file:
        return [_ContainersOnly(file, encoding="latin1").load() for _ in range(4)][-1]


class _Tensor:
    """Stands for a PyTorch tensor. It is decoded only if it is wanted, which few of ZINC's are."""

    __slots__ = "_offset", "_shape", "_storage", "_strides"

    def __init__(self, storage: Any, offset: int, shape: Any, strides: Any, *_: object) -> None:
        self._storage, self._offset, self._shape, self._strides = storage, offset, shape, strides

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        # Five pickles: a magic number, a version, the machine, the storage's type and its key.
        # Then comes the count of its values in 8 bytes, and then they do.
        stream = io.BytesIO(stored := self._storage.getvalue())
        _, _, machine, kind, _ = (_StorageHeader(stream).load() for _ in range(5))
        if kind not in _STORAGES.values():
            raise InputError("it holds a tensor without a storage of numbers")
        values = np.frombuffer(stored, kind, offset=stream.tell() + 8)
        if not machine["little_endian"] or math.prod(self._shape) > len(values):
            raise InputError("it holds a tensor that is big-endian, or larger than its storage")
        size = values.itemsize
        strides = [size * stride for stride in self._strides]
        view = np.ndarray(self._shape, kind, values, size * self._offset, strides)  # Checks bounds.
        return np.array(view, dtype)


_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): np.ndarray,
    ("numpy", "dtype"): np.dtype,
    ("numpy", "_reconstruct"): np.empty(0).__reduce__()[0],
    ("scipy", "csr_matrix"): scipy.sparse.csr_matrix,
    ("collections", "defaultdict"): collections.defaultdict,
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("__builtin__", "list"): list,
    ("builtins", "list"): list,
    ("_codecs", "encode"): str.encode,  # How protocol 2 writes bytes.
    ("torch", "_rebuild_tensor_v2"): _Tensor,
    ("torch", "_load_from_bytes"): io.BytesIO,
}


class _ContainersOnly(pickle.Unpickler):
    """Builds arrays, CSR matrices and plain containers. A pickle can name nothing else to call."""

    def find_class(self, module: str, name: str) -> Any:
        # NumPy and SciPy have moved these between their submodules since the files were written.
        if (key := (module.partition(".")[0], name)) not in _ALLOWED:
            raise InputError(f"it asks for {module}.{name}, which is no array or plain container")
        return _ALLOWED[key]


class _StorageHeader(pickle.Unpickler):
    """Gives the NumPy type in place of a PyTorch storage, and can call nothing."""

    def find_class(self, module: str, name: str) -> Any:
        if module != "torch" or (kind := name.removesuffix("Storage")) not in _STORAGES:
            raise InputError(f"it asks for {module}.{name}, which is no storage of numbers")
        return _STORAGES[kind]

    def persistent_load(self, pid: Any) -> str:
        return pid[1]
