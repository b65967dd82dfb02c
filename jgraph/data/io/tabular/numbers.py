"""Reading cells as numbers, which may have thousands marks, a currency or a per cent sign."""

import io
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

STYLES = {"point": (".", ","), "comma": (",", ".")}
"""The decimal mark and the thousands mark of each --decimal."""
_SPACES = r"'\x{2019} \x{a0}\x{202f}"
_UNIT = r"(?:[A-Z]{0,2}\p{Sc}|%)"
_AROUND = rf"[{_SPACES}]?{_UNIT}[{_SPACES}]?"
LIKE_A_NUMBER = (
    rf"^\(?[+\-\x{{2212}}]?({_AROUND})?[+-]?[.,]?\d+([.,{_SPACES}]\d{{3}})*([.,]\d*)?"
    rf"([eE][+-]?\d+)?({_AROUND})?\)?$"
)


def plain(cells: Any) -> np.ndarray | None:
    """As float64 with NaN for nulls, if all are written as programs write numbers."""
    try:
        return pc.cast(cells, pa.float64(), safe=False).to_numpy()
    except pa.ArrowInvalid:
        return None


def units(cells: pa.ChunkedArray) -> list[str]:
    """The currencies and per cent signs, in a column of nothing but amounts and nulls."""
    if not _all_match(cells, LIKE_A_NUMBER):
        return []
    found = pc.struct_field(pc.extract_regex(cells, f"(?P<unit>{_UNIT})"), "unit")
    return sorted(found.drop_null().unique().to_pylist())


def without_units(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Accountants put a negative amount in brackets."""
    cells = pc.replace_substring_regex(cells, rf"^\((.*{_UNIT}.*)\)$", r"-\1")
    return pc.replace_substring(pc.replace_substring_regex(cells, _AROUND, ""), "\u2212", "-")


def fits(cells: pa.ChunkedArray, *styles: str) -> bool:
    """Whether each cell is written in one of these styles.

    pandas skips a thousands mark wherever it stands, and so would read 1.5 as 15.
    """
    patterns = ["(?i:inf(inity)?|nan)"]
    for style in styles:
        mark, group = STYLES[style]
        whole = rf"(\d*|[1-9]\d{{0,2}}([{group}{_SPACES}]\d{{3}})+)"
        patterns.append(rf"{whole}([{mark}]\d*)?([eE][+-]?\d+)?")
    return _all_match(cells, f"^[+-]?({'|'.join(patterns)})$")


def in_style(cells: pa.ChunkedArray, style: str) -> np.ndarray | None:
    """As float64 with NaN for nulls, if all are numbers in that style."""
    if not fits(cells, style):
        return None
    mark, group = STYLES[style]
    lines = pc.fill_null(pc.replace_substring_regex(cells, f"[{_SPACES}]", ""), "NA").to_pylist()
    text = io.StringIO("\n".join(lines))
    try:
        read = pd.read_csv(text, sep="\t", header=None, dtype=float, decimal=mark, thousands=group)
    except ValueError:
        return None
    return read[0].to_numpy()


def drops_only_some_zeros(cells: pa.ChunkedArray) -> bool:
    """Whatever writes 900 for 900.000 also writes 1.12 for 1.120, unless that is 1120.

    A single digit tells nothing, as it is commonly a default or a placeholder, such as 1 or -1.
    """
    patterns = r"^[+-]?[1-9]\d{1,2}$", r"[.,]\d\d0$"
    return all(pc.any(pc.match_substring_regex(cells, one)).as_py() for one in patterns)


def _all_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    """Most columns fail in their first rows."""
    return all(
        pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py()
        for part in (cells[:100], cells)
    )
