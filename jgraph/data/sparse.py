"""Node features on the host, as a NumPy array or, if they are mostly zeros, a SciPy CSR array."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse

from jgraph.data.checks import check_features_fit
from jgraph.data.lazy_rows import LazyRows
from jgraph.errors import InputError

Features: TypeAlias = np.ndarray | scipy.sparse.csr_array

DENSEST = 1 / 8
"""Up to this share of entries, the sparse product is quicker than the dense one."""
MAX_WIDTH = 2**24
"""A first layer has a row of weights for each feature."""
_VALUES_AT_ONCE = 2**22
_MOST_HASHED = 2**31


def is_sparse(features: object) -> bool:
    return scipy.sparse.issparse(features)


def dense(features: Features) -> np.ndarray:
    if isinstance(features, np.ndarray):
        return features
    check_features_fit(*features.shape)
    return features.toarray()


def checked(matrix: Any) -> scipy.sparse.csr_array:
    """Any SciPy sparse matrix as features: float32, finite, and with each entry once."""
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"the features must be numbers, not {matrix.dtype}")
    if matrix.shape[1] > MAX_WIDTH:
        raise InputError(f"there are {matrix.shape[1]:,} features; the limit is {MAX_WIDTH:,}")
    with np.errstate(over="ignore"):
        rows = scipy.sparse.csr_array(matrix.astype(np.float32))
    rows.sum_duplicates()
    rows.eliminate_zeros()
    if len(wrong := np.flatnonzero(~np.isfinite(rows.data))):
        kind = "NaN" if np.isnan(rows.data[wrong[0]]) else "a value that is infinite in float32"
        node = np.searchsorted(rows.indptr, wrong[0], "right") - 1
        raise InputError(f"the features hold {kind}, first at node {node}")
    return rows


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


def hashed_arrays(features: scipy.sparse.csr_array) -> Iterable[np.ndarray]:
    """The dense form's rows, so that both forms have one digest, unless they take gigabytes."""
    if np.prod(features.shape, dtype=float) <= _MOST_HASHED:
        return dense_blocks(features)
    return features.indptr.astype(np.int64), features.indices.astype(np.int64), features.data


def rows_divided(features: Features, divisors: np.ndarray) -> Features:
    if isinstance(features, np.ndarray):
        return features / divisors[:, None]
    values = features.data / np.repeat(divisors, np.diff(features.indptr))
    return scipy.sparse.csr_array((values, features.indices, features.indptr), features.shape)


def row_length(features: Features, rows: int) -> float:
    """The root mean square of the Euclidean lengths of so many `rows`. Any others are zeros."""
    blocks: list[Any] = [np.asarray(features.data)[:, None] if is_sparse(features) else features]
    squares = sum(
        np.einsum("ij,ij->", values, values, dtype=np.float64)
        for values in (dense_blocks(features) if isinstance(features, LazyRows) else blocks)
    )
    return float(np.sqrt(squares / max(rows, 1)))
