"""The columns of a database's table as its nodes' features."""

import warnings
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from jgraph.data import sparse, timeline
from jgraph.data.io.database import inferred
from jgraph.data.io.database.keys import is_filled
from jgraph.data.io.database.times import seconds_of
from jgraph.data.io.tabular import columns, dates
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.columns import Encoding
from jgraph.data.io.tabular.sheet import Sheet

AGES = "ages"
"""The kind of a column of dates that is encoded anew for each prediction's time."""


def choose(
    sheet: Sheet, names: list[str], categorical: Collection[str], is_timed: bool
) -> list[Encoding]:
    """For those of the columns that are features. The sheet has only the rows to be fitted on."""
    found, with_dates = [], inferred.date_columns(sheet) if is_timed else []
    left_out: dict[str, list[str]] = {}
    for name in names:
        outcome: Encoding | str
        if not len(sheet):
            outcome = "empty until the last training time"
        elif name in categorical:
            outcome = columns.choose(sheet, name, True, None)
        elif name in with_dates:
            order = dates.read(sheet, name, or_numbers=True).day_first
            outcome = {"name": name, "kind": AGES, "day_first": order}
        elif usual.ANY_ID.fullmatch(name):
            outcome = "an id"
        else:
            if sheet.stray_word(name) is not None:
                sheet = _without_words(sheet, name, "numbers")
            with warnings.catch_warnings(record=True) as doubts:  # A database has many columns.
                warnings.simplefilter("always")
                outcome = columns.choose(sheet, name, False, None)
            sheet.notes.extend(str(one.message) for one in doubts)
        if isinstance(outcome, str):
            left_out.setdefault(outcome, []).append(name)
            continue
        found.append(outcome)
        if outcome["kind"] == "numbers" and np.isnan(sheet.numbers(name)).any():  # type: ignore[arg-type]
            found.append({"name": name, "kind": "gaps"})
    for cause, own in left_out.items():
        sheet.notes.append(f"{sheet.path.name}: no features, as {cause}: {', '.join(own)}")
    return found


def encode(
    sheet: Sheet, encodings: list[Encoding], times: np.ndarray | None
) -> tuple[sparse.Features, np.ndarray]:
    """The features, which end with blanks for the dates, and those dates.

    `times` are those that the rows inherit, which count as one more column of dates.
    """
    columns.check_present(sheet, encodings)
    plain = [one for one in encodings if one["kind"] != AGES]
    for one in plain:
        if one["kind"] in ("numbers", "times"):
            sheet = _without_words(sheet, one["name"], one["kind"])
    own = [
        seconds_of(sheet, one["name"], one["day_first"]) for one in encodings if one["kind"] == AGES
    ]
    seconds = np.column_stack(
        [
            np.zeros((len(sheet), 0)),
            *own,
            *([] if times is None else [np.where(np.isinf(times), np.nan, times)]),
        ]
    )
    notes: list[str] = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are among the notes.
        features = columns.encode(sheet, plain, notes) if len(sheet) else None
    sheet.notes.extend(f"{sheet.path.name}: {note}" for note in notes)
    width = sum(map(columns.width, plain))
    blocks = [
        np.ones((max(len(sheet), 1), 1), np.float32),
        np.zeros((1, width), np.float32) if features is None else features,
        np.zeros((max(len(sheet), 1), seconds.shape[1] * timeline.WIDTH_OF_A_DATE), np.float32),
    ]
    if not len(sheet):  # A type needs a node. Nothing is linked to this one.
        seconds = np.full((1, seconds.shape[1]), np.nan)
    if sparse.is_sparse(features):
        return scipy.sparse.hstack(list(map(scipy.sparse.csr_array, blocks)), "csr"), seconds
    return np.hstack(blocks) + 0, seconds  # SQLite has no -0.


def _without_words(sheet: Sheet, name: str, kind: str) -> Sheet:
    """A database is not the user's to mend, so a few words among numbers count as missing."""
    if sheet.table[name].type != pa.string() or not len(sheet):
        return sheet
    cells, is_given = sheet.strings(name), is_filled(sheet, [name])
    is_word = sheet.are_words(name) if kind == "numbers" else np.isnan(dates.clock_times(cells))
    if not (is_word := is_word & is_given).any():
        return sheet
    if 2 * is_word.sum() > is_given.sum():
        raise sheet.error(f"the column {name} must hold {kind}", int(is_word.argmax()))
    words = usual.listed(sorted(cells.filter(is_word).unique().to_pylist()))
    sheet.notes.append(f"{sheet.path.name}: {words} among the {kind} of {name} counts as no value")
    cells = pc.if_else(is_word, "", cells)
    return replace(sheet, table=sheet.table.set_column(sheet.names.index(name), name, cells))
