"""The sheets of an Excel or OpenDocument workbook, as columns of strings."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from jgraph.data.checks import check_unpacked
from jgraph.errors import InputError


def sheet_names(path: Path) -> list[int | str]:
    with pd.ExcelFile(path, engine="calamine") as book:
        return book.sheet_names


def read_workbook(path: Path) -> dict[str, pa.Table]:
    """The sheets that are not empty, without their empty rows and columns. Formulas are values."""
    check_unpacked(path.stat().st_size, in_memory=True)
    sheets = pd.read_excel(
        path, sheet_name=None, header=None, dtype=str, keep_default_na=False, engine="calamine"
    )
    tables = {}
    for name, frame in sheets.items():
        cells = frame.fillna("").map(str.strip)
        is_filled = cells != ""
        cells = cells.loc[is_filled.any(axis=1), is_filled.any(axis=0)]
        if len(cells):
            columns = {str(key): pa.array(cells[key].tolist(), pa.string()) for key in cells}
            tables[name] = pa.table(columns)
    if not tables:
        raise InputError("it is empty")
    return tables
