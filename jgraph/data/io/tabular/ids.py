"""Numbering the ids that tables call their nodes by."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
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
    with ThreadPoolExecutor() as pool:
        integers = list(pool.map(plain_integers, columns))
        if are_integers := all(one is not None for one in integers):
            if (found := _without_hashing(integers)) is not None:
                return found
            coded = list(pool.map(pd.factorize, integers))
        else:
            coded = list(pool.map(_coded_as_text, columns))
        distinct = pa.concat_arrays([pa.array(values) for _, values in coded])
        ranks = np.asarray(pc.rank(distinct, tiebreaker="dense")).astype(np.int32) - 1
        own = np.split(ranks, np.cumsum([len(values) for _, values in coded])[:-1])
        places = np.concatenate([*pool.map(np.take, own, [codes for codes, _ in coded])])
    firsts = np.empty(ranks.max() + 1, np.int64)
    firsts[ranks] = np.arange(len(ranks))
    names = distinct.take(firsts)
    return Numbered(pc.cast(names, pa.string()) if are_integers else names, places)


def places_in(known: pa.Array, names: Any) -> np.ndarray:
    """-1 for a name that is not known."""
    return np.asarray(pc.fill_null(pc.index_in(names, known), -1))


def places_among(nodes: pa.Array, names: pa.Array) -> np.ndarray:
    """`places_in` for two lists of distinct ids, which hashes at most the shorter."""
    if nodes.equals(names):
        return np.arange(len(nodes))
    if len(nodes) <= len(names):
        return places_in(nodes, names)
    at, places = places_in(names, nodes), np.full(len(names), -1)
    places[at[at >= 0]] = np.flatnonzero(at >= 0)
    return places


def counted(first: int, count: int) -> pa.Array:
    return pc.cast(pa.array(np.arange(first, first + count)), pa.string())


def plain_integers(column: Any) -> Any:
    """As int64, or None unless all are whole numbers that are written in the usual way."""
    try:
        pc.cast(column[:100], pa.int64())  # A cast that fails is slow, so a short one goes first.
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


def _without_hashing(columns: list[np.ndarray]) -> Numbered | None:
    """If the ids have few enough gaps to index a table."""
    highest = max(values.max() for values in columns)
    if min(values.min() for values in columns) < 0 or highest > 4 * sum(map(len, columns)):
        return None
    places = np.concatenate(columns, dtype=np.int32 if highest < 2**31 else None, casting="unsafe")
    occurs = np.zeros(highest + 1, bool)
    occurs[places] = True
    if not occurs.all():
        places = (occurs.cumsum(dtype=np.int32) - 1)[places]
    return Numbered(pc.cast(pa.array(np.flatnonzero(occurs)), pa.string()), places)


def _coded_as_text(column: Any) -> tuple[np.ndarray, pa.Array]:
    coded = pa.chunked_array(pc.fill_null(pc.cast(column, pa.string()), "")).dictionary_encode()
    codes = np.concatenate([chunk.indices.to_numpy() for chunk in coded.chunks])
    return codes, coded.chunks[-1].dictionary
