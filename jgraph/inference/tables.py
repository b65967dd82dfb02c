"""Outputs as a table under the data's own names, and that table as a file."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy.sparse
from scipy.special import expit, softmax

from jgraph.data.collate import in_batches
from jgraph.errors import InputError
from jgraph.tile import pad_to

_FORMATS = ".csv", ".tsv", ".parquet", ".npy"
_SCORES_AT_ONCE = 2**24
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


def of_embeddings(ids: Any, rows: np.ndarray) -> pd.DataFrame:
    return _table(ids, rows, [f"e_{column}" for column in range(rows.shape[1])])


def of_candidates(
    ids: Any, rows: np.ndarray, links: scipy.sparse.csr_array, asked: np.ndarray, top: int
) -> pd.DataFrame:
    """For each node that is `asked`, the others that score highest and are not linked to it."""
    top, size = min(top, len(rows)), min(max(_SCORES_AT_ONCE // len(rows), 1), len(asked))

    @jax.jit
    def best(rows: Any, own: Any, is_out: Any) -> Any:
        return jax.lax.top_k(jnp.where(is_out, -jnp.inf, rows[own] @ rows.T), top)

    found, on_device = [], jnp.asarray(rows)
    for own in in_batches(asked, size):
        is_out = pad_to(links[own].astype(bool).toarray(), size)
        is_out[np.arange(len(own)), own] = True
        found.append(jax.device_get(best(on_device, pad_to(own, size), is_out)))
    logits, others = (np.concatenate(each)[: len(asked)] for each in zip(*found, strict=True))
    node, rank = np.nonzero(logits > -np.inf)
    columns = {"id": ids[asked[node]], "candidate": ids[others[node, rank]], "rank": rank + 1}
    return pd.DataFrame(columns | {"score": logits[node, rank]})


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


def write(table: pd.DataFrame, files: list[Path]) -> None:
    """A file is whole or absent. An array has the floats, and its JSON the other columns."""
    kind, drafts = files[0].suffix.lower(), [path.with_name(f".{path.name}.new") for path in files]
    try:
        files[0].parent.mkdir(parents=True, exist_ok=True)
        if kind == ".parquet":
            table.to_parquet(drafts[0], index=False)
        elif kind == ".npy":
            numbers = table.select_dtypes("floating")
            with drafts[0].open("wb") as file:
                np.save(file, numbers.to_numpy())
            others = table.drop(columns=numbers.columns).to_dict("list")
            drafts[1].write_text(json.dumps({"columns": list(numbers), **others}))
        else:
            words = {name: _as_text(table[name]) for name in table.select_dtypes(exclude="number")}
            table.assign(**words).to_csv(
                drafts[0], sep="\t" if kind == ".tsv" else ",", index=False, lineterminator="\r\n"
            )
        for draft, path in zip(drafts, files, strict=True):
            draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write to `out` {files[0]}: {error.strerror}") from error


def _as_text(cells: pd.Series) -> pd.Series:
    """An apostrophe keeps a spreadsheet from taking a cell for a formula."""
    cells = cells.astype(object)
    return cells.where(~cells.str.match(_FORMULA), "'" + cells)
