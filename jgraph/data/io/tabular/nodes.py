"""Which columns of a table of nodes are the ids, the features, the label and the split."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jgraph.data.io.tabular import columns, ids, splits
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.columns import Encoding
from jgraph.data.io.tabular.options import TableOptions
from jgraph.data.io.tabular.sheet import Sheet


class NodeTable:
    """Its `sheet` has the rows in the order of its `ids`."""

    def __init__(
        self, sheet: Sheet, id_column: str | None, edge_ids: pa.Array, options: TableOptions
    ) -> None:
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
        self.places = places
        """Of each row of the file, among the `ids`."""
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
        given = *options.ignore_columns, *options.categorical_columns, options.label_column
        other_uses = [self.id_name, *filter(None, (sheet.find(one) for one in given if one))]
        self.split = splits.find(self.sheet, other_uses)

    @property
    def others(self) -> list[str]:
        taken = [self.id_name, *(self.split.columns if self.split else ())]
        return [name for name in self.sheet.names if name not in taken]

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

    def encodings(
        self,
        options: TableOptions,
        label: str | None,
        label_cells: pa.Array | None,
        fit_on: np.ndarray | None,
    ) -> list[Encoding]:
        """For the columns that are features. The sheet's notes say why the others are not.

        Only the rows in the mask `fit_on` decide, if there is one.
        """
        sheet, found = self.sheet, []
        ignored = sheet.all_named(options.ignore_columns, "--ignore-columns")
        chosen = sheet.all_named(options.categorical_columns, "--categorical-columns")
        free = [name for name in self.others if name not in {label, *ignored, *chosen}]
        if self.split is None and (name := splits.doubtful(sheet, free)):
            raise sheet.error(
                f"the column {name} may be the split or a feature. For a split, give a column "
                "split of train, val and test, or a column of true and false for each of those. "
                f"Otherwise pass --categorical-columns {name} or --ignore-columns {name}"
            )
        if self.split is not None and (name := splits.unnamed_part(sheet, free, self.split)):
            raise sheet.error(
                f"the column {name} may be a part of the split, beside "
                f"{usual.listed(self.split.columns)}. If so, call the three train, val and test. "
                f"Otherwise pass --categorical-columns {name} or --ignore-columns {name}"
            )

        def seen(cells: Any) -> Any:
            return cells if fit_on is None else cells.filter(fit_on)

        label_cells = None if label_cells is None else columns.plainly(seen(label_cells))
        node_ids = seen(self.ids)
        for name in self.others:
            cells = seen(sheet.strings(name))
            if name == label or (
                label_cells is not None and columns.agree(columns.plainly(cells), label_cells)
            ):
                outcome: Encoding | str = "the label"
            elif name not in chosen and name != "y" and usual.LABEL.fullmatch(name):
                outcome = "named like a label"
            elif name in ignored:
                outcome = "in --ignore-columns"
            elif name not in chosen and (
                usual.ANY_ID.fullmatch(name) or columns.agree(cells, node_ids)
            ):
                outcome = "an id"
            else:
                outcome = columns.choose(sheet, name, name in chosen, fit_on)
            if not isinstance(outcome, str):
                found.append(outcome)
            elif name != label:
                sheet.notes.append(f"{sheet.path.name}: the column {name} is no feature: {outcome}")
        return found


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
