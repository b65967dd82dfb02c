"""Node features on the host, as a NumPy array or, if they are mostly zeros, a SciPy CSR array."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import scipy.sparse

Features: TypeAlias = np.ndarray | scipy.sparse.csr_array

DENSEST = 1 / 8
"""Up to this share of entries, the sparse product is quicker than the dense one."""
_VALUES_AT_ONCE = 2**22


def is_sparse(features: object) -> bool:
    return scipy.sparse.issparse(features)


def dense(features: Features) -> np.ndarray:
    return features if isinstance(features, np.ndarray) else features.toarray()


def compact(features: Features) -> Features:
    """In the form that suits them. Integers are categories, whose zeros count."""
    entries = np.count_nonzero(features if isinstance(features, np.ndarray) else features.data)
    if features.dtype.kind == "f" and entries <= DENSEST * np.prod(features.shape, dtype=float):
        return scipy.sparse.csr_array(features)
    return dense(features)


def dense_blocks(features: Features) -> Iterator[np.ndarray]:
    """All rows in order, a few megabytes at a time."""
    step = max(_VALUES_AT_ONCE // max(features.shape[1], 1), 1)
    for start in range(0, features.shape[0], step):
        yield dense(features[start : start + step])


def rows_divided(features: Features, divisors: np.ndarray) -> Features:
    if isinstance(features, np.ndarray):
        return features / divisors[:, None]
    values = features.data / np.repeat(divisors, np.diff(features.indptr))
    return scipy.sparse.csr_array((values, features.indices, features.indptr), features.shape)


def row_length(features: Features, rows: int) -> float:
    """The root mean square of the Euclidean lengths of so many `rows`. Any others are zeros."""
    values = features if isinstance(features, np.ndarray) else features.data[:, None]
    return float(np.sqrt(np.einsum("ij,ij->", values, values, dtype=np.float64) / max(rows, 1)))
