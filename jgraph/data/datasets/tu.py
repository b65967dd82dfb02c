"""The TUDataset collection (Morris et al., 2020), as published."""

from pathlib import Path
from typing import Any

import numpy as np

from jgraph.data.checks import reading
from jgraph.data.graph_sets import GraphArrays
from jgraph.data.io.number_files import files_not_read, has_table, read_table
from jgraph.errors import InputError

MARKER = "*_graph_indicator.txt*"


def read(folder: Path, stored: list[dict[str, Any]] | None = None) -> GraphArrays:
    """With the `stored` encodings of a model's training set, categories are numbered as there."""
    names = sorted({path.name.rpartition("_graph_indicator")[0] for path in folder.glob(MARKER)})
    if len(names) > 1:
        raise InputError(f"it holds several sets ({', '.join(names)}); give each a folder")

    def path(part: str) -> Path:
        return folder / f"{names[0]}_{part}.txt"

    owners = read_table(path("graph_indicator"), np.int64, 1)[:, 0] - 1
    senders, receivers = read_table(path("A"), np.int64, 2).T - 1
    is_regression = not has_table(path("graph_labels")) and has_table(path("graph_attributes"))
    if stored is None or is_regression or has_table(path("graph_labels")):
        labels = read_table(path("graph_attributes" if is_regression else "graph_labels"), float)
    else:
        labels = np.full(owners[-1] + 1, np.nan)
    with reading(path("graph_indicator")):
        if owners[0] < 0 or np.any(np.diff(owners) < 0) or owners[-1] + 1 != len(labels):
            raise InputError(f"its graphs must rise from 1 to {len(labels)}, the number of labels")
    with reading(path("A")):
        if min(senders.min(), receivers.min()) < 0 or max(senders.max(), receivers.max()) >= len(
            owners
        ):
            raise InputError(f"its node ids must run from 1 to {len(owners)}")

    encodings, known = [], {one["name"]: one.get("values") for one in stored or ()}

    def ranks(name: str, column: np.ndarray) -> tuple[np.ndarray, int]:
        values = known.get(name) or np.unique(column).tolist()
        if len(new := np.setdiff1d(column, values)):
            raise InputError(f"{name} has the value {new[0]}, which the model never saw")
        encodings.append({"name": name, "kind": "categories", "values": values})
        return np.searchsorted(values, column), len(values)

    def features(item: str) -> np.ndarray | None:
        files = path(f"{item}_labels"), path(f"{item}_attributes")
        table = read_table(files[0], np.int64).T if has_table(files[0]) else np.zeros((0, 0))
        columns = [ranks(f"{item} label {i + 1}", column) for i, column in enumerate(table)]
        if not has_table(files[1]):
            return np.stack([column for column, _ in columns], 1) if columns else None
        values = read_table(files[1], np.float32)
        if columns and len(table[0]) != len(values):
            raise InputError(
                f"{files[0].name} has {len(table[0])} rows, {files[1].name} {len(values)}"
            )
        one_hot = [column[:, None] == np.arange(count) for column, count in columns]
        return np.concatenate([*one_hot, values], 1)

    parts = ["A", "graph_indicator", "graph_attributes" if is_regression else "graph_labels"]
    parts += [f"{item}_{kind}" for item in ("node", "edge") for kind in ("labels", "attributes")]
    notes = files_not_read(folder.glob(f"{names[0]}_*.txt*"), [path(part).name for part in parts])
    return GraphArrays(
        names[0],
        np.bincount(owners),
        features("node"),
        senders,
        receivers,
        features("edge"),
        labels,
        splits={},
        target="values" if is_regression else None,
        metric="accuracy",
        renumber_classes=True,
        encodings=encodings,
        notes=notes,
    )
