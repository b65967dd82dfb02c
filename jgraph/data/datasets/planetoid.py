"""Cora, Citeseer and Pubmed, in the files and splits of Yang, Cohen and Salakhutdinov (2016)."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from jgraph.data.assemble import Arrays
from jgraph.data.checks import reading
from jgraph.data.io.pickles import read_pickle
from jgraph.data.transforms import undirected
from jgraph.errors import InputError

NAMES = "cora", "citeseer", "pubmed"
PARTS = "x", "y", "tx", "ty", "allx", "ally", "graph", "test.index"
FILE_NAME = re.compile(rf"(ind\..+?)\.({'|'.join(map(re.escape, PARTS))})")
_VALIDATION_NODES = 500


def read(path: Path) -> Arrays:
    """Read the set that `path` is one file of. Repeated edges and self-loops are dropped."""
    match = FILE_NAME.fullmatch(path.name)
    assert match
    y, tx, ty, allx, ally, neighbours, test = (
        _read_part(path.with_name(f"{match[1]}.{part}")) for part in PARTS[1:]
    )
    # Its rows open `allx` too, but a set with a damaged file is not to be trusted.
    x = _read_part(path.with_name(f"{match[1]}.x"))
    with reading(path.with_name(f"{match[1]}.*")):
        counts = {"x and y": (x, y), "allx and ally": (allx, ally), "tx and ty": (tx, ty)}
        for names, (first, second) in (counts | {"tx and test.index": (tx, test)}).items():
            if first.shape[0] != second.shape[0]:
                raise InputError(
                    f"{names} have {first.shape[0]} and {second.shape[0]} rows; is one truncated?"
                )
        known = allx.shape[0]
        nodes = max(len(neighbours), known + len(test))
        if len(wrong := test[(test < known) | (test >= nodes)]):
            raise InputError(f"test.index has the id {wrong[0]}, outside {known} to {nodes - 1}")
        if len(np.unique(test)) < len(test):
            raise InputError("test.index names a node twice")
        senders = np.repeat(list(neighbours), [len(row) for row in neighbours.values()])
        receivers = np.array([node for row in neighbours.values() for node in row], np.int64)

        # Citeseer has nodes among its test ids that are in neither table.
        listed = scipy.sparse.vstack([allx, tx], "coo")
        rows = np.concatenate([np.arange(known), test])[listed.row]
        features = scipy.sparse.coo_array((listed.data, (rows, listed.col)), (nodes, allx.shape[1]))
        one_hot = np.zeros((nodes, ally.shape[1]))
        one_hot[:known], one_hot[test] = ally, ty
        labels = np.where(one_hot.any(1), one_hot.argmax(1), -1)
        ids = np.arange(nodes)
        splits = {
            "train": ids < len(y),
            "val": (ids >= len(y)) & (ids < min(len(y) + _VALIDATION_NODES, known)),
            "test": np.isin(ids, test),
        }
        ends = undirected(senders, receivers, nodes)
        return Arrays(match[1].removeprefix("ind."), features, *ends, labels, splits)


def _read_part(path: Path) -> Any:
    with reading(path):
        if path.suffix == ".index":
            return np.array(path.read_text("utf-8-sig").split(), np.int64)
        value = read_pickle(path)
        if scipy.sparse.issparse(value):
            value.check_format(full_check=True)  # SciPy's loops trust the indices.
        return value
