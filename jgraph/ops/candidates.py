"""Scoring queries against all rows of a sharded table, a few queries at a time."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Float, Int

from jgraph.distributed.arrays import to_devices, to_host
from jgraph.ops.selection import Selector, padded
from jgraph.sharding.mesh import count_blocks, mapped
from jgraph.tile import pad_to

_SCORES_AT_ONCE = 2**23
"""On each device."""


class Candidates:
    """A candidate's score is the dot product of its key with the query.

    Each device scores only its own rows. `excluded` has a row for each query and a column for each
    candidate.
    """

    def __init__(self, keys: Float[Array, "rows width"], selector: Selector) -> None:
        self._keys, self._selector, self._sharding = keys, selector, selector.sharding

    @classmethod
    def of(cls, keys: np.ndarray, sharding: NamedSharding | None) -> Self:
        """From keys on the host, in the candidates' order."""
        rows = padded(len(keys), sharding)
        selector = Selector(pad_to(np.arange(len(keys)), rows, -1), len(keys), sharding)
        return cls(to_devices(pad_to(keys, rows), sharding), selector)

    def ranks(
        self, queries: np.ndarray, answers: np.ndarray, excluded: scipy.sparse.csr_array
    ) -> np.ndarray:
        """Of each query's answer, from 1. Among equal scores it is in the middle."""
        found = []
        for chunk, own, is_out in self._chunks(queries, excluded):
            rows = pad_to(self._selector.rows[answers[chunk]], len(own))
            found.append(to_host(_ranks(own, self._keys, rows, is_out)))
        return np.concatenate(found)[: len(queries)]

    def top(
        self, queries: np.ndarray, excluded: scipy.sparse.csr_array, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each query's best candidates and their scores, and where they run out, -1 and -inf."""
        ids, blocks = self._selector.node_ids, count_blocks(self._sharding)
        most = min(count, len(ids) // blocks)
        firsts = np.repeat(np.arange(blocks) * (len(ids) // blocks), most)
        found = []
        for _, own, is_out in self._chunks(queries, excluded):
            scores, rows = to_host(_top(own, self._keys, is_out, most, self._sharding))
            nodes = np.where(scores > -np.inf, ids[rows + firsts], -1)
            best = np.lexsort((nodes, -scores))[:, :count]
            found.append([np.take_along_axis(one, best, 1) for one in (nodes, scores)])
        nodes, scores = (np.concatenate(each)[: len(queries)] for each in zip(*found, strict=True))
        return nodes, scores

    def _chunks(
        self, queries: np.ndarray, excluded: scipy.sparse.csr_array
    ) -> Iterator[tuple[slice, np.ndarray, Array]]:
        ids = self._selector.node_ids
        fitting = max(_SCORES_AT_ONCE * count_blocks(self._sharding) // len(ids), 1)
        size = min(fitting, 1 << len(queries).bit_length())
        for start in range(0, len(queries), size):
            chunk, is_out = slice(start, start + size), np.tile(ids < 0, (size, 1))
            asking, candidates = excluded[chunk].nonzero()
            is_out[asking, self._selector.rows[candidates]] = True
            yield chunk, pad_to(queries[chunk], size), to_devices(is_out, by_column(self._sharding))


def by_column(by_row: NamedSharding | None) -> NamedSharding | None:
    return by_row and NamedSharding(by_row.mesh, PartitionSpec(None, *by_row.spec))


@jax.jit
def _ranks(
    queries: Array, keys: Array, answers: Int[Array, "queries"], is_out: Bool[Array, "queries rows"]
) -> Array:
    scores, is_answer = queries @ keys.T, jnp.arange(len(keys)) == answers[:, None]
    own, counts = jnp.where(is_answer, scores, 0).sum(1, keepdims=True), ~(is_out | is_answer)
    halves = jnp.where(counts, (scores > own).astype(jnp.int32) + (scores >= own), 0).sum(1)
    return jnp.where(jnp.isfinite(own[:, 0]), 1 + halves / 2, jnp.nan)


@partial(jax.jit, static_argnames=("count", "sharding"))
def _top(queries: Array, keys: Array, is_out: Array, count: int, sharding: Any) -> Any:
    """The best of each device's rows, side by side."""

    def best(queries: Array, keys: Array, is_out: Array) -> Any:
        return jax.lax.top_k(jnp.where(is_out, -jnp.inf, queries @ keys.T), count)

    if sharding is None:
        return best(queries, keys, is_out)
    columns = PartitionSpec(None, *sharding.spec)
    specs = PartitionSpec(), sharding.spec, columns
    return mapped(best, sharding, specs, columns)(queries, keys, is_out)
