"""JSON from each node to the ids of the features that it has."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa

from jgraph.data.checks import reading
from jgraph.data.io.archives import read_unpacked
from jgraph.data.io.tabular import columns, ids
from jgraph.data.io.tabular.columns import Encoding
from jgraph.data.sparse import Features
from jgraph.errors import InputError

KIND = "feature ids"


def read(
    path: Path, stored: Encoding | None, fit_on: np.ndarray | None, notes: list[str]
) -> tuple[pa.Array, Features, Encoding]:
    """The nodes, a column of 0 and 1 for each id that occurs in `fit_on`, and the encoding."""
    with reading(path):
        text = read_unpacked(path)
        pairs = json.loads(text, object_pairs_hook=tuple) if text.strip() else ()
        if not (pairs and isinstance(pairs, tuple)):
            raise InputError('it is empty, or not an object such as {"node": [3, 17]}')
        for node, own in pairs:
            if not (isinstance(own, list) and all(type(one) in (int, str) for one in own)):
                raise InputError(f"the node {node!r} needs a list of whole numbers or strings")
        if len({len(own) for _, own in pairs}) == 1 and any(len(set(o)) < len(o) for _, o in pairs):
            raise InputError(
                "its lists look like vectors, and not feature ids. Save them as a table"
            )
        nodes, places = ids.number([pa.array([node for node, _ in pairs])])
        if len(nodes) < len(pairs):
            raise InputError(
                f"the node {nodes[np.bincount(places).argmax()].as_py()!r} is repeated"
            )
        tokens = pa.array([str(one) for _, own in pairs for one in own], pa.string())
        rows = np.repeat(places, [len(own) for _, own in pairs])
        seen = tokens if fit_on is None else tokens.filter(fit_on[rows])
        encoding = stored or {
            "name": path.name,
            "kind": KIND,
            "values": ids.number([seen]).names.to_pylist() if len(seen) else [],
        }
        features, new = columns.marked(len(nodes), rows, tokens, encoding)
        if new:
            notes.append(f"{path.name}: left out {new:,} feature id(s) that the model never saw")
        return nodes, features, encoding
