"""How the lists of a halo travel: in one all-to-all, or in rounds if they are uneven."""

from itertools import accumulate
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jgraph.sharding import collectives

_MOST_SENT = 1.25
"""The rows that may travel for each real one."""
_MOST_ROUNDS = 128
"""Each round is a collective of its own, to compile and to start."""


class Round(NamedTuple):
    rows: int
    pairs: tuple[tuple[int, int], ...]
    """(sender, receiver), with no part twice on one side."""


class HaloSchedule(NamedTuple):
    """Each part sends and receives a buffer of `rows`: a list for each round, or for each part."""

    parts: int
    rows: int
    rounds: tuple[Round, ...] | None = None

    @classmethod
    def of(cls, lengths: np.ndarray) -> Self:
        """For the rows that [sender, receiver] needs."""
        parts, allowed = len(lengths), _MOST_SENT * lengths.sum()
        even = cls(parts, parts * int(lengths.max()))
        # An all-to-all also holds a list from each part to itself, which between two is half.
        if not even.rows or (even.sent <= allowed and parts > 2):
            return even
        for likeness in 0, 0.4, 0.6, 0.7, 1 / _MOST_SENT:
            if (rounds := _rounds(lengths, likeness)) is None:
                break
            found = cls(parts, sum(one.rows for one in rounds), rounds)
            if found.sent <= allowed:
                return found
        return even

    @property
    def sent(self) -> int:
        """The rows that travel between all parts in one exchange, padding included."""
        if self.rounds is None:
            return self.rows * (self.parts - 1)
        return sum(one.rows * len(one.pairs) for one in self.rounds)

    def lists(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By [sender, receiver]: where a list begins in the buffer of each, and its room."""
        if self.rounds is None:
            longest = self.rows // self.parts
            at_receiver, at_sender = longest * np.indices((self.parts, self.parts))
            return at_sender, at_receiver, np.full_like(at_sender, longest)
        first, room = np.zeros((2, self.parts, self.parts), np.int64)
        for one, end in zip(self.rounds, accumulate(one.rows for one in self.rounds), strict=True):
            pairs = tuple(np.transpose(one.pairs))
            first[pairs], room[pairs] = end - one.rows, one.rows
        return first, first, room

    def deliver(self, buffer: Array, axis: str, backward: bool = False) -> Array:
        """Inside `shard_map`. A part that sits a round out gets zeros for it."""
        if self.rounds is None:
            return collectives.all_to_all(buffer, axis)
        pieces = jax.lax.split(buffer, [one.rows for one in self.rounds])
        arrived = [
            collectives.permute(
                piece, axis, [pair[::-1] if backward else pair for pair in one.pairs]
            )
            for piece, one in zip(pieces, self.rounds, strict=True)
        ]
        return jnp.concatenate(arrived)


def _rounds(lengths: np.ndarray, likeness: float) -> tuple[Round, ...] | None:
    """Longest first, each list joins the shortest round that it fills to `likeness` or more."""
    sizes: list[int] = []
    pairs: list[list[tuple[int, int]]] = []
    busy = np.zeros((2, len(lengths), _MOST_ROUNDS), bool)
    for flat in np.argsort(-lengths, None, kind="stable")[: np.count_nonzero(lengths)].tolist():
        sender, receiver = divmod(flat, len(lengths))
        length = int(lengths[sender, receiver])
        free = np.flatnonzero(~(busy[0, sender] | busy[1, receiver])[: len(sizes)])
        turn = free[-1] if len(free) and length >= likeness * sizes[free[-1]] else len(sizes)
        if turn == _MOST_ROUNDS:
            return None
        if turn == len(sizes):
            sizes.append(length)
            pairs.append([])
        pairs[turn].append((sender, receiver))
        busy[0, sender, turn] = busy[1, receiver, turn] = True
    return tuple(Round(size, tuple(own)) for size, own in zip(sizes, pairs, strict=True))
