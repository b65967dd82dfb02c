"""NumPy arrays from whatever Python holds features and labels in."""

import warnings
from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import scipy.sparse

from jgraph.data.io.matrices import dense
from jgraph.errors import InputError


def as_array(values: Any) -> np.ndarray:
    """From a tensor, a sparse matrix, a pandas object or a list. Missing entries are NaN or ""."""
    import pandas as pd

    if hasattr(values, "detach"):  # PyTorch's tensors. NumPy has no bfloat16.
        values = values.detach().cpu().to_dense()
        is_short = values.is_floating_point() and values.element_size() < 4
        return (values.float() if is_short else values).numpy()
    if scipy.sparse.issparse(values):
        return dense(values)
    if np.ma.isMaskedArray(values):
        values = values.tolist()
    if isinstance(values, list | tuple):
        values = _rows(values)
    array = np.asarray(values)
    if array.dtype != object:
        return array
    if array.ndim == 1 and any(np.ndim(one) for one in array):
        array = _rows(list(array))
    is_missing = pd.isna(array)
    if any(isinstance(one, str) for one in array.flat):
        return np.where(is_missing, "", array).astype(str)
    try:
        return np.array(np.where(is_missing, np.nan, array).tolist())
    except ValueError:
        raise InputError("the rows differ in length") from None


def node_labels(labels: Any, nodes: int) -> np.ndarray:
    """A mapping, or a pandas object of only some nodes, goes by its keys. All else by position."""
    import pandas as pd

    if isinstance(labels, Set | str):
        raise InputError(f"the labels need a row for each node, unlike a {type(labels).__name__}")
    if isinstance(labels, pd.Series | pd.DataFrame):
        index = labels.index
        are_nodes = index.dtype.kind in "iu" and index.is_unique and index.isin(range(nodes)).all()
        if are_nodes and len(index) < nodes and not isinstance(index, pd.RangeIndex):
            labels = labels.astype(object).reindex(range(nodes))
        elif are_nodes and not index.is_monotonic_increasing:
            warnings.warn(
                "the labels are taken in the order of their rows, and not by their index. If that "
                "holds the nodes' numbers, pass labels.sort_index()",
                stacklevel=1,
            )
    elif isinstance(labels, Mapping):
        if strangers := set(labels) - set(range(nodes)):
            raise InputError(
                f"the labels have the key {min(strangers, key=str)!r}, but the nodes are 0 to "
                f"{nodes - 1}"
            )
        labels = [labels.get(node) for node in range(nodes)]
    elif not hasattr(labels, "shape"):
        labels = list(labels)
    array = np.atleast_1d(as_array(labels))
    if len(array) != nodes:
        raise InputError(f"there are {nodes} nodes but {len(array)} labels")
    return array


def _rows(rows: list[Any] | tuple[Any, ...]) -> np.ndarray:
    """As objects, so that a NaN among strings stays one. None stands for a whole missing row."""
    rows = [one.tolist() if hasattr(one, "tolist") else one for one in rows]
    width = next((len(one) for one in rows if isinstance(one, list | tuple)), None)
    if width is not None:
        rows = [[None] * width if _is_missing(one) else one for one in rows]
        if any(not isinstance(one, list | tuple) or len(one) != width for one in rows):
            raise InputError("the rows differ in length")
    return np.array(rows, object)


def _is_missing(value: Any) -> bool:
    import pandas as pd

    return pd.isna(value) is True
