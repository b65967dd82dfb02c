"""Features that stay on a disk, and are scaled as their rows are read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class LazyRows:
    """`change(rows)`, for a change that treats each row by itself and keeps its width and type."""

    rows: "np.ndarray | LazyRows"
    change: Callable[[np.ndarray], Any]

    ndim = 2

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    @property
    def dtype(self) -> np.dtype:
        return self.rows.dtype

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, ids: slice | np.ndarray) -> np.ndarray:
        return self.change(np.asarray(self.rows[ids]))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)
