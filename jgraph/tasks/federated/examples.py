"""What federated clients hold."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from flax import nnx
from jaxtyping import Array, PRNGKeyArray, PyTree

from jgraph.data.collate import in_batches
from jgraph.federated import Federation, share_out
from jgraph.tasks.federated.config import Config
from jgraph.tile import pad_to


class ClientBatch(NamedTuple):
    inputs: PyTree
    labels: Array
    mask: Array
    """The outputs that count."""


class Examples(ABC):
    """`arrays` stay on the devices, and a step takes its batch from them by row numbers."""

    dataset: Any
    config: Config
    arrays: PyTree
    federation: Federation

    @abstractmethod
    def make_member(self, rngs: nnx.Rngs) -> nnx.Module: ...

    @abstractmethod
    def take(self, arrays: PyTree, rows: Array, mask: Array, training: bool) -> ClientBatch: ...

    @abstractmethod
    def view(self, inputs: PyTree, key: PRNGKeyArray | None) -> PyTree:
        """What a member is given. Without a key, nothing is random."""

    def call(self, member: Any, view: PyTree, mask: Array) -> Array:
        return member(view)

    def check_taken(self) -> None:  # noqa: B027
        """Raise what went wrong in `take`, inside a compiled function that has now ended."""

    def logits(self, rows: np.ndarray, of_batch: Callable[..., Array]) -> np.ndarray:
        """[members, rows, classes], by `of_batch(arrays, rows, mask)`."""
        size = min(self.config.eval_batch_size, len(self.dataset.labels))
        batches = (pad_to(own, size, -1) for own in in_batches(rows.astype(np.int32), size))
        found = [np.asarray(of_batch(self.arrays, own.clip(0), own >= 0)) for own in batches]
        self.check_taken()
        return np.concatenate(found, 1)[:, : len(rows)]

    def _federate(self, shares: list[np.ndarray], size: int, **more: Any) -> Federation:
        config = self.config
        return Federation(
            shares,
            min(size, max(map(len, shares))) if not more.get("drop_last") else size,
            cluster_size=config.split_factor,
            selected=config.selected,
            fixed=config.clusters == "fixed",
            passes=config.fed_epochs,
            steps=config.local_steps,
            seed=config.seed,
            **more,
        )

    def _by_sample(self) -> Federation:
        config, rows = self.config, np.flatnonzero(self.dataset.splits["train"])
        how = config.clients, config.client_split
        shares = share_out(self.dataset.labels[rows], *how, alpha=config.alpha, seed=config.seed)
        is_iid = config.client_split == "iid"
        return self._federate(
            [rows[own] for own in shares], config.batch_size or 1, drop_last=is_iid
        )
