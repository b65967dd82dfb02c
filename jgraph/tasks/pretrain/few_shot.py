"""Few-shot classification by the nearest mean, which trains nothing."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

Draw = Literal["total", "train_test"]


def usable_classes(labels: np.ndarray, splits: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.intersect1d(labels[splits["train"]], labels[splits["test"]])


def draw_episodes(
    labels: np.ndarray,
    splits: Mapping[str, np.ndarray],
    classes: np.ndarray,
    *,
    episodes: int,
    ways: int,
    shots: int,
    queries: int,
    draw: Draw,
    seed: int,
) -> np.ndarray:
    """[episodes, ways, shots + queries] examples.

    They repeat only where a class has too few, and even then no query is among the given ones.
    """
    rng = np.random.default_rng(seed)
    counts, masks = [shots, queries], [splits["train"], splits["test"]]
    if draw == "total":
        counts, masks = [shots + queries], [np.any(list(splits.values()), 0)]
    pools = [[np.flatnonzero(mask & (labels == one)) for mask in masks] for one in classes]

    def examples(index: int) -> np.ndarray:
        pairs = [*zip(pools[index], counts, strict=True)]
        if draw == "total" and len(few := pools[index][0]) < shots + queries:
            given, asked = np.split(rng.permutation(few), [min(shots, len(few) - 1)])
            pairs = [(given, shots), (asked, queries)]
        return np.concatenate([rng.choice(pool, n, replace=len(pool) < n) for pool, n in pairs])

    chosen = (rng.choice(len(classes), ways, replace=False) for _ in range(episodes))
    return np.array([[examples(index) for index in episode] for episode in chosen])


def predict(embedded: np.ndarray, shots: int) -> np.ndarray:
    """For an episode's [ways, shots + queries, width], each query's nearest mean, by cosine."""
    means = embedded[:, :shots].mean(1)
    lengths = np.linalg.norm(means, axis=1, keepdims=True).clip(1e-12)
    return np.tensordot(embedded[:, shots:], means / lengths, (2, 1)).argmax(2)


def accuracies(embeddings: np.ndarray, episodes: np.ndarray, shots: int) -> np.ndarray:
    """`episodes` holds rows of `embeddings`, with a last axis for a link's two ends."""
    right = np.arange(episodes.shape[1])[:, None]
    each = (embeddings[episode].reshape(*episode.shape[:2], -1) for episode in episodes)
    return np.array([np.mean(predict(embedded, shots) == right) for embedded in each])
