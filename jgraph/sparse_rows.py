"""Node features that are mostly zeros, such as bags of words, on the devices."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.sharding import NamedSharding
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from jgraph.tile import Tile, host_tile, pad_to


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class SparseRows:
    """A [rows, width] matrix without its zeros, which `graph.put` makes of a SciPy sparse one.

    `layers.Linear`, `dropout` and the built-in layers work on it as it is. `todense()` gives the
    array, and functions of `jax.numpy` call that themselves.
    """

    tiles: Tile
    """For each device's block of rows, an edge from each entry's column to its row."""
    values: Float[Array, "blocks slots"]
    node_ids: Int[Array, "blocks slots"]
    """The node that each entry belongs to."""
    sharding: NamedSharding | None = field(metadata={"static": True})

    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        """Its rows and its width."""
        return self.values.shape[0] * self.tiles.by_receiver.count, self.tiles.by_sender.count

    @property
    def dtype(self) -> np.dtype:
        """The type of its values."""
        return self.values.dtype

    def astype(self, dtype: DTypeLike) -> Self:
        """A copy with values of another type."""
        return replace(self, values=self.values.astype(dtype))

    def todense(self) -> Float[Array, "rows width"]:
        """The same matrix with its zeros."""

        def block(tile: Tile, values: Array) -> Array:
            columns, rows, _ = tile.ends()
            zeros = jnp.zeros((tile.by_receiver.count, self.shape[1]), self.dtype)
            return zeros.at[rows, columns].add(values)

        return jax.vmap(block)(self.tiles, self.values).reshape(self.shape)

    __jax_array__ = todense

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"SparseRows({self.dtype}{list(self.shape)})"


def is_sparse_rows(values: object) -> bool:
    return isinstance(values, SparseRows)


def host_block(matrix: scipy.sparse.csr_array, ids: np.ndarray, slots: int) -> Any:
    """The fields of one block, as NumPy arrays: the rows `ids` of `matrix`, and none for -1."""
    (real,) = np.nonzero(ids >= 0)
    own = matrix[ids[real]]
    own.sum_duplicates()
    rows = np.repeat(real.astype(np.int32), np.diff(own.indptr))
    shape = len(ids), matrix.shape[1]
    tile, _ = host_tile(own.indices.astype(np.int32), rows, np.zeros(len(rows), bool), shape, slots)
    values = own.data.astype(np.float32)
    fields = tile, pad_to(values, slots), pad_to(ids[rows], slots)
    return jax.tree.map(lambda array: np.asarray(array)[None], fields)
