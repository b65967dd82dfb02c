"""Dealing links to the splits, so that no two of those share one."""

from collections.abc import Sequence

import numpy as np

from jgraph.data.dataset import SPLITS
from jgraph.data.links import Links
from jgraph.errors import InputError


def split_links(
    links: Links, keys: np.ndarray, shares: Sequence[float], rng: np.random.Generator
) -> tuple[np.ndarray, list[str]]:
    """Each link's place in `SPLITS` or -1, and notes on what was left out.

    Links with the same key are one, and a negative key is none. If the files or the times put one
    into several splits, only the earliest keeps it. One with published negatives stays as it is.
    """
    if links.negatives and links.owners is not None:
        return np.where((keys < 0) & (links.owners == 0), -1, links.owners), []
    counts = keys >= 0
    distinct, groups = np.unique(keys[counts], return_inverse=True)
    bounds = np.round(np.cumsum(shares) * len(distinct)).astype(int)
    if links.owners is not None:
        own = np.where(links.owners < 0, len(SPLITS), links.owners)[counts]
    elif links.times is not None:
        own = _by_time(links.times[counts], groups, bounds)
    else:
        places = np.argsort(rng.permutation(len(distinct)))
        own = np.searchsorted(bounds, places, "right")[groups]
    is_held = own < len(SPLITS)
    is_repeat = is_held & (own > _least(own, groups)[groups])
    owners = np.full(len(keys), -1, np.int8)
    owners[counts] = np.where(is_held & ~is_repeat, own, -1)
    if not (owners == 0).any():
        raise InputError(f"the training split gets none of the {len(distinct):,} links")
    note = f"{is_repeat.sum():,} rows repeat a link of an earlier split, and are left out"
    return owners, [note] * bool(is_repeat.any())


def _by_time(times: np.ndarray, groups: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Links of one time stay together, in the earlier split."""
    firsts = np.concatenate([[-1], np.sort(_least(times, groups))])
    last_times = firsts[bounds]
    for split, wanted, has in zip(SPLITS[1:], np.diff(bounds), np.diff(last_times), strict=True):
        if wanted and not has:
            raise InputError(
                f"so many links have one time that the {split} split gets none. Give it a larger "
                "share in --split, or leave out --time-column"
            )
    return np.searchsorted(last_times, times)


def _least(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    least = np.full(groups.max(initial=-1) + 1, values.max(initial=0))
    np.minimum.at(least, groups, values)
    return least
