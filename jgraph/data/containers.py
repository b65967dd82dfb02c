"""NumPy arrays from whatever Python holds features and labels in."""

import warnings
from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import scipy.sparse

from jgraph.data.io.matrices import dense
from jgraph.data.io.tabular import names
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


def node_rows(rows: Any, nodes: int, what: str) -> np.ndarray:
    """A mapping, or a pandas object of only some nodes, goes by its keys. All else by position.

    `what` is "labels" or "features".
    """
    import pandas as pd

    if isinstance(rows, Set | str | int | float):
        raise InputError(f"the {what} need a row for each node, unlike a {type(rows).__name__}")
    if isinstance(rows, pd.DataFrame):
        for name in rows.columns:
            if names.NODE_ID.fullmatch(names.tidy(str(name))):
                warnings.warn(
                    f"the column {name} is taken for one of the {what}. If it holds the nodes' "
                    f"numbers, pass {what}.set_index({name!r}).sort_index()",
                    stacklevel=1,
                )
    if isinstance(rows, pd.Series | pd.DataFrame):
        index = rows.index
        are_nodes = index.dtype.kind in "iu" and index.is_unique and index.isin(range(nodes)).all()
        if are_nodes and len(index) < nodes and not isinstance(index, pd.RangeIndex):
            rows = rows.astype(object).reindex(range(nodes))
        elif are_nodes and not index.is_monotonic_increasing:
            warnings.warn(
                f"the {what} are taken in the order of their rows, and not by their index. If that "
                f"holds the nodes' numbers, pass {what}.sort_index()",
                stacklevel=1,
            )
    elif isinstance(rows, Mapping):
        if strangers := set(rows) - set(range(nodes)):
            raise InputError(
                f"the {what} have the key {min(strangers, key=str)!r}, but the nodes are 0 to "
                f"{nodes - 1}"
            )
        rows = [rows.get(node) for node in range(nodes)]
    elif not hasattr(rows, "shape"):
        rows = list(rows)
    array = np.atleast_1d(as_array(rows))
    if len(array) != nodes:
        items = what if what == "labels" else f"rows of {what}"
        raise InputError(f"there are {nodes} nodes but {len(array)} {items}")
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
