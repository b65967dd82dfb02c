"""Reading cells as dates, or as times on a clock. Both come as seconds, with NaN for none."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jgraph.data.io.tabular.sheet import Sheet

_TIME = r"([T ,]+\d\d?:\d\d.{0,24})?$"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_FIRST = rf"^\d{{4}}[-/.]\d\d?[-/.]\d\d?{_TIME}"
_YEAR_LAST = rf"^(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)[-/.]\d{{4}}{_TIME}"
_SPELLED = rf"^(\d\d?[ -]{_MONTH}[ -]|{_MONTH} \d\d?,? )\d{{4}}{_TIME}"
_NO_DATE = "^(000[01]|9999)"
"""What databases put for a date that is not known, or has not come."""
_CLOCK = r"^\d{1,3}:[0-5]\d(:[0-5]\d)?(\.\d+)?$"
_UNIX = r"^([1-9]\d{8,9}|[1-9]\d{11,12})(\.\d+)?$|^\d(\.\d+)?e\+(0?[89]|1[12])$"
_COMPACT = r"^(19\d\d|20\d\d)([01]\d)([0-3]\d)(?:\.0)?$"
_OF_A_TIME = re.compile(r".*(time|date|stamp|_at|_on|_ts)|ts|created|updated")
_SAMPLE = 200


class Dates(NamedTuple):
    seconds: np.ndarray
    """Since 1970. A time without a zone is taken to be in UTC."""
    day_first: bool | None
    """For dates like 31/01/2024, and None for others."""


def are_dates(cells: Any) -> bool:
    """Whether nine tenths of the cells that are filled look like dates."""
    filled = cells.filter(pc.not_equal(cells, ""))
    parts = filled[:_SAMPLE], filled  # Most columns fail in their first rows.
    return len(filled) > 0 and all(pc.mean(_like_dates(part)).as_py() >= 0.9 for part in parts)


def are_placeholders(cells: Any) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, _NO_DATE))


def are_counted(sheet: Sheet, name: str) -> bool:
    """Whether a column that is named for a time has Unix times, or numbers like 20240131."""
    if not _OF_A_TIME.fullmatch(name):
        return False
    cells = sheet.words(name)
    filled = cells.filter(pc.not_equal(cells, ""))
    return (
        len(filled) > 0
        and pc.mean(pc.match_substring_regex(filled, f"{_UNIX}|{_COMPACT}")).as_py() >= 0.9
    )


def read(sheet: Sheet, name: str, day_first: bool | None = None, or_numbers: bool = False) -> Dates:
    """`day_first` settles the order if no date shows it. `or_numbers` reads those too."""
    cells = sheet.words(name)
    if or_numbers:
        cells = pc.replace_substring_regex(cells, _COMPACT, r"\1-\2-\3")
    distinct = cells.unique()
    distinct = distinct.filter(_like_dates(distinct))
    distinct = distinct.filter(pc.invert(pc.match_substring_regex(distinct, _NO_DATE)))
    day_first = _order(sheet, name, distinct, day_first)
    texts = distinct.to_pandas()
    parsed = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    seconds = _seconds(parsed)
    # This way is far slower. It is also told the order only where the year comes last.
    is_last = np.asarray(pc.match_substring_regex(distinct, _YEAR_LAST))
    for rows, order in (is_last, bool(day_first)), (~is_last & np.isnan(seconds), False):
        how: dict[str, Any] = {"format": "mixed", "dayfirst": order, "errors": "coerce"}
        seconds[rows] = _seconds(pd.to_datetime(texts[rows], utc=True, **how))
    places = np.asarray(pc.fill_null(pc.index_in(cells, distinct), -1))
    seconds = np.append(seconds, np.nan)[places]
    if or_numbers and (is_unix := np.asarray(pc.match_substring_regex(cells, _UNIX))).any():
        counts = pc.cast(cells.filter(is_unix), pa.float64()).to_numpy()
        seconds[is_unix] = np.where(counts < 1e11, counts, counts / 1000)
    if len(unread := cells.filter(np.isnan(seconds) & np.asarray(pc.not_equal(cells, "")))):
        sheet.notes.append(
            f"{sheet.path.name}: {len(unread):,} cell(s) of {name}, such as {unread[0].as_py()!r}, "
            "count as no date"
        )
    return Dates(seconds, day_first)


def are_clock_times(cells: Any) -> bool:
    """Whether all that are filled are like 18:30, 18:30:05 or the lap time 1:27.452."""
    filled = cells.filter(pc.not_equal(cells, ""))
    return all(
        pc.all(pc.match_substring_regex(part, _CLOCK)).as_py()
        for part in (filled[:_SAMPLE], filled)
    )


def clock_times(cells: Any) -> np.ndarray:
    """Two fields are hours and minutes, unless they have decimals."""
    cells = pc.if_else(pc.match_substring_regex(cells, _CLOCK), cells, pa.scalar(None, pa.string()))
    cells = pc.replace_substring_regex(cells, r"^(\d+:\d+)$", r"\1:00")
    cells = pc.replace_substring_regex(cells, r"^(\d+:\d+\.\d+)$", r"0:\1")
    fields = pc.split_pattern(pc.fill_null(cells, "nan:0:0"), ":")
    return pc.cast(pc.list_flatten(fields), pa.float64()).to_numpy().reshape(-1, 3) @ [3600, 60, 1]


def _like_dates(cells: Any) -> Any:
    return pc.match_substring_regex(cells, f"{_YEAR_FIRST}|{_YEAR_LAST}|{_SPELLED}")


def _seconds(times: pd.Series) -> np.ndarray:
    micros = times.dt.tz_localize(None).to_numpy("datetime64[us]")
    return (micros - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def _order(sheet: Sheet, name: str, cells: pa.Array, otherwise: bool | None) -> bool | None:
    """Whether the day comes before the month, in the dates that end with the year."""
    cells = pc.replace_substring_regex(cells, _TIME, "")
    fields = pc.extract_regex(cells, _YEAR_LAST.removesuffix(_TIME)).drop_null()
    if not len(fields):
        return None
    first, second = (
        pc.max(pc.cast(fields.field(part), pa.int32())).as_py() > 12 for part in ("first", "second")
    )
    if first != second:
        return first
    if not first and otherwise is not None:
        return otherwise
    if not first and pc.all(pc.equal(fields.field("mark"), ".")).as_py():
        return True
    raise sheet.error(
        f"the dates in the column {name} do not show whether the day or the month comes first. "
        "Write them like 2024-01-31"
    )
