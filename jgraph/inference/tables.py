"""Outputs as a table under the data's own names, and that table as a file."""

import contextlib
import itertools
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from scipy.special import expit, softmax

from jgraph.data.io.array_files import ArrayWriter
from jgraph.errors import InputError

_FORMATS = ".csv", ".tsv", ".parquet", ".npy"
_FORMULA = r"\s*(?![+-]?\d+(\.\d+)?$)[=+\-@]|[\t\r]"


def of_labels(
    ids: Any, outputs: np.ndarray, target: str, class_names: Sequence[str] | None
) -> pd.DataFrame:
    names = np.array(class_names, object) if class_names else np.arange(outputs.shape[1])
    if target == "values":
        columns = ["prediction"] if len(names) == 1 else [f"prediction_{n}" for n in names]
        return _table(ids, outputs, columns)
    chances = softmax(outputs, 1) if target == "classes" else expit(outputs)
    table = _table(ids, chances, [f"p_{name}" for name in names])
    if target == "classes":
        table.insert(1, "prediction", names[outputs.argmax(1)])
    return table


def emptied(table: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    """With nothing but the id in the `rows` of a mask."""
    return table.assign(**{name: table[name].mask(rows) for name in table.columns[1:]})


def of_embeddings(ids: Any, rows: np.ndarray) -> pd.DataFrame:
    return _table(ids, rows, [f"e_{column}" for column in range(rows.shape[1])])


def _table(ids: Any, numbers: np.ndarray, columns: list[str]) -> pd.DataFrame:
    table = pd.DataFrame(numbers, columns=columns)
    table.insert(0, "id", ids)
    return table


def files_of(out: Path, overwrite: bool) -> list[Path]:
    """Those that `write` will make, if they may be."""
    out = Path(os.path.expanduser(out))
    if out.suffix.lower() not in _FORMATS:
        raise InputError(f"`out` {out} must end in {', '.join(_FORMATS)}")
    files = [out, out.with_name(f"{out.name}.json")][: 1 + (out.suffix.lower() == ".npy")]
    for path in files:
        if path.is_dir() or (path.exists() and not overwrite):
            raise InputError(f"{path} exists already; choose another `out`, or pass `overwrite`")
    return files


def write(pieces: Iterable[pd.DataFrame], files: list[Path]) -> None:
    """A table's consecutive pieces, as they come. A file is whole or absent."""
    kind, drafts = files[0].suffix.lower(), [path.with_name(f".{path.name}.new") for path in files]
    pieces = iter(pieces)
    tables = itertools.chain([first := next(pieces)], pieces)  # Most errors come before it.
    try:
        files[0].parent.mkdir(parents=True, exist_ok=True)
        if kind == ".parquet":
            schema = pa.Schema.from_pandas(first, preserve_index=False)
            with pyarrow.parquet.ParquetWriter(drafts[0], schema, use_dictionary=False) as writer:
                for table in tables:
                    writer.write_table(pa.Table.from_pandas(table, schema, preserve_index=False))
        elif kind == ".npy":
            _write_array(first.select_dtypes("floating"), tables, *drafts)
        else:
            _write_text(tables, drafts[0], "\t" if kind == ".tsv" else ",")
        for draft, path in zip(drafts, files, strict=True):
            draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write to `out` {files[0]}: {error.strerror or error}") from error
    finally:
        for draft in drafts:
            with contextlib.suppress(OSError):
                draft.unlink()


def _write_array(
    like: pd.DataFrame, tables: Iterable[pd.DataFrame], path: Path, rest: Path
) -> None:
    """The array has the columns of floats, as `like` has, and JSON the others."""
    texts = {"columns": [json.dumps(list(like))[1:-1]]}
    with ArrayWriter(path, like.to_numpy().dtype, like.shape[1:]) as writer:
        for table in tables:
            writer.add(table[like.columns].to_numpy())
            for name, cells in table.drop(columns=like.columns).to_dict("list").items():
                texts.setdefault(name, []).append(json.dumps(cells)[1:-1])
    lists = (f"{json.dumps(name)}: [{', '.join(own)}]" for name, own in texts.items())
    rest.write_text(f"{{{', '.join(lists)}}}")


def _write_text(tables: Iterable[pd.DataFrame], path: Path, separator: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for index, table in enumerate(tables):
            words = {name: _as_text(table[name]) for name in table.select_dtypes(exclude="number")}
            table.assign(**words).to_csv(
                file, sep=separator, header=not index, index=False, lineterminator="\r\n"
            )


def _as_text(cells: pd.Series) -> pd.Series:
    """An apostrophe keeps a spreadsheet from taking a cell for a formula."""
    cells = cells.astype(object)
    return cells.where(~cells.str.match(_FORMULA, na=False), "'" + cells.fillna(""))
