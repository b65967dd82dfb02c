"""Which clients train in a round, and on which of their samples."""

import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import PyTree

from jgraph.errors import InputError, check_positive


class Work(NamedTuple):
    """A round's steps. Every array begins with the axes [slots, steps]."""

    batches: PyTree
    mask: np.ndarray
    """[slots, steps, rows]: how many samples each row stands for. A step with none is skipped."""
    clients: np.ndarray | None = None
    """Whose step each is, for its random key; by default the slot's number."""
    ends_pass: np.ndarray | None = None
    """The steps after which accumulated batches are applied; by default each slot's last."""
    samples: np.ndarray | None = None
    """[slots]: the weights of a weighted mean; by default the sums of the mask."""


@dataclass(frozen=True, eq=False)
class Federation:
    """Clients in clusters. The clients of a cluster train one copy of the model in turn.

    Args:
        shares: each client's samples, as row numbers.
        cluster_size: the clients in a cluster. With 1, this is FedAvg.
        selected: how many clusters train in a round; by default all.
        fixed: keep clusters of consecutive clients, instead of drawing them in each round.
        passes: how often a client goes through its samples in its turn.
        steps: in place of `passes`, how many batches each client takes, whatever its size.
        drop_last: leave out the partial batch that ends a pass.
        counts: how many samples each row stands for, if not 1. The mask then holds these.
    """

    shares: Sequence[np.ndarray]
    batch_size: int
    _: KW_ONLY
    cluster_size: int = 1
    selected: int | None = None
    fixed: bool = False
    passes: int = 1
    steps: int | None = None
    drop_last: bool = False
    counts: np.ndarray | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        clients, size = len(self.shares), self.cluster_size
        check_positive(
            clients=clients, batch_size=self.batch_size, cluster_size=size, passes=self.passes
        )
        if self.steps is not None:
            check_positive(steps=self.steps)
            if self.passes != 1:
                raise InputError("`steps` takes the place of `passes`, so give only one of them")
        for own in map(np.asarray, self.shares):
            if own.ndim != 1 or (own.size and (own.dtype.kind not in "iu" or own.min() < 0)):
                raise InputError(f"a share must list row numbers from 0, not {own!r:.60}")
        if clients % size:
            raise InputError(f"{clients} clients do not make whole clusters of {size}")
        if not 1 <= self.slots <= clients // size:
            raise InputError(
                f"a round can train 1 to {clients // size} clusters, which is all, not {self.slots}"
            )
        short = f"fewer samples than a batch of {self.batch_size}, and partial batches are dropped"
        why = short if self.drop_last else "no training samples"
        if not self._batches.any():
            most = max(map(len, self.shares))
            raise InputError(
                f"no client would take a step: all have {why}. "
                f"The largest has {most}, so take a smaller batch or fewer clients"
            )
        if idle := np.count_nonzero(self._batches == 0):
            message = f"{idle} of the {clients} clients never take a step: they have {why}"
            warnings.warn(message, stacklevel=1)

    @property
    def slots(self) -> int:
        """The copies that a round trains."""
        return len(self.shares) // self.cluster_size if self.selected is None else self.selected

    def clusters(self, round: int) -> np.ndarray:
        """[slots, cluster_size]: the clients of a round, which is counted from 0."""
        rng, clients = np.random.default_rng([self.seed, round]), np.arange(len(self.shares))
        if self.fixed:
            return rng.permutation(clients.reshape(-1, self.cluster_size))[: self.slots]
        return rng.permutation(clients).reshape(-1, self.cluster_size)[: self.slots]

    def work(self, round: int) -> Work:
        """Its `batches` are row numbers, [slots, steps, batch_size], of one shape in all rounds.

        Masked places repeat a row of their own step, so that no client reads another's data.
        """
        clusters, size = self.clusters(round), self.batch_size
        shape = self.slots, np.sort(self._turns)[-self.cluster_size :].sum()
        rows = np.full((*shape, size), -1, np.int32)
        clients, ends_pass = np.zeros(shape, np.int32), np.zeros(shape, bool)
        for slot, cluster in enumerate(clusters):
            step = 0
            for client in cluster[self._batches[cluster] > 0]:
                rng = np.random.default_rng([self.seed, round, 1 + client])
                end = step + self._turns[client]
                while step < end:
                    own = slice(step, step := min(step + self._batches[client], end))
                    order = rng.permutation(self.shares[client])[: rows[slot, own].size]
                    rows[slot, own].flat[: len(order)] = order
                    clients[slot, own], ends_pass[slot, step - 1] = client, True
        mask = rows >= 0 if self.counts is None else np.where(rows >= 0, self.counts[rows], 0)
        samples = self._samples[clusters].sum(1)
        return Work(
            np.where(rows < 0, rows[..., :1].clip(0), rows), mask, clients, ends_pass, samples
        )

    @cached_property
    def _samples(self) -> np.ndarray:
        counts = self.counts
        return np.array([len(own) if counts is None else counts[own].sum() for own in self.shares])

    @cached_property
    def _turns(self) -> np.ndarray:
        """The steps that each client takes in a round."""
        batches = self._batches
        return self.passes * batches if self.steps is None else self.steps * (batches > 0)

    @cached_property
    def _batches(self) -> np.ndarray:
        """Of each client's pass."""
        rows = np.array([len(own) for own in self.shares]) * (self._samples > 0)
        return rows // self.batch_size if self.drop_last else -(-rows // self.batch_size)
