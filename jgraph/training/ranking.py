"""Scores of ranked lists, on the host."""

from collections.abc import Iterable

import numpy as np
import scipy.sparse


def middle_ranks(own: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Of each score among the `others`, which are shared or have a row for each. A tie is half."""
    if others.ndim == 1:
        ordered = np.sort(others)
        halves = sum(
            len(others) - np.searchsorted(ordered, own, side) for side in ("left", "right")
        )
    else:
        halves = (others > own[:, None]).sum(1) + (others >= own[:, None]).sum(1)
    return np.where(np.isfinite(own), 1 + halves / 2, np.nan)


def rank_scores(ranks: np.ndarray, hits_at: Iterable[int] = ()) -> dict[str, float]:
    hits = {f"hits@{count}": rounded(np.mean(ranks <= count)) for count in hits_at}
    return {"mrr": rounded(np.mean(1 / ranks.astype(np.float64)))} | hits


def list_scores(
    lists: np.ndarray, relevant: scipy.sparse.csr_array, count: int
) -> dict[str, float]:
    """Recall and nDCG at `count`, as means over the lists. Those end in -1 if they are short."""
    rows, places = np.nonzero(lists >= 0)
    is_hit = np.zeros(lists.shape, bool)
    if len(rows):
        is_hit[rows, places] = relevant[rows, lists[rows, places]]
    wanted = np.diff(relevant.indptr)
    gains = 1 / np.log2(np.arange(max(lists.shape[1], min(count, wanted.max()))) + 2)
    ideal = gains.cumsum()[np.minimum(wanted, count) - 1]
    return {
        f"ndcg@{count}": rounded(np.mean(is_hit @ gains[: lists.shape[1]] / ideal)),
        f"recall@{count}": rounded(np.mean(is_hit.sum(1) / wanted)),
    }


def rounded(score: np.floating) -> float:
    return round(float(score), 7)
