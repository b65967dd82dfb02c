"""The ids, features, labels and split in a table with a row for each node."""

import warnings
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jgraph.data.dataset import SPLITS, Target
from jgraph.data.io.tabular import columns, ids
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.columns import Encoding
from jgraph.data.io.tabular.options import TableOptions
from jgraph.data.io.tabular.sheet import Sheet

_SPLIT_NAMES = {"training": "train", "valid": "val", "validation": "val", "dev": "val"}
_SPLIT_NAMES |= {"testing": "test"} | {name: name for name in SPLITS}
_FEW_CLASSES, _SMALL_CLASS = 20, 5


class Labels(NamedTuple):
    values: np.ndarray
    """Floats, with NaN for none."""
    target: Target
    class_names: list[str] | None


class NodeTable:
    """Its `sheet` has the rows in the order of its `ids`."""

    def __init__(self, sheet: Sheet, id_column: str | None, edge_ids: pa.Array) -> None:
        self.id_name = id_column or _id_column(sheet, edge_ids)
        cells = sheet.strings(self.id_name)
        last = cells[-1].as_py()
        if (
            last.lower() in ("total", "sum")
            and pc.index(edge_ids, last).as_py() < 0 < len(sheet) - 1
        ):
            sheet.notes.append(f"{sheet.path.name}: left out the last row, which is a {last}")
            sheet, cells = sheet.take(np.arange(len(sheet) - 1)), cells[:-1]
        if (blank := pc.index(cells, "").as_py()) >= 0:
            raise sheet.error(f"the id in the column {self.id_name} is missing", blank)
        self.ids, places = ids.number([cells])
        order = np.argsort(places, kind="stable")
        if len(repeats := np.flatnonzero(np.diff(places[order]) == 0)):
            first, second = order[repeats[0] :][:2]
            is_copy = sheet.table.slice(first, 1).equals(sheet.table.slice(second, 1))
            raise sheet.error(
                f"the node {cells[first].as_py()!r} is repeated, on {sheet.where(first)} and "
                f"{sheet.where(second, is_copy)}. If {self.id_name} is not the column of ids, "
                "pass --id-column"
            )
        self.sheet = sheet.take(order)
        sheet.notes.append(f"{sheet.path.name}: ids in {self.id_name}")
        self.split_name = next(
            filter(self._is_split, usual.matching(usual.SPLIT, sheet.names)), None
        )

    @property
    def others(self) -> list[str]:
        return [name for name in self.sheet.names if name not in (self.id_name, self.split_name)]

    def label_column(self, is_label_file: bool) -> str | None:
        """The one that is plainly the label. A file of labels must have one."""
        names = self.others
        guesses = [usual.matching(usual.LABEL, names)]
        if is_label_file:
            no_ids = [name for name in names if not usual.ANY_ID.fullmatch(name)]
            guesses += [
                names[:2] * (len(names) == 1),
                usual.matching(usual.LABEL_LIKE, names),
                no_ids,
            ]
        elif guesses[0] == ["y"] and "x" in names:  # Coordinates.
            return None
        found = next(filter(None, guesses), [])
        if is_label_file and len(found) != 1:
            raise self.sheet.error(
                f"the label may be any of the columns {usual.listed(found or self.sheet.names)}. "
                "Pass --label-column"
            )
        return found[0] if len(found) == 1 else None

    def labels(self, name: str, target: Target | None) -> Labels:
        sheet = self.sheet
        numbers, cells = sheet.numbers(name), sheet.strings(name)
        if numbers is None:
            stray = sheet.stray_word(name)
            if target == "values" or (target is None and stray is not None):
                raise sheet.error(
                    f"the labels in the column {name} are not all numbers. For names, pass "
                    "--target classes",
                    stray,
                )
            names, places = ids.number([cells])
            if len(pc.utf8_lower(names).unique()) < len(names):
                message = f"some classes in {name} differ only in letter case, and are kept apart"
                warnings.warn(message, stacklevel=1)
            has_blank = names[0].as_py() == ""
            values = np.where(places < has_blank, np.nan, places - has_blank)
            return Labels(values, "classes", names[int(has_blank) :].to_pylist())
        if len(wrong := np.flatnonzero(np.isinf(numbers))):
            raise sheet.error(f"the label in the column {name} is infinite", wrong[0])
        known = np.flatnonzero(~np.isnan(numbers))
        distinct, firsts = np.unique(numbers[known], return_index=True)
        are_many = len(distinct) > max(_FEW_CLASSES, len(known) / _SMALL_CLASS)
        if target == "values" or (target is None and (are_many or np.any(distinct % 1))):
            return Labels(numbers, "values", None)
        values = np.where(np.isnan(numbers), np.nan, np.searchsorted(distinct, numbers))
        return Labels(values, "classes", cells.take(known[firsts]).to_pylist())

    def splits(self) -> np.ndarray | None:
        """Each row's split by name, if there is a column of them."""
        if self.split_name is None:
            return None
        names, places = ids.number([pc.utf8_lower(self.sheet.strings(self.split_name))])
        return np.array([_SPLIT_NAMES.get(name, "") for name in names.to_pylist()])[places]

    def encodings(
        self, options: TableOptions, label: str | None, label_cells: pa.Array | None
    ) -> list[Encoding]:
        """For the columns that are features. The sheet's notes say why the others are not."""
        sheet, found = self.sheet, []
        ignored = sheet.all_named(options.ignore_columns, "--ignore-columns")
        chosen = sheet.all_named(options.categorical_columns, "--categorical-columns")
        label_cells = None if label_cells is None else columns.plainly(label_cells)
        for name in self.others:
            cells = sheet.strings(name)
            if name == label or (
                label_cells is not None and _agree(columns.plainly(cells), label_cells)
            ):
                outcome: Encoding | str = "the label"
            elif name not in chosen and name != "y" and usual.LABEL.fullmatch(name):
                outcome = "named like a label"
            elif name in ignored:
                outcome = "in --ignore-columns"
            elif name not in chosen and (usual.ANY_ID.fullmatch(name) or _agree(cells, self.ids)):
                outcome = "an id"
            else:
                outcome = columns.choose(sheet, name, name in chosen)
            if not isinstance(outcome, str):
                found.append(outcome)
            elif name != label:
                sheet.notes.append(f"{sheet.path.name}: the column {name} is no feature: {outcome}")
        return found

    def _is_split(self, name: str) -> bool:
        cells = pc.utf8_lower(self.sheet.strings(name))
        return pc.any(pc.is_in(cells, pa.array(["train", "training", "test"]))).as_py()


def _agree(cells: pa.ChunkedArray, known: pa.Array) -> bool:
    """Whether a column repeats `known` wherever that is filled in."""
    return bool(pc.all(pc.equal(cells, known).filter(pc.not_equal(known, ""))).as_py())


def _id_column(sheet: Sheet, edge_ids: pa.Array) -> str:
    """The column that the edges refer to."""
    if not sheet.has_header:
        if len(sheet.names) > 1 or len(edge_ids) == 0:
            return sheet.names[0]
        raise sheet.error("it has one column. Rows are joined by id, so give each its node's id")
    named = usual.matching(usual.NODE_ID, sheet.names)
    listed = [*named, *usual.matching(usual.ANY_ID, sheet.names), *sheet.names[:3]]
    cells = {name: sheet.strings(name).combine_chunks() for name in listed}
    fit = {
        name: (
            np.count_nonzero(ids.places_in(own, edge_ids) >= 0),
            name in named or len(own.unique()) == len(own),
        )
        for name, own in cells.items()
    }
    best = [name for name in fit if fit[name] == max(fit.values())]
    proper = [name for name in best if not name.startswith((usual.INDEX, "unnamed"))]
    likely = [*sheet.names[:1], *usual.matching(usual.ANY_ID, best)]
    for group in named, [name for name in likely if name in proper], best:
        if fitting := [name for name in group if name in best]:
            if not max(fit.values())[0] or all(
                cells[one].equals(cells[fitting[0]]) for one in fitting
            ):
                return fitting[0]
            break
    raise sheet.error(f"the ids may be in any of {usual.listed(best)}. Pass --id-column")
