"""A table's column of labels, as classes or as values to regress."""

import warnings
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jgraph.data import missing
from jgraph.data.dataset import Target
from jgraph.data.io.tabular import ids
from jgraph.data.io.tabular.names import listed
from jgraph.data.io.tabular.sheet import Sheet
from jgraph.data.labels import are_amounts, are_many


class Labels(NamedTuple):
    values: np.ndarray
    """Floats, with NaN for none."""
    target: Target
    class_names: list[str] | None


def read(sheet: Sheet, name: str, target: Target | None) -> Labels:
    has_unit = bool(sheet.units(name))
    numbers = None if has_unit and target == "classes" else sheet.numbers(name)
    if numbers is None:
        return _named(sheet, name, target)
    if len(wrong := np.flatnonzero(np.isinf(numbers))):
        raise sheet.error(f"the label in the column {name} is infinite", wrong[0])
    known = np.flatnonzero(~np.isnan(numbers))
    distinct, firsts = np.unique(numbers[known], return_index=True)
    are_values = has_unit or are_many(len(distinct), len(known)) or np.any(distinct % 1)
    if target == "values" or (target is None and are_values):
        return Labels(numbers, "values", None)
    values = np.where(np.isnan(numbers), np.nan, np.searchsorted(distinct, numbers))
    return Labels(values, "classes", sheet.strings(name).take(known[firsts]).to_pylist())


def _named(sheet: Sheet, name: str, target: Target | None) -> Labels:
    cells = sheet.words(name)
    names, places = ids.number([cells])
    has_blank = names[0].as_py() == ""
    values = np.where(places < has_blank, np.nan, places - has_blank)
    classes = names[int(has_blank) :].to_pylist()
    stray, count = sheet.stray_word(name), int(np.count_nonzero(~np.isnan(values)))
    if target == "values" or (
        target is None and (stray is not None or are_amounts(classes, count))
    ):
        row = sheet.first_word(name)
        raise sheet.error(
            f"the labels in the column {name} are not all numbers. For names, pass --target "
            "classes. For numbers, remove any unit, and give a word that means no label to "
            "--missing-values",
            row,
        )
    if len(pc.utf8_lower(names).unique()) < len(names):
        message = f"some classes in {name} differ only in letter case, and are kept apart"
        warnings.warn(message, stacklevel=1)
    doubtful = set(missing.AMONG_NUMBERS) - {"none", "-"}  # Those two often name a class.
    suspects = [one for one in classes if one.lower() in doubtful]
    if suspects and sheet.missing_words == missing.WORDS:
        warnings.warn(
            f"{sheet.path.name}: {suspects[0]!r} in the column {name} is taken for a class. If it "
            "means no label, give it to --missing-values",
            stacklevel=1,
        )
    typed = sheet.strings(name)
    if len(gaps := typed.filter(pc.not_equal(typed, cells))):
        words = listed(sorted(pa.chunked_array(gaps).unique().to_pylist()))
        sheet.notes.append(
            f"{sheet.path.name}: {words} in {name} counts as no label, {len(gaps):,} time(s). If "
            "it is a class, pass --missing-values ''"
        )
    return Labels(values, "classes", classes)
