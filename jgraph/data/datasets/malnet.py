"""MalNet's function call graphs (Freitas et al., 2021), labelled by malware type."""

import warnings
from pathlib import Path

import numpy as np

from jgraph.data.checks import reading
from jgraph.data.collate import starts
from jgraph.data.dataset import SPLITS
from jgraph.data.graph_sets import GraphArrays
from jgraph.errors import InputError

MARKER = "*/*/*.edgelist"


def read(folder: Path, beside: Path) -> GraphArrays:
    """`folder` holds TYPE/FAMILY/NAME.edgelist. The split is in it, next to it or `beside`."""
    files = sorted(path for path in folder.glob(MARKER) if not path.name.startswith("."))
    names = [path.relative_to(folder).with_suffix("").as_posix() for path in files]
    labels = np.array([name.partition("/")[0] for name in names])
    splits = _splits([folder, folder.parent, beside], names)
    ends, sizes = zip(*map(_graph, files), strict=True)
    n_node = np.array(sizes)
    edges = np.concatenate([one + first for one, first in zip(ends, starts(n_node), strict=True)])
    name, (senders, receivers) = folder.resolve().name, edges.T
    return GraphArrays(
        name, n_node, None, senders, receivers, None, labels, splits, metric="accuracy"
    )


def _graph(path: Path) -> tuple[np.ndarray, int]:
    """The ids have gaps, so the nodes are those that an edge names, in order."""
    with reading(path), warnings.catch_warnings(action="ignore"):  # NumPy warns of no edges.
        pairs = np.loadtxt(path, np.int64, ndmin=2, encoding="utf-8-sig")
        if pairs.size and pairs.shape[1] != 2:
            raise InputError(f"expected 2 columns, not {pairs.shape[1]}")
    ids, ends = np.unique(pairs, return_inverse=True)
    return ends.reshape(-1, 2), len(ids)


def _splits(places: list[Path], names: list[str]) -> dict[str, np.ndarray]:
    patterns = "split_info*/type/train.txt", "split_info*/type/1.0/train.txt"
    found = (
        path for place in places for pattern in patterns for path in sorted(place.glob(pattern))
    )
    if (train := next(found, None)) is None:
        warnings.warn(
            "MalNet's split_info folder is not beside the graphs, so a split is drawn", stacklevel=1
        )
        return {}
    masks = {}
    for split in SPLITS:
        with reading(path := train.with_stem(split)):
            listed = set(path.read_text("utf-8-sig").split())
            if missing := listed.difference(names):
                raise InputError(
                    f"{len(missing)} of its graphs are missing, such as {min(missing)}"
                )
        masks[split] = np.array([name in listed for name in names])
    return masks
