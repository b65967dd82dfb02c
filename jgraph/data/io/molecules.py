"""A table with a column of SMILES, as a set of graphs with one for each row."""

import re
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jgraph.data.checks import reading
from jgraph.data.collate import starts
from jgraph.data.dataset import MOLECULES, Dataset, Target, labelled
from jgraph.data.graph_sets import DEFAULT_SHARES, GraphArrays, assemble_graphs
from jgraph.data.io import smiles
from jgraph.data.io.archives import plain_suffix, read_unpacked
from jgraph.data.io.tabular import join, splits
from jgraph.data.io.tabular import labels as label_column
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.columns import Encoding
from jgraph.data.io.tabular.labels import Labels
from jgraph.data.io.tabular.options import TableOptions
from jgraph.data.io.tabular.sheet import Sheet
from jgraph.errors import InputError

_TAKEN = "smiles_column", "label_column", "ignore_columns", "header", "decimal", "missing_values"
_SMILES_NAME = re.compile(r".*smiles?.*|smi|structure|mol|molecule")
_FLAGS = {"": np.nan, "true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_TOP_ROWS, _MOST_NAMED, _FEW = 50, 20, 20


def read(
    path: Path,
    options: TableOptions,
    target: Target | None,
    split_index: int,
    stored: list[Encoding] | None,
) -> Dataset:
    """A row with an invalid SMILES is a graph without atoms. With `stored`, no labels are read."""
    for name in sorted(options.given_for_tables().keys() - set(_TAKEN)):
        raise InputError(f"--{name.replace('_', '-')} is not for a table of molecules")
    if not path.is_file():
        raise InputError(f"{path} is a folder; give the table that has the SMILES")
    given = getattr(options, "smiles_column", None)
    sheet = _read_sheet(path, options, given or (stored[0]["name"] if stored else None))
    column = sheet.named(given, "--smiles-column") if given else _smiles_column(sheet, stored)
    texts = sheet.strings(column).to_pylist()
    molecules = [smiles.molecule(text, with_scaffold=stored is None) for text in texts]
    sizes = np.array([len(one.atoms) for one in molecules])
    if not sizes.any():
        raise sheet.error(f"the column {column} has no valid SMILES", 0)
    _warn_of_invalid(sheet, texts, np.flatnonzero(sizes == 0))

    notes = [f"molecules: the column {column}"]
    labels, masks = Labels(np.full(len(sheet), np.nan), "classes", None), {}
    if stored is None:
        split = splits.find(sheet, [column])
        names = _label_columns(sheet, options, [column, *(split.columns if split else ())])
        labels = _labels(sheet, names, target)
        labels.values[sizes == 0] = np.nan
        has_label = labelled(labels.values)
        notes.append(f"labels: {usual.listed(names)}")
        if lacking := np.count_nonzero(~has_label & (sizes > 0)):
            notes[-1] += f"; {lacking:,} molecule(s) have none, and are in no split"
        if split:
            masks = {part: mask & has_label for part, mask in split.masks.items()}
        else:
            masks = smiles.scaffold_split(
                [m.scaffold for m in molecules], has_label, DEFAULT_SHARES
            )
            if not masks["train"].any():
                raise sheet.error("most molecules share one scaffold. Give them a column split")
        notes.append(f"split: {usual.listed(split.columns) if split else 'by scaffold'}")
        stored = [{"kind": MOLECULES, "name": column, "labels": names if len(names) > 1 else None}]

    firsts = starts(sizes)
    ends = np.concatenate([one.ends + first for one, first in zip(molecules, firsts, strict=True)])
    bonds = np.concatenate([one.bonds for one in molecules]).repeat(2, axis=0)
    arrays = GraphArrays(
        join.name_of(path),
        sizes,
        np.concatenate([one.atoms for one in molecules]),
        ends.ravel(),
        ends[:, ::-1].ravel(),
        bonds,
        labels.values,
        masks,
        labels.target,
        "roc_auc" if labels.target == "multilabel" else None,
        class_names=labels.class_names,
        encodings=stored,
        notes=list(dict.fromkeys([*sheet.notes, *notes])),
    )
    dataset = assemble_graphs(arrays, None, split_index)
    return replace(dataset, graph=dataset.graph._replace(edges=bonds), ids=texts)


def _share_valid(sheet: Sheet, name: str) -> float:
    """Of the first rows. A column of single atoms, such as N and P for classes, counts little."""
    cells = sheet.strings(name)[:_TOP_ROWS].to_pylist()
    return float(np.mean([bool(smiles.parse(one)) * min(len(one), 2) / 2 for one in cells]))


def _read_sheet(path: Path, options: TableOptions, name: str | None) -> Sheet:
    """There is a header if the column of SMILES starts with its `name`, or with some other word."""
    if is_list := plain_suffix(path) == ".smi":  # Any name follows the first space.
        with reading(path):
            lines = map(str.split, read_unpacked(path).decode("utf-8-sig").splitlines())
            if not (texts := [words[0] for words in lines if words and words[0][0] != "#"]):
                raise InputError("it is empty")
        sheet = Sheet.of_cells(path, pa.table({"0": texts}), options, has_header=None)
    else:
        sheet = Sheet.read(path, options)
    if (told := options.header) == "auto" and sheet.has_header is None:
        column = max(sheet.names, key=lambda name: _share_valid(sheet, name))
        first = sheet.strings(column)[0].as_py()
        is_named = _SMILES_NAME.fullmatch(usual.tidy(first)) or usual.tidy(first) == usual.tidy(
            name or ""
        )
        is_word = not (is_list or smiles.parse(first) or re.search(r"[=#@\[.]|[Cc][\d(C]", first))
        told = "yes" if is_named or is_word else "no"
    return sheet.settled(lambda cell, row: False, told)


def _smiles_column(sheet: Sheet, stored: list[Encoding] | None) -> str:
    if stored and sheet.has_header and stored[0]["name"] in sheet.names:
        return stored[0]["name"]
    shares = {name: _share_valid(sheet, name) for name in sheet.names}
    named = [name for name in usual.matching(_SMILES_NAME, sheet.names) if shares[name]]
    found = named or [name for name in shares if 0 < shares[name] >= max(shares.values()) / 2]
    remedy = f"Call it {stored[0]['name']}" if stored else "Pass --smiles-column"
    if len(found) > 1:
        raise sheet.error(f"the SMILES may be in any of {usual.listed(found)}. {remedy}")
    if not found:
        raise sheet.error(f"none of its columns {usual.listed(sheet.names)} holds SMILES")
    return found[0]


def _warn_of_invalid(sheet: Sheet, texts: list[str], rows: np.ndarray) -> None:
    if not len(rows):
        return
    named = [f"{sheet.where(row)} {texts[row]!r:.60}" for row in rows[:_MOST_NAMED].tolist()]
    more = f"; and {len(rows) - _MOST_NAMED:,} more" * (len(rows) > _MOST_NAMED)
    warnings.warn(
        f"{sheet.path.name}: {len(rows):,} invalid SMILES are left out, and get an empty "
        f"prediction: {'; '.join(named)}{more}",
        stacklevel=1,
    )


def _label_columns(sheet: Sheet, options: TableOptions, taken: list[str]) -> list[str]:
    """Without a flag: the one that is called so, the only one of numbers, or all of 0 and 1."""
    if (given := options.label_column) is not None:
        if options.ignore_columns:
            raise InputError("--label-column names all the columns of molecules that are read")
        parts = [given] if sheet.find(given) else given.split(",")
        return list(dict.fromkeys(sheet.named(one, "--label-column") for one in parts))
    ignored = {*taken, *sheet.all_named(options.ignore_columns, "--ignore-columns")}
    names = [name for name in sheet.names if not (name in ignored or usual.ANY_ID.fullmatch(name))]
    if len(found := usual.matching(usual.LABEL, names) or names) == 1:
        return found
    numbers = {name: own for name in names if (own := _numbers(sheet, name)) is not None}
    classes = [n for n in names if n not in numbers and 1 < len(sheet.words(n).unique()) <= _FEW]
    are_flags = numbers and all(map(_are_flags, numbers.values()))
    if are_flags or len(found := [*numbers, *classes]) == 1:
        return list(numbers) or classes
    raise sheet.error(
        f"the labels may be any of the columns {usual.listed(found or sheet.names)}. Pass "
        "--label-column, with commas between several"
    )


def _numbers(sheet: Sheet, name: str) -> np.ndarray | None:
    """True and false count as 1 and 0."""
    words = pc.utf8_lower(sheet.words(name)).to_pylist()
    if set(words) <= _FLAGS.keys():
        return np.array([_FLAGS[word] for word in words])
    return sheet.numbers(name)


def _are_flags(values: np.ndarray) -> bool:
    return bool(np.isin(values[~np.isnan(values)], (0, 1)).all())


def _labels(sheet: Sheet, names: list[str], target: Target | None) -> Labels:
    if len(names) == 1 and target != "multilabel":
        labels = label_column.read(sheet, names[0], target)
        return labels._replace(values=labels.values.astype(np.float64))
    if target == "classes":
        raise InputError("several columns of labels are multilabel or values, and not classes")
    columns = {name: _numbers(sheet, name) for name in names}
    for name in (name for name, own in columns.items() if own is None):
        message = f"each of several labels must be a number, or true or false, unlike {name}"
        raise sheet.error(message, sheet.first_word(name))
    values = np.column_stack([own for own in columns.values() if own is not None])
    return Labels(values, target or ("multilabel" if _are_flags(values) else "values"), None)
