"""Reading the pickles of published data sets without running their code."""

import collections
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from jgraph.errors import InputError


def read_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        return _ContainersOnly(file, encoding="latin1").load()


class _ContainersOnly(pickle.Unpickler):
    """Builds arrays, CSR matrices and adjacency lists. A pickle can name nothing else to call."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("numpy", "ndarray"): np.ndarray,
            ("numpy", "dtype"): np.dtype,
            ("numpy", "_reconstruct"): np.empty(0).__reduce__()[0],
            ("scipy", "csr_matrix"): scipy.sparse.csr_matrix,
            ("collections", "defaultdict"): collections.defaultdict,
            ("__builtin__", "list"): list,
            ("builtins", "list"): list,
        }
        # NumPy and SciPy have moved these between their submodules since the files were written.
        if (key := (module.partition(".")[0], name)) not in allowed:
            raise InputError(f"it asks for {module}.{name}, which is no NumPy or SciPy container")
        return allowed[key]
