"""Turning columns into features, by encodings that a run stores and applies to new data."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from jgraph.data import sparse, timeline
from jgraph.data.checks import check_features_fit
from jgraph.data.io.tabular import dates, ids
from jgraph.data.io.tabular.names import listed
from jgraph.data.io.tabular.sheet import Sheet
from jgraph.data.labels import are_amounts
from jgraph.errors import InputError

Encoding = dict[str, Any]
"""A column's `name` and `kind`; then `values`, or else `fill`, `centre` and `scale`.

The kinds are numbers, times, dates, gaps, categories, lists and words. Numbers with a heavy tail
have a `log_unit`, lists a `separator`, and dates the number of their `calendar` features.
"""

_MOST_VALUES = {"categories": 1000, "lists": 1000, "words": 2000}
_HEAVY_KURTOSIS = 15
"""A normal distribution has 3, and an exponential one 9."""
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
        return {"name": name, "kind": "numbers"} | _scaling(present)
    cells, kind = sheet.words(name), "categories"
    seen = cells if fit_on is None else cells.filter(fit_on)
    if not is_categorical:
        if (of_times := _of_times(sheet, name, seen, fit_on)) is not None:
            return of_times
        if mark := _separator_of(seen.filter(pc.not_equal(seen, ""))):
            return _vocabulary(seen, {"name": name, "kind": "lists", "separator": mark})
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
    return _vocabulary(seen, {"name": name, "kind": kind})


def _vocabulary(seen: Any, encoding: Encoding) -> Encoding:
    """The `encoding` with the commonest values among the cells that are `seen`."""
    (rows, tokens), kind = _tokens(seen, encoding), encoding["kind"]
    names, places = ids.number([tokens]) if len(tokens) else (tokens, rows)
    counts = np.bincount(np.unique(places * np.int64(len(seen)) + rows) // len(seen))
    commonest = np.argsort(-counts, kind="stable")[: _MOST_VALUES[kind]]
    kept = np.sort(commonest[counts[commonest] > (kind == "words")])
    return encoding | {"values": names.take(kept).to_pylist()}


def width(encoding: Encoding) -> int:
    return len(encoding["values"]) if "values" in encoding else 1 + encoding.get("calendar", 0)


def _scaling(values: np.ndarray) -> dict[str, float]:
    """A heavy tail is drawn in by a logarithm first, if that makes it far lighter."""
    if np.abs(values).max() <= _TAME:
        return {"fill": float(values.mean()), "centre": 0, "scale": 1}
    unit = float(np.median(np.abs(values[values != 0])))
    logs = _signed_log(values, unit)
    if _kurtosis(values) > max(_HEAVY_KURTOSIS, 2 * _kurtosis(logs)):
        return _standardising(logs) | {"log_unit": unit}
    return _standardising(values)


def _standardising(values: np.ndarray) -> dict[str, float]:
    mean = float(values.mean())
    return {"fill": mean, "centre": mean, "scale": float(values.std()) or 1}


def _signed_log(values: np.ndarray, unit: float) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values) / unit)


def _kurtosis(values: np.ndarray) -> float:
    with np.errstate(over="ignore", invalid="ignore"):  # Such numbers are refused later.
        return float(np.mean(((values - values.mean()) / (values.std() or 1)) ** 4))


def _of_times(sheet: Sheet, name: str, seen: Any, fit_on: np.ndarray | None) -> Encoding | None:
    """If the cells that are `seen` are dates, or times on a clock."""
    if dates.are_clock_times(seen):
        seconds = dates.clock_times(seen)
        return {"name": name, "kind": "times"} | _standardising(seconds[~np.isnan(seconds)])
    if not dates.are_dates(seen):
        return None
    try:
        seconds, day_first = dates.read(sheet, name)
    except InputError as error:
        warnings.warn(f"{error}. They are taken for names", stacklevel=1)
        return None
    seconds = seconds if fit_on is None else seconds[fit_on]
    if not len(seconds := seconds[~np.isnan(seconds)]):
        return None
    parts = 6 if (seconds % timeline.DAY).any() else 4
    own = {"name": name, "kind": "dates", "calendar": parts, "day_first": day_first}
    return own | _standardising(seconds)


def _separator_of(filled: Any) -> str | None:
    """That of cells like a|b, whose parts recur."""
    for mark in "|;":
        if len(filled) and pc.mean(pc.match_substring(filled, mark)).as_py() >= 0.01:
            _, tokens = _tokens(filled, {"kind": "lists", "separator": mark})
            if len(tokens.unique()) <= max(len(tokens) / 2, _FEW_ROWS * (mark == "|")):
                return mark
    return None


def check_present(sheet: Sheet, encodings: Sequence[Encoding]) -> None:
    if lacking := [one["name"] for one in encodings if one["name"] not in sheet.names]:
        raise sheet.error(
            f"the model takes the column(s) {listed(lacking)}, but it has {listed(sheet.names)}"
        )


def encode(sheet: Sheet, encodings: Sequence[Encoding], notes: list[str]) -> sparse.Features:
    check_present(sheet, encodings)
    blocks: list[Any] = []
    gaps = 0
    for one in encodings:
        if one["kind"] == "gaps":
            blocks.append(np.isnan(_numbers(sheet, one["name"])).astype(np.float32)[:, None])
            continue
        if "values" not in one:
            values = _quantities(sheet, one)
            gaps += int(np.sum(is_missing := np.isnan(values)))
            scaled = (np.where(is_missing, one["fill"], values) - one["centre"]) / one["scale"]
            if one["kind"] == "dates":  # Its age, and then its place in the calendar.
                parts = np.nan_to_num(timeline.calendar(values)[:, : one["calendar"]])
                scaled = np.column_stack([0 - scaled, parts])
            blocks.append(scaled.astype(np.float32).reshape(len(sheet), width(one)))
            continue
        cells, typed = _cells(sheet, one), sheet.strings(one["name"])
        if len(blanked := typed.filter(pc.not_equal(typed, cells))):
            words = listed(sorted(pa.chunked_array(blanked).unique().to_pylist()))
            notes.append(
                f"{one['name']}: {words} counts as no value, {len(blanked):,} time(s). If it is a "
                "name, pass --missing-values ''"
            )
        block, new = marked(len(sheet), *_tokens(cells, one), one)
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
    if sum(block.shape[1] for block in numbers) < sparse.DENSEST * width and not has_negative_zeros:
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
        kind = "standardised numbers" if is_scaled and one["kind"] == "numbers" else one["kind"]
        kind = "logarithms" if "log_unit" in one else kind
        groups.setdefault(kind, []).append(one["name"] + size)
    return "; ".join(f"{kind}: {listed(names)}" for kind, names in groups.items())


def plainly(cells: Any) -> Any:
    """In lower case, and with `10.0` as `10`."""
    return pc.replace_substring_regex(pc.utf8_lower(cells), r"^(-?\d+)\.0+$", r"\1")


def agree(cells: pa.ChunkedArray, known: pa.Array) -> bool:
    """Whether a column repeats `known` wherever that is filled in."""
    return bool(pc.all(pc.equal(cells, known).filter(pc.not_equal(known, ""))).as_py())


def _quantities(sheet: Sheet, encoding: Encoding) -> np.ndarray:
    """Before they are scaled, with NaN for none."""
    name = encoding["name"]
    if encoding["kind"] == "numbers":
        values = _numbers(sheet, name)
        return _signed_log(values, encoding["log_unit"]) if "log_unit" in encoding else values
    cells = sheet.words(name)
    if encoding["kind"] == "dates":
        values = dates.read(sheet, name, encoding["day_first"]).seconds
    else:
        values = dates.clock_times(cells)
    is_wrong = np.isnan(values) & np.asarray(pc.not_equal(cells, ""))
    if is_wrong.any() and (encoding["kind"] == "times" or np.isnan(values).all()):
        raise sheet.error(f"the column {name} must hold {encoding['kind']}", int(is_wrong.argmax()))
    return values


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


def _tokens(cells: Any, encoding: Encoding) -> tuple[np.ndarray, pa.Array]:
    """The categories, items or words in lower case, and the row of each."""
    tokens, rows = plainly(cells).combine_chunks(), np.arange(len(cells))
    if encoding["kind"] != "categories":
        mark = encoding.get("separator")
        lists = pc.split_pattern_regex(tokens, rf"\s*[{mark}]\s*" if mark else r"[^\pL\pM\pN]+")
        tokens, rows = pc.list_flatten(lists), np.asarray(pc.list_parent_indices(lists))
    is_there = pc.not_equal(tokens, "")
    return rows[np.asarray(is_there)], tokens.filter(is_there)
