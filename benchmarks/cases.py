"""The models and graphs that are timed. Every peer is given the same ones."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, Literal, NamedTuple

DROPOUT, LEARNING_RATE = 0.5, 0.01
SYNTHETIC = {
    "large": (169_343, 2_250_000, 128, 40),
    "large-few": (169_343, 2_250_000, 128, 40),
    "dense": (50_000, 4_460_000, 128, 40),
    "tiny": (2_000, 20_000, 128, 40),
    "products": (2_400_000, 124_000_000, 100, 47),
    "products-tenth": (240_000, 12_400_000, 100, 47),
}
"""Nodes, edges, features and classes."""
TRAINING_SHARES = {"large-few": 0.01}
"""Of the nodes, where that is not the usual three fifths."""
REAL = {
    "cora": "planetoid/ind.cora.x",
    "pubmed": "planetoid/ind.pubmed.x",
    "facebook": "facebook",
    "blogcatalog": "blogcatalog",
}
"""Their places in the folder of real data."""

FANOUT, BATCH_SIZE = (15, 10, 5), 1024
TYPED_SIZES = 3, 64, 8
"""The layers, their width and HGT's heads on DBLP, as HGB has them for HGT."""

Prepared = tuple[Callable[[], float], Callable[[], dict[str, float]]]
"""A step, which gives its loss; and any other figures, which are asked for after the last."""


class Case(NamedTuple):
    model: Literal["gcn", "graphsage", "gat", "attention"]
    graph: str
    layers: int
    hidden: int
    heads: int = 1


def layer_sizes(case: Case, features: int, classes: int) -> list[tuple[int, int, int]]:
    """Each layer's input width, output width and heads. The last has one head."""
    widths = pairwise([features, *[case.hidden] * (case.layers - 1), classes])
    heads = [case.heads] * (case.layers - 1) + [1]
    return [(*pair, count) for pair, count in zip(widths, heads, strict=True)]


CASES = {
    f"{case.model}-{case.graph}": case
    for case in [
        Case("gcn", "large", layers=3, hidden=256),
        Case("graphsage", "large", layers=3, hidden=256),
        Case("gat", "large", layers=2, hidden=64, heads=4),
        Case("attention", "large", layers=2, hidden=64, heads=4),
        Case("gcn", "large-few", layers=3, hidden=256),
        Case("gcn", "dense", layers=3, hidden=128),
        Case("graphsage", "dense", layers=3, hidden=128),
        Case("gcn", "cora", layers=2, hidden=16),
        Case("gcn", "pubmed", layers=2, hidden=16),
        Case("gcn", "facebook", layers=3, hidden=128),
        Case("gcn", "blogcatalog", layers=3, hidden=128),
        Case("graphsage", "products", layers=3, hidden=128),
        Case("graphsage", "products-tenth", layers=3, hidden=128),
        Case("attention", "tiny", layers=2, hidden=16, heads=2),
        Case("gat", "tiny", layers=2, hidden=16, heads=2),
        Case("gcn", "tiny", layers=2, hidden=16),
        Case("graphsage", "tiny", layers=2, hidden=16),
    ]
}


def read_features(arrays: Any) -> Any:
    """From a benchmark's .npz file: a NumPy array, or a SciPy CSR array of mostly zeros."""
    if "x" in arrays:
        return arrays["x"]
    import scipy.sparse

    parts = tuple(arrays[f"x_{part}"] for part in ("data", "indices", "indptr"))
    return scipy.sparse.csr_array(parts, tuple(arrays["x_shape"]))
