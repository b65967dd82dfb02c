"""Large files as a data set whose edges and features are checked only as they are written."""

from dataclasses import dataclass, replace

import numpy as np

from jgraph.data.assemble import Arrays, assemble
from jgraph.data.dataset import Dataset, Target
from jgraph.data.io.mapped import edge_count
from jgraph.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Unchecked(Dataset):
    """Its edges and features are mapped as they were found. Only `mapped_writer` takes it."""

    is_undirected: bool = False
    """Whether each pair is still to be linked once both ways."""


def unchecked(
    arrays: Arrays, target: Target | None, split_index: int, is_undirected: bool = False
) -> Unchecked:
    """`assemble`, for all but the edges and the features."""
    none, features = np.zeros(0, np.int32), arrays.features
    bare = arrays._replace(features=None, senders=none, receivers=none, weights=None, texts=None)
    dataset, edges = assemble(bare, target, split_index), len(arrays.senders)
    if features is not None:
        features = features[:, None] if features.ndim == 1 else features
        if features.ndim != 2 or features.shape[0] != len(dataset.labels):
            raise InputError(
                f"there are {len(dataset.labels)} labels, but features of shape {features.shape}"
            )
    if arrays.weights is not None and arrays.weights.shape not in ((edges,), (edges, 1)):
        raise InputError(f"there are {edges} edges, but weights of shape {arrays.weights.shape}")
    graph = dataset.graph._replace(
        nodes=features if features is None or features.shape[1] else None,
        edges=arrays.weights,
        senders=arrays.senders,
        receivers=arrays.receivers,
        n_edge=edge_count(edges),
    )
    return Unchecked(**vars(replace(dataset, graph=graph)), is_undirected=is_undirected)
