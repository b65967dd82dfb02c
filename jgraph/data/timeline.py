"""When a database's rows became known, and their dates as features at a prediction's time.

Times are seconds since 1970 in UTC, as float64 with NaN for none.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

DAY = 86_400
_YEAR = 365.2425 * DAY
_PERIODS = np.array([_YEAR, 7 * DAY, DAY])
_DECAYS = np.array(
    [DAY / 24, DAY, 7 * DAY, 30 * DAY, 90 * DAY, *np.multiply(_YEAR, [1, 3, 10, 30])]
)
WIDTH_OF_A_DATE = len(_DECAYS) + 2 * len(_PERIODS)


class Timeline(NamedTuple):
    known_from: Mapping[str, np.ndarray]
    """By type. A labelled node has the time of its prediction, and infinity means never."""
    dates: Mapping[str, np.ndarray]
    """By type, [nodes, columns]. A batch writes their `seen_at` over the last of its features."""


def calendar(seconds: np.ndarray) -> np.ndarray:
    """The sine and cosine of the time of year, of the week and of the day, along a new axis."""
    angles = 2 * np.pi * (seconds[..., None] % _PERIODS) / _PERIODS
    return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(*seconds.shape, 2 * len(_PERIODS))


def seen_at(dates: np.ndarray, now: np.ndarray) -> np.ndarray:
    """Each row's dates by their age at its `now`, and in the calendar. A later one is all zeros."""
    width = dates.shape[1] * WIDTH_OF_A_DATE
    is_past = dates <= now[:, None]
    dates = np.where(is_past, dates, 0)
    ages = np.where(is_past, now[:, None] - dates, np.inf)
    parts = np.exp(-ages[..., None] / _DECAYS), calendar(dates) * is_past[..., None]
    return np.concatenate(parts, -1, dtype=np.float32).reshape(len(dates), width)


def spelled(seconds: np.ndarray) -> np.ndarray:
    """In ISO 8601, and without the time of day if all are at midnight."""
    unit: Any = "D" if not (seconds % DAY).any() else "s" if not (seconds % 1).any() else "ms"
    return np.datetime_as_string(np.round(seconds * 1000).astype("datetime64[ms]"), unit)
