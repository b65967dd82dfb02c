"""Giving each sample to one client."""

from typing import Literal, get_args

import numpy as np

from jgraph.errors import InputError, check_option, check_positive

Sharing = Literal["iid", "quantity_skew", "dirichlet"]
_DRAWS = 10_000


def share_out(
    labels: np.ndarray, clients: int, how: Sharing = "iid", *, alpha: float = 0.5, seed: int = 0
) -> list[np.ndarray]:
    """For each client, its positions in `labels`.

    `iid` deals equal shares, and the last client takes the remainder. `quantity_skew` gives each
    client shards of a random number of classes. `dirichlet` spreads each class over the clients by
    a draw of Dirichlet(`alpha`). Both may leave a client empty.
    """
    check_option("how", how, get_args(Sharing))
    check_positive(clients=clients)
    if np.ndim(labels) != 1:
        raise InputError(f"labels must be one class for each sample, not {np.shape(labels)}")
    if clients > len(labels):
        raise InputError(f"there are {clients:,} clients but only {len(labels):,} training samples")
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(labels))
    if how == "iid":
        return np.split(order, len(order) // clients * np.arange(1, clients))
    classes = [order[np.asarray(labels)[order] == label] for label in np.unique(labels)]
    if how == "quantity_skew":
        pieces = _shards(classes, clients, rng)
    else:
        if not 0 < alpha < np.inf:
            raise InputError(f"alpha must be above 0 and finite, not {alpha}")
        ends = rng.dirichlet([alpha] * clients, len(classes)).cumsum(1)[:, :-1]
        cuts = zip(classes, ends, strict=True)
        by_class = [np.split(rows, (end * len(rows)).round().astype(int)) for rows, end in cuts]
        pieces = [list(own) for own in zip(*by_class, strict=True)]
    return [np.concatenate(own) for own in pieces]


def _shards(
    classes: list[np.ndarray], clients: int, rng: np.random.Generator
) -> list[list[np.ndarray]]:
    count = len(classes)
    if min(count, clients) < 2:
        raise InputError(
            f"quantity_skew gives no client every class, so it needs two of each, not {clients} "
            f"client(s) and {count} class(es)"
        )
    for _ in range(_DRAWS):
        wanted = rng.integers(1, count, clients)
        if wanted.sum() < count:
            continue
        allotted = 1 + rng.multinomial(wanted.sum() - count, [1 / count] * count)
        left = [np.array_split(rows, cuts) for rows, cuts in zip(classes, allotted, strict=True)]
        taken = []
        for number in wanted:
            fullest = sorted(left, key=len, reverse=True)[:number]
            if not fullest[-1]:
                break
            taken.append([shards.pop() for shards in fullest])
        else:
            return taken
    raise InputError(f"quantity_skew found no way to deal {count} classes to {clients} clients")
