"""Turning columns into features, by encodings that a run stores and applies to new data."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from jgraph.data import sparse
from jgraph.data.checks import check_features_fit
from jgraph.data.io.tabular import ids
from jgraph.data.io.tabular.names import listed
from jgraph.data.io.tabular.sheet import Sheet
from jgraph.data.labels import are_amounts

Encoding = dict[str, Any]
"""A column's `name` and `kind`; for numbers `fill`, `centre` and `scale`, and else its `values`."""

_MOST_VALUES = {"categories": 1000, "words": 2000}
_TAME = 10
"""Numbers within ± this are left as they are."""
_FEW_ROWS, _SAMPLE = 20, 200


def choose(
    sheet: Sheet, name: str, is_categorical: bool, fit_on: np.ndarray | None
) -> Encoding | str:
    """A column's encoding, or why it is no feature, by the rows in the mask `fit_on` or by all."""
    if not is_categorical and (values := sheet.numbers(name)) is not None:
        values = values if fit_on is None else values[fit_on]
        if not len(present := values[np.isfinite(values)]):
            _numbers(sheet, name)
            return "empty"
        mean, deviation = float(present.mean()), float(present.std())
        centre, scale = (0, 1) if np.abs(present).max() <= _TAME else (mean, deviation or 1)
        return {"name": name, "kind": "numbers", "fill": mean, "centre": centre, "scale": scale}
    cells, kind = sheet.words(name), "categories"
    seen = cells if fit_on is None else cells.filter(fit_on)
    if not is_categorical:
        if (row := sheet.stray_word(name, fit_on)) is not None:
            raise sheet.error(
                f"the column {name} has {cells[row].as_py()!r} among its numbers. Mend it, give "
                f"it to --missing-values, or pass --categorical-columns {name} or "
                f"--ignore-columns {name}",
                row,
            )
        if not len(filled := seen.filter(pc.not_equal(seen, ""))):
            return "empty"
        if are_amounts((sample := filled[:_SAMPLE]).unique().to_pylist(), len(sample)):
            warnings.warn(
                f"{sheet.path.name}: the column {name} looks like amounts, but is not read as "
                "numbers. Remove any unit, and give a word that means no value to "
                f"--missing-values. Or pass --categorical-columns {name} or "
                f"--ignore-columns {name}",
                stacklevel=1,
            )
        if 2 * pc.count_distinct(filled).as_py() > len(filled):
            if pc.mean(pc.count_substring(filled, " ")).as_py() >= 0.5:
                kind = "words"
            elif len(filled) > _FEW_ROWS:
                return "not numbers, and mostly distinct"
    rows, tokens = _tokens(seen, kind)
    names, places = ids.number([tokens]) if len(tokens) else (tokens, rows)
    counts = np.bincount(np.unique(places * np.int64(len(sheet)) + rows) // len(sheet))
    commonest = np.argsort(-counts, kind="stable")[: _MOST_VALUES[kind]]
    kept = np.sort(commonest[counts[commonest] > (kind == "words")])
    return {"name": name, "kind": kind, "values": names.take(kept).to_pylist()}


def encode(sheet: Sheet, encodings: Sequence[Encoding], notes: list[str]) -> sparse.Features:
    if lacking := [one["name"] for one in encodings if one["name"] not in sheet.names]:
        raise sheet.error(
            f"the model takes the column(s) {listed(lacking)}, but it has {listed(sheet.names)}"
        )
    blocks: list[Any] = []
    gaps = 0
    for one in encodings:
        if one["kind"] == "numbers":
            values = _numbers(sheet, one["name"])
            gaps += int(np.sum(is_missing := np.isnan(values)))
            scaled = (np.where(is_missing, one["fill"], values) - one["centre"]) / one["scale"]
            blocks.append(scaled.astype(np.float32)[:, None])
            continue
        cells, typed = _cells(sheet, one), sheet.strings(one["name"])
        if len(blanked := typed.filter(pc.not_equal(typed, cells))):
            words = listed(sorted(pa.chunked_array(blanked).unique().to_pylist()))
            notes.append(
                f"{one['name']}: {words} counts as no value, {len(blanked):,} time(s). If it is a "
                "name, pass --missing-values ''"
            )
        block, new = marked(len(sheet), *_tokens(cells, one["kind"]), one)
        blocks.append(block)
        if new and one["kind"] == "categories":
            notes.append(f"{one['name']}: {new:,} cell(s) of a rare or new category count as none")
            if 2 * new > len(sheet):
                warnings.warn(notes[-1], stacklevel=1)
    if gaps:
        notes.append(f"{gaps:,} missing number(s) count as their column's mean")
    return _side_by_side(blocks, len(sheet))


def _side_by_side(blocks: list[Any], rows: int) -> sparse.Features:
    """Sparse if few of the columns are numbers. A sparse matrix would lose the sign of a -0."""
    numbers = [block for block in blocks if isinstance(block, np.ndarray)]
    width = sum(block.shape[1] for block in blocks)
    has_negative_zeros = any(np.signbit(block[block == 0]).any() for block in numbers)
    if len(numbers) < sparse.DENSEST * width and not has_negative_zeros:
        return scipy.sparse.hstack(list(map(scipy.sparse.csr_array, blocks)), "csr")
    check_features_fit(rows, width)
    return np.hstack([np.zeros((rows, 0), np.float32), *map(sparse.dense, blocks)])


def marked(
    count: int, rows: np.ndarray, tokens: Any, encoding: Encoding
) -> tuple[scipy.sparse.csr_array, int]:
    """`count` rows with a 1 for each token that the encoding has, and how many it has not."""
    places = ids.places_in(pa.array(encoding["values"], pa.string()), tokens)
    is_known = places >= 0
    entries = np.ones(is_known.sum(), bool), (rows[is_known], places[is_known])
    marks = scipy.sparse.csr_array(entries, (count, len(encoding["values"])))
    return marks.astype(np.float32), int(np.count_nonzero(~is_known))


def describe(encodings: Sequence[Encoding]) -> str:
    groups: dict[str, list[str]] = {}
    for one in encodings:
        is_scaled = one.get("centre", 0) != 0 or one.get("scale", 1) != 1
        size = f" ({len(one['values']):,})" if "values" in one else ""
        groups.setdefault("standardised " * is_scaled + one["kind"], []).append(one["name"] + size)
    return "; ".join(f"{kind}: {listed(names)}" for kind, names in groups.items())


def plainly(cells: Any) -> Any:
    """In lower case, and with `10.0` as `10`."""
    return pc.replace_substring_regex(pc.utf8_lower(cells), r"^(-?\d+)\.0+$", r"\1")


def _numbers(sheet: Sheet, name: str) -> np.ndarray:
    if (values := sheet.numbers(name)) is None:
        raise sheet.error(f"the column {name} must hold numbers", sheet.first_word(name))
    if len(wrong := np.flatnonzero(np.abs(values) > np.finfo(np.float32).max)):
        raise sheet.error(f"the column {name} has a value that is infinite in float32", wrong[0])
    return values


def _cells(sheet: Sheet, encoding: Encoding) -> pa.ChunkedArray:
    """Blank where a value is missing, unless the encoding has that word as a value."""
    typed = sheet.strings(encoding["name"])
    is_known = pc.is_in(pc.utf8_lower(typed), pa.array(encoding["values"], pa.string()))
    return pc.if_else(is_known, typed, sheet.words(encoding["name"]))


def _tokens(cells: Any, kind: str) -> tuple[np.ndarray, pa.Array]:
    """The categories or words in lower case, and the row of each."""
    tokens, rows = plainly(cells).combine_chunks(), np.arange(len(cells))
    if kind == "words":
        lists = pc.split_pattern_regex(tokens, r"[^\pL\pM\pN]+")
        tokens, rows = pc.list_flatten(lists), np.asarray(pc.list_parent_indices(lists))
    is_there = pc.not_equal(tokens, "")
    return rows[np.asarray(is_there)], tokens.filter(is_there)
