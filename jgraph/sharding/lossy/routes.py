"""Which rows of each send list travel, and in which group: bit groups and boundary samples."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jgraph.sharding.layouts.halo_schedule import HaloSchedule

BIT_GROUPS = {
    1: ((1, 2, 4, 8), (0.25, 0.5, 0.75)),
    2: ((2, 4, 8), (0.33, 0.67)),
    4: ((4, 8), (0.5,)),
    8: ((8,), ()),
}
"""For each base: the groups' bits, and the shares of a list at which the next group begins."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Route:
    """One direction of an exchange. Every table's first axis is the device that reads it."""

    picks: tuple[Int[Array, "parts parts group_rows"], ...]
    """For each group, the positions in the buffer to send. Padding points past it."""
    places: Int[Array, "parts halo_rows"]
    """For each row of the buffer, where it arrives among the groups; past them if it does not."""
    scale: Float[Array, "parts halo_rows"] | None
    """The factor on each row that arrives."""


def bit_groups(degrees: np.ndarray, real: np.ndarray, base: int) -> np.ndarray:
    """The group of each list position, or -1: higher for a higher in-degree within its list."""
    groups = np.full(real.shape, -1)
    for pair in np.ndindex(real.shape[:2]):
        listed = degrees[pair][real[pair]]
        share = np.searchsorted(np.sort(listed), listed, side="right") / max(len(listed), 1)
        groups[pair][real[pair]] = np.searchsorted(BIT_GROUPS[base][1], share, side="right")
    return groups


def sample(
    real: np.ndarray, rate: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Group 0 for ⌊rate · length⌋ positions of each list, at least one; and the lists' factors."""
    lengths = real.sum(2)
    kept = np.maximum(np.floor(np.round(rate * lengths, 9)), 1).astype(int)
    groups = np.full(real.shape, -1)
    for pair in zip(*np.nonzero(lengths), strict=True):
        groups[pair][rng.choice(lengths[pair], kept[pair], replace=False)] = 0
    return groups, (lengths / kept).astype(np.float32)


def routes(
    wiring: HaloSchedule, groups: np.ndarray, count: int, scale: np.ndarray | None = None
) -> tuple[Route, Route]:
    """The forward and backward routes for [sender, receiver, position] group numbers.

    The groups' lists are padded to the longest, and travel in one all-to-all.
    """
    sizes = [int((groups == group).sum(2).max()) for group in range(count)]
    at_sender, at_receiver, _ = wiring.lists()

    def route(groups: np.ndarray, at_source: Any, at_target: Any, scale: Any) -> Route:
        places: Any = np.full((wiring.parts, wiring.rows), wiring.parts * sum(sizes), np.int32)
        factors: Any = None if scale is None else np.zeros(places.shape, np.float32)
        picks: list[Any] = []
        for group, size in enumerate(sizes):
            source, target, position = np.nonzero(member := groups == group)
            rank = (member.cumsum(2) - 1)[member]
            picks.append(np.full((*groups.shape[:2], size), wiring.rows, np.int32))
            picks[-1][source, target, rank] = at_source[source, target] + position
            arrival = target, at_target[source, target] + position
            places[arrival] = source * sum(sizes) + sum(sizes[:group]) + rank
            if scale is not None:
                factors[arrival] = scale[source, target]
        return Route(tuple(picks), places, factors)

    back = jax.tree.map(lambda table: table.swapaxes(0, 1), (groups, at_receiver, at_sender, scale))
    return route(groups, at_sender, at_receiver, scale), route(*back)
