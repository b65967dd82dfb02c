"""A model's exact outputs on a graph of any size, one graph operation at a time.

Between two operations a model treats each row by itself, so it can be run on a piece of the nodes.
It is traced up to the next operation, and is given the stored results of those before. One pass
over the pieces stores the rows that this operation sends, and a second runs its kernel.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from jaxtyping import PyTree

from jgraph.data import Dataset
from jgraph.data.sparse import is_sparse
from jgraph.errors import InputError
from jgraph.graph import Kernel, Merge, Tiling, as_pytree
from jgraph.loaders.prefetch import prefetched
from jgraph.progress import progress_bar
from jgraph.rows import put_sparse_rows, rows_for
from jgraph.sampling.whole_graph import WholeGraph
from jgraph.sharding.hetero import Key, NodeSetTiling
from jgraph.sharding.layout import doubled
from jgraph.tile import Tile, host_tile, pad_to

ROWS, SLOTS = 2**12, 2**16
"""The nodes of a piece, and the edges of one call of a kernel."""
_WHOLE = "Predict with a `layout` on several devices, which takes the graph whole"

_results: ContextVar[list[PyTree]] = ContextVar("results")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Operation:
    key: Key = field(metadata={"static": True})
    merge: Merge = field(metadata={"static": True})
    kernel: Kernel
    sender_rows: PyTree
    receiver_rows: PyTree
    edge_values: PyTree


class _Reached(BaseException):
    """Ends a trace at its first `_Operation` without a result. A model's handlers let it pass."""


@jax.custom_jvp
def _without_gradient(values: PyTree) -> PyTree:
    return values


@_without_gradient.defjvp
def _(*_: Any) -> Any:
    raise InputError(
        "layer-wise inference cannot sum at the senders, or take a gradient across edges, as this "
        f"model does. {_WHOLE}"
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PieceTiling(Tiling):
    key: Key = field(metadata={"static": True})

    node_sharding = None
    edge_sharding = None

    def tile_sizes(self) -> np.ndarray:
        return np.zeros(1, int)

    def over_tiles(self, kernel: Kernel, merge: Merge, *arrays: PyTree) -> Any:  # type: ignore[override]
        arrays = _without_gradient(arrays)
        if results := _results.get():
            return results.pop(0)
        raise _Reached(_Operation(self.key, merge, as_pytree(kernel), *arrays))


class _Piece(NamedTuple):
    """Consecutive nodes of one type, with their in-edges."""

    node_type: str
    start: int
    stop: int
    slots: int


class _Result(NamedTuple):
    key: Key
    by_node: PyTree
    by_edge: PyTree


class _Spool:
    """A tree of arrays that grows by rows, in temporary files that no name leads to."""

    def __init__(self) -> None:
        self._files: list[Any] = []
        self._like: PyTree = None
        self._rows = 0

    def add(self, tree: PyTree, rows: int) -> None:
        leaves = [np.asarray(leaf)[:rows] for leaf in jax.tree.leaves(tree)]
        self._like, self._rows = tree, self._rows + rows
        try:
            self._files = self._files or [tempfile.TemporaryFile() for _ in leaves]  # noqa: SIM115
            for file, leaf in zip(self._files, leaves, strict=True):
                file.write(np.ascontiguousarray(leaf).reshape(-1).view(np.uint8).data)
                file.flush()
        except OSError as error:
            raise InputError(
                f"layer-wise inference cannot write a layer's rows to {tempfile.gettempdir()} "
                f"({error.strerror}); set TMPDIR to a folder with room"
            ) from error

    def mapped(self) -> PyTree:
        """This ends it."""
        (leaves, tree), arrays = jax.tree.flatten(self._like), []
        for file, leaf in zip(self._files, leaves, strict=True):
            shape = self._rows, *leaf.shape[1:]
            with file:
                rows = np.memmap(file, leaf.dtype, "r", shape=shape) if file.tell() else None
            arrays.append(np.zeros(shape, leaf.dtype) if rows is None else np.asarray(rows))
        return jax.tree.unflatten(tree, arrays)


class Layerwise:
    """Iterating gives `forward(model, graph)` for consecutive nodes of the labelled type."""

    def __init__(
        self, model: nnx.Module, forward: Callable[[Any, Any], Any], dataset: Dataset, shown: bool
    ) -> None:
        model = nnx.clone(model)
        model.eval()
        self._structure, state = nnx.split(model)
        self._state, self._forward, self._shown = jax.device_put(state), forward, shown
        self._whole = WholeGraph(dataset)
        self._pieces = {name: list(self._cut(name)) for name in self._whole.counts}
        self._done: list[_Result] = []

    def __iter__(self) -> Iterator[np.ndarray]:
        target = self._whole.target
        first = self._pieces[target][0]
        try:
            while True:
                following = jax.eval_shape(self._advance, *self._inputs(first))
                if not isinstance(following, _Operation):
                    break
                self._done.append(self._run(following))
        except jax.errors.UnexpectedTracerError as error:
            raise InputError(
                "layer-wise inference cannot follow a graph operation inside jax.checkpoint or "
                f"another transformation. {_WHOLE}"
            ) from error
        for piece, outputs in self._over(target, lambda outputs: outputs, "outputs"):
            yield np.asarray(outputs, np.float32)[: piece.stop - piece.start]

    def _advance(self, state: Any, graph: Any, results: list[PyTree]) -> Any:
        """The next operation, or else the outputs. Inner jits would hide the calls in a cache."""
        token = _results.set(list(results))
        try:
            with jax.disable_jit():
                return self._forward(nnx.merge(self._structure, state, copy=True), graph)
        except _Reached as reached:
            return reached.args[0]
        finally:
            _results.reset(token)

    def _over(self, name: str, pick: Callable[[Any], PyTree], work: str) -> Iterator[Any]:
        """Each piece of a type, with what is picked of `_advance`. Only that is computed."""
        compiled = jax.jit(lambda *inputs: pick(self._advance(*inputs)))
        pieces = self._pieces[name]
        with progress_bar(work, pieces[-1].stop, self._shown) as bar:
            for piece, inputs in zip(pieces, prefetched(self._inputs, pieces), strict=True):
                yield piece, compiled(*inputs)
                bar.update(piece.stop - piece.start)

    def _run(self, operation: _Operation) -> _Result:
        key, work = operation.key, f"graph operation {len(self._done) + 1}"
        sent = operation.sender_rows
        if jax.tree.leaves(sent):
            spool = _Spool()
            for piece, rows in self._over(key[0], lambda one: one.sender_rows, f"{work}, sending"):
                spool.add(rows, piece.stop - piece.start)
            sent = spool.mapped()

        @jax.jit
        def call(kernel: Kernel, tile: Tile, order: Any, *arrays: PyTree) -> tuple[PyTree, PyTree]:
            values = jax.tree.map(lambda own: own[order], arrays[2])
            partials, by_edge = kernel(tile, arrays[0], arrays[1], values)
            if any(len(own) != SLOTS for own in jax.tree.leaves(by_edge)):
                raise InputError(f"layer-wise inference cannot go with `edge_chunk`. {_WHOLE}")
            return partials, jax.tree.map(lambda own: own.at[order].set(own), by_edge)

        def others(one: _Operation) -> PyTree:
            return jax.tree.leaves(one.kernel), one.receiver_rows, one.edge_values

        by_node, by_edge, pair = _Spool(), _Spool(), jax.jit(operation.merge.pair)
        runs = [(one, first) for one in self._pieces[key[-1]] for first in self._firsts(key, one)]
        tiles = prefetched(lambda run: self._tile(key, sent, *run), runs, threads=2)
        for piece, (bound, receivers, values) in self._over(key[-1], others, work):
            kernel, total = jax.tree.unflatten(jax.tree.structure(operation.kernel), bound), None
            for first in self._firsts(key, piece):
                tile, order, senders, count = next(tiles)
                own = jax.tree.map(
                    lambda rows, at=first: _window(np.asarray(rows), at, SLOTS), values
                )
                partials, outputs = call(kernel, tile, order, senders, receivers, own)
                total = pair(total, partials) if first else partials
                by_edge.add(outputs, count)
            by_node.add(total, piece.stop - piece.start)
        return _Result(key, by_node.mapped(), by_edge.mapped())

    def _entries(self, key: Key, piece: _Piece) -> range:
        if key[-1] != piece.node_type:
            return range(0)
        return range(*self._whole.edge_sets[key].in_edges.bounds[[piece.start, piece.stop]])

    def _firsts(self, key: Key, piece: _Piece) -> range:
        """A hub's edges take several calls."""
        return range(0, max(len(self._entries(key, piece)), 1), SLOTS)

    def _tile(self, key: Key, sent: PyTree, piece: _Piece, first: int) -> tuple[Any, ...]:
        """Its senders' rows are the piece's own, for the loops, and then one for each edge."""
        edges, entries = self._whole.edge_sets[key].in_edges, self._entries(key, piece)
        entries, is_square = entries[first : first + SLOTS], key[0] == key[-1]
        senders = np.asarray(edges.senders[entries.start : entries.start + len(entries)])
        bounds = edges.bounds[piece.start : piece.stop + 1] - entries.start
        receivers = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds.clip(0, len(entries))))
        is_loop = (senders == receivers + piece.start) & is_square
        places = np.arange(SLOTS, dtype=np.int32)
        ends, shape = (ROWS + places[: len(entries)], receivers), (ROWS, ROWS + SLOTS)
        tile, order = host_tile(*ends, is_loop, shape, SLOTS, is_square and not first)
        places[: len(order)] = order
        own = np.arange(piece.start, piece.stop) * is_square
        ids = np.append(pad_to(own, ROWS), pad_to(senders, SLOTS))
        rows = jax.tree.map(lambda stored: jax.device_put(rows_for(ids, stored)), sent)
        return tile, places, rows, len(entries)

    def _cut(self, name: str) -> Iterator[_Piece]:
        sets = self._whole.edge_sets
        bounds = [sets[key].in_edges.bounds for key in sets if key[-1] == name]
        start, count = 0, self._whole.counts[name]
        while start < count:
            fitting = (own[start : start + ROWS + 1] - own[start] <= SLOTS for own in bounds)
            size = min([ROWS, count - start, *(int(own.sum()) - 1 for own in fitting)])
            stop = start + max(size, 1)
            most = max((int(own[stop] - own[start]) for own in bounds), default=0)
            yield _Piece(name, start, stop, doubled(SLOTS, most))
            start = stop

    def _inputs(self, piece: _Piece) -> tuple[Any, Any, list[PyTree]]:
        """The other types' rows are all padding."""
        whole, tiling = self._whole, NodeSetTiling(None, "Piece")
        node_sets, features, linked, results = {}, {}, {}, []
        for name in whole.counts:
            own = range(piece.start, piece.stop) if name == piece.node_type else range(0)
            ids = pad_to(np.arange(own.start, own.stop, dtype=np.int32), ROWS, -1)
            node_sets[name] = whole.node_set(name, ids, tiling)
            features[name] = jax.tree.map(partial(self._features, own, ids), whole.features[name])
        for key, edge_set in whole.edge_sets.items():
            entries = self._entries(key, piece)
            ids = pad_to(
                edge_set.in_edges.ids(np.arange(entries.start, entries.stop)), piece.slots, -1
            )
            ends = node_sets[key[0]], node_sets[key[-1]]
            linked[key] = edge_set.between(*ends, ids, PieceTiling(key))
        for key, by_node, by_edge in self._done:
            rows = partial(_window, start=piece.start * (key[-1] == piece.node_type), length=ROWS)
            slots = partial(_window, start=self._entries(key, piece).start, length=piece.slots)
            results.append((jax.tree.map(rows, by_node), jax.tree.map(slots, by_edge)))
        return self._state, whole.assembled(node_sets, linked, features), results

    def _features(self, own: range, ids: Any, whole: Any) -> Any:
        if is_sparse(whole):
            entries = int(whole.indptr[own.stop] - whole.indptr[own.start])
            return put_sparse_rows(whole, ids, None, doubled(SLOTS, entries))
        return pad_to(np.asarray(whole[own.start : own.stop]), ROWS)


def _window(rows: np.ndarray, start: int, length: int) -> np.ndarray:
    """Without a copy, if it can be: padding may hold the rows of the next piece."""
    own = rows[start : start + length]
    return own if len(own) == length else pad_to(own, length)
