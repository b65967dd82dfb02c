"""A lossy exchange on a typed graph, whose relations each keep their own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from jgraph.graph import Graph
from jgraph.sharding.hetero import Key, ShardedHeteroGraph
from jgraph.sharding.lossy.views import Lossiness, Views


def views_of(graph: Any, lossiness: Lossiness, dry_run: Callable[[Any], None]) -> Any:
    if isinstance(graph, ShardedHeteroGraph) and graph.relations:
        return HeteroViews(graph, lossiness, dry_run)
    return Views(graph, lossiness, dry_run)


class HeteroViews:
    """What `Views` offers. All see the same losses, so their controllers keep in step."""

    def __init__(
        self, graph: ShardedHeteroGraph, lossiness: Lossiness, dry_run: Callable[[Any], None]
    ) -> None:
        self.graph = graph

        def dry_run_of(key: Key, view: Graph) -> None:
            dry_run(graph._map(lambda at, own: view if at == key else own))

        self._each = {
            key: Views(own, lossiness, partial(dry_run_of, key))
            for key, own in graph._linked.items()
        }

    def is_for(self, graph: ShardedHeteroGraph) -> bool:
        linked = getattr(graph, "_linked", {})
        return all(key in linked and own.is_for(linked[key]) for key, own in self._each.items())

    @property
    def pipelined(self) -> bool:
        return any(own.pipelined for own in self._each.values())

    @property
    def exchanges_nothing(self) -> bool:
        return all(own.exchanges_nothing for own in self._each.values())

    @property
    def fewest_bits(self) -> int:
        return min(own.fewest_bits for own in self._each.values())

    def view(self) -> ShardedHeteroGraph:
        tilings = {key: own.view().tiling for key, own in self._each.items()}
        return self.graph._map(lambda key, own: own.replace(tiling=tilings.get(key, own.tiling)))

    def advance(self, loss: Callable[[], float], seconds: float) -> None:
        for own in self._each.values():
            own.advance(loss, seconds)

    def snapshot(self) -> tuple[dict[str, Any], dict[str, jax.Array]]:
        records = []
        buffers: dict[str, Any] = {}
        for number, own in enumerate(self._each.values()):
            record, arrays = own.snapshot()
            records.append(record)
            buffers |= {f"{name}{number}": array for name, array in arrays.items()}
        return {"relations": records}, buffers

    def resume(
        self, epoch: int, record: dict[str, Any], read: Callable[[Any], dict[str, jax.Array]]
    ) -> None:
        def read_own(number: int, like: dict[str, jax.Array]) -> dict[str, jax.Array]:
            found = read({f"{name}{number}": array for name, array in like.items()})
            return {name: found[f"{name}{number}"] for name in like}

        records = record.get("relations", [{}] * len(self._each))
        for number, own in enumerate(self._each.values()):
            own.resume(epoch, records[number], partial(read_own, number))
