"""The sampled training that would fit, where the whole graph does not."""

import shlex
from typing import NamedTuple

from jgraph.data import Dataset, HeteroDataset
from jgraph.loaders.neighbors import BATCH_SIZE

_LAST_FANOUTS = 15, 10, 5
_COPIES_OF_A_ROW = 6
"""A step's copies of each hidden row, with its gradients; and of features, the batches ahead."""


class Sampling(NamedTuple):
    data: str
    dataset: Dataset
    hops: int
    width: int
    """That of the model's widest layer."""

    def advice(self, available: float) -> str:
        """With the largest batch that fits even if no two nodes draw the same neighbour."""
        fanout = [*_LAST_FANOUTS[-self.hops :], *[2] * (self.hops - len(_LAST_FANOUTS))]
        size = BATCH_SIZE
        while size and self._bytes(fanout, size) > available:
            size //= 2
        if not size:
            return "Sampled training would not fit either"
        data = f"--data {shlex.quote(self.data)}"
        counts = " ".join(map(str, fanout))
        return (
            f"Sampled training would, in about {self._bytes(fanout, size) / 1e9:,.2g} GB or less: "
            f"python -m jgraph nodes {data} --fanout {counts} --batch-size {size}, with the same "
            "flags for the data and the model"
        )

    def _bytes(self, fanout: list[int], size: int) -> float:
        dataset, relations = self.dataset, 1
        nodes, width = len(dataset.labels), dataset.width
        if isinstance(dataset, HeteroDataset):
            types, relations = dataset.metadata.node_types, len(dataset.metadata.relations)
            nodes, width = sum(one.nodes for one in types), max(one.width for one in types)
        rows = frontier = size
        for count in fanout:
            frontier *= count * relations
            rows += frontier
        return 4 * _COPIES_OF_A_ROW * min(rows, nodes) * (width + self.hops * self.width)
