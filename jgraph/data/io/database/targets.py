"""What is predicted from a database: a column of a table, or the rows of a table of labels."""

import re
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from jgraph.data import timeline
from jgraph.data.assemble import DEFAULT_SHARES, Arrays
from jgraph.data.dataset import SPLITS, Target
from jgraph.data.hetero_dataset import of_labels
from jgraph.data.io.database import inferred
from jgraph.data.io.database.keys import ForeignKey, Keys, cells_of, column_named, table_named
from jgraph.data.io.tabular import dates, splits
from jgraph.data.io.tabular import labels as label_column
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.sheet import Sheet
from jgraph.errors import InputError

LABELS = "(labels)"
"""The type whose nodes are the rows of a table of labels. No table's name is like it."""
_HELD_OUT = 0.2
_OF_A_TIME = re.compile(r"(.*_)?(date|(date)?time(stamp)?|at|day|week|month|quarter|year|period)")


class Targets(NamedTuple):
    """A run stores these."""

    table: str
    """The one whose rows are predicted."""
    label: str | None
    entity: tuple[str, ...] = ()
    """With a table of labels, its columns that refer to that table."""
    time: str | None = None
    day_first: bool | None = None
    target: Target | None = None
    """What the labels are, if their values need not tell."""

    @property
    def node_type(self) -> str:
        return LABELS if self.entity else self.table

    def key(self, keys: Keys) -> ForeignKey:
        return ForeignKey(self.entity, self.table, keys[self.table].primary_key)


def of_column(given: str | None, sheets: Mapping[str, Sheet], keys: Keys) -> Targets:
    if given is None:
        return Targets(next(iter(keys)), None)
    found = column_named(given, sheets, "--label-column")
    found = [one for one in found if keys[one[0]].primary_key != one[1:]]
    if len(found) != 1:
        choices = " or ".join(f"{table}.{name}" for table, name in found)
        cause = f"is in several tables. Give {choices}" if found else "is its table's own key"
        raise InputError(f"--label-column {given} {cause}")
    ((table, label),) = found
    is_key = any(label in one.columns for one in keys[table].foreign_keys)
    return Targets(table, label, target="classes" if is_key else None)


def of_table(
    sheet: Sheet,
    sheets: Mapping[str, Sheet],
    keys: Keys,
    id_column: str | None,
    label: str | None,
    time: str | None,
) -> Targets:
    table, entity = _entity(sheet, sheets, keys, id_column)
    label = label and sheet.named(label, "--label-column")
    if time is None:
        found = [name for name in inferred.date_columns(sheet) if name not in (label, *entity)]
        if len(found) > 1:
            raise sheet.error(f"the time may be any of {usual.listed(found)}. Pass --time-column")
        time = next(iter(found), None)
    time = time and sheet.named(time, "--time-column")
    split = splits.find(sheet, [*entity, *filter(None, (label, time))])
    others = [n for n in sheet.names if n not in (*entity, time, *(split.columns if split else ()))]
    if label is None:
        others = [name for name in others if not usual.ANY_ID.fullmatch(name)]
        if len(found := usual.matching(usual.LABEL, others) or others) != 1:
            raise sheet.error(
                f"the label may be any of the columns {usual.listed(found or sheet.names)}. Pass "
                "--label-column"
            )
        label = found[0]
    if time is None:
        _check_timeless(sheet, entity, label)
    if unused := [name for name in others if name != label]:
        sheet.notes.append(f"{sheet.path.name}: unused: {usual.listed(unused)}")
    order = dates.read(sheet, time, or_numbers=True).day_first if time else None
    return Targets(table, label, entity, time, order)


def _check_timeless(sheet: Sheet, entity: tuple[str, ...], label: str) -> None:
    """Labels whose times went unnoticed would be trained with their future in sight."""
    names = [one for one in sheet.names if one != label and _OF_A_TIME.fullmatch(one)]
    if names or len(cells_of(sheet, entity).unique()) < len(sheet):
        cause = f"the column {names[0]} holds" if names else f"a {entity[0]} repeats, but there are"
        raise sheet.error(f"{cause} no dates such as 2024-01-31. Give each label's time so")
    sheet.notes.append("labels: they have no times, so all rows of the database are seen")


def _entity(
    sheet: Sheet, sheets: Mapping[str, Sheet], keys: Keys, given: str | None
) -> tuple[str, tuple[str, ...]]:
    """The table that the labels are of, and their columns that refer to it."""
    if given is not None and sheet.find(given) is None and "." in given:
        table, _, column = given.rpartition(".")
        if len(keys[table := table_named(table, keys)].primary_key) != 1:
            raise InputError(f"--id-column {given} needs a table whose key is one column")
        return table, (sheet.named(column, "--id-column"),)
    found = inferred.references_of(sheet, sheets, keys)
    if given is not None:
        found = [one for one in found if sheet.named(given, "--id-column") in one.columns]
    found = [one for one in found if len(one.columns) == max(len(o.columns) for o in found)]
    if len(found) != 1:
        cause = " and ".join(f"{one.name} refers to {one.table}" for one in found)
        raise sheet.error(
            f"{cause or 'no column refers to the rows of a table'}. Say whose labels these are "
            "with --id-column TABLE.COLUMN, where COLUMN is this file's"
        )
    return found[0].table, found[0].columns


def times_of(sheet: Sheet, targets: Targets) -> np.ndarray:
    """A date without a time of day is that day's start."""
    assert targets.time is not None
    seconds = dates.read(sheet, targets.time, targets.day_first, or_numbers=True).seconds
    if np.isnan(seconds).any():
        raise sheet.error(
            f"the time in the column {targets.time} is no date such as 2024-01-31 18:30",
            int(np.isnan(seconds).argmax()),
        )
    return seconds


def for_all_rows(
    parent: Sheet, targets: Targets, key: ForeignKey, times: Mapping[str, np.ndarray]
) -> Sheet:
    """A table of labels that asks for every row of `parent`, just after the latest of all times."""
    table = {name: parent.table[to] for name, to in zip(key.columns, key.to, strict=True)}
    if targets.time is not None:
        every = np.concatenate(list(times.values()))
        if not len(every := every[np.isfinite(every)]):
            raise InputError("no row of the database has a time, so give the times in --labels")
        (now,) = timeline.spelled(every.max(keepdims=True) + 1)
        table[targets.time] = pa.array([str(now)] * len(parent), pa.string())
    return Sheet(parent.path, pa.table(table), None, "point", parent.missing_words, True)


def labelled(
    name: str, sheet: Sheet, label: str | None, target: Target | None, times: np.ndarray | None
) -> Arrays:
    """The labels and the split."""
    if label is None:
        return of_labels(name, np.full(len(sheet), np.nan), {})
    labels = label_column.read(sheet, label, target)
    has_label = ~np.isnan(labels.values)
    kind = "values to regress" if labels.class_names is None else usual.listed(labels.class_names)
    lacking = f"; {np.sum(~has_label):,} row(s) have none, and are in no split"
    notes = [f"labels: {label} in {sheet.path.name}: {kind}{lacking * (not has_label.all())}"]
    masks = {}
    if split := splits.find(sheet, [label]):
        masks = {part: mask & has_label for part, mask in split.masks.items()}
        notes.append(f"split: {usual.listed(split.columns)} in {sheet.path.name}")
    if times is not None and has_label.any():
        masks = _by_time(masks, times, has_label, notes)
    return of_labels(name, labels.values, masks)._replace(
        target=labels.target, class_names=labels.class_names, notes=notes
    )


def _by_time(
    masks: dict[str, Any], times: np.ndarray, has_label: np.ndarray, notes: list[str]
) -> dict[str, np.ndarray]:
    """The parts that are not given are the latest rows. Rows of one time stay together."""

    def after(share: float, rows: np.ndarray) -> np.ndarray:
        return rows & (times > np.quantile(times[rows], share, method="lower"))

    if not masks:
        val, test = (after(share, has_label) for share in np.cumsum(DEFAULT_SHARES)[:2])
        masks = {"train": has_label & ~val, "val": val & ~test, "test": test}
        notes.append("split: by time, so that the latest rows are tested on")
    elif not np.any(masks.get("val", False)) and masks["train"].any():
        val = after(1 - _HELD_OUT, masks["train"])
        masks |= {"train": masks["train"] & ~val, "val": val}
        notes.append("split: the latest training rows validate")
    last = times[masks["train"]].max(initial=-np.inf)
    for part in SPLITS[1:]:
        if early := np.sum(masks.get(part, False) & (times < last)):
            warnings.warn(
                f"{early:,} {part} rows are earlier than the last training row, so the model has "
                "learned from their future, which flatters their score",
                stacklevel=1,
            )
    return masks
