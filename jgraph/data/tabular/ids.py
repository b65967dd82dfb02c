"""Numbering the ids that tables call their nodes by."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


class Numbered(NamedTuple):
    names: pa.Array
    """The distinct ids as typed, in an order that does not depend on that of the rows."""
    places: np.ndarray
    """Each cell's among them."""


def number(columns: Sequence[Any]) -> Numbered:
    """Whole numbers are sorted by value, unless one is written like `007`, and others as text."""
    integers = [_plain_integers(column) for column in columns]
    if all(one is not None for one in integers):
        values, places = _ranks(np.concatenate(integers))
        return Numbered(pc.cast(pa.array(values), pa.string()), places)
    texts = (pa.chunked_array(pc.fill_null(pc.cast(one, pa.string()), "")) for one in columns)
    coded = pa.chunked_array([chunk for one in texts for chunk in one.chunks]).dictionary_encode()
    names = coded.chunks[-1].dictionary
    order = pc.sort_indices(names).to_numpy()
    codes = np.concatenate([chunk.indices.to_numpy() for chunk in coded.chunks])
    return Numbered(names.take(order), np.argsort(order).astype(np.int32)[codes])


def places_in(known: pa.Array, names: Any) -> np.ndarray:
    """-1 for a name that is not known."""
    return np.asarray(pc.fill_null(pc.index_in(names, known), -1))


def counted(first: int, count: int) -> pa.Array:
    return pc.cast(pa.array(np.arange(first, first + count)), pa.string())


def _plain_integers(column: Any) -> Any:
    try:
        values = pc.cast(column, pa.int64())
    except pa.ArrowInvalid:
        return None
    if values.null_count:
        return None
    if column.type == pa.string():
        suspects = column.filter(pc.less(column, "1"))  # Those that begin with a sign or a zero.
        if not suspects.equals(pc.cast(pc.cast(suspects, pa.int64()), pa.string())):
            return None
    return np.asarray(values)


def _ranks(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if values.min() < 0 or values.max() > 4 * len(values):
        places, distinct = pd.factorize(values, sort=True)
        return distinct, places.astype(np.int32)
    occurs = np.zeros(values.max() + 1, bool)
    occurs[values] = True
    places = values if occurs.all() else (occurs.cumsum(dtype=np.int32) - 1)[values]
    return np.flatnonzero(occurs), places.astype(np.int32, copy=False)
