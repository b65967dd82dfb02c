"""The host's side of a lossy exchange: one view an epoch, and the state that links them."""

import hashlib
import weakref
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Literal, cast, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jgraph.distributed import coordination
from jgraph.distributed.arrays import to_devices, to_host
from jgraph.errors import InputError, check_option
from jgraph.graph import Graph
from jgraph.sharding.layouts.halo import HaloTiling
from jgraph.sharding.lossy import routes
from jgraph.sharding.lossy.controller import Controller
from jgraph.sharding.lossy.courier import Courier, needs_courier
from jgraph.sharding.lossy.tiling import Delay, LossyHaloTiling
from jgraph.sharding.lossy.transfer import Precision

Exchange = Literal["fp32", "bf16", "fp16", "int8", "int4", "int2", "int1", "adaptive"]
_BUFFERS = "rows", "gradients"
_SAME_EXCHANGES = "with pipelining, every step must make the same exchanges"


@dataclass(frozen=True, kw_only=True)
class Lossiness:
    """The options of `jgraph.lossy`, which describes them."""

    exchange: Exchange = "fp32"
    pipeline: bool = False
    sync_every: int | None = None
    smoothing: float = 0.0
    gradient_smoothing: float = 0.0
    sample_rate: float = 1.0
    base_bits: int = 1
    timed_controller: bool = False
    seed: int = 0

    def check(self, spell: Callable[[str], str] = str) -> None:
        """Refuse what cannot go together, naming each option as `spell` does."""
        check_option(spell("exchange"), self.exchange, get_args(Exchange))
        check_option(spell("base_bits"), self.base_bits, routes.BIT_GROUPS)
        adaptive = f"{spell('exchange')} adaptive"
        stale = f"{spell('pipeline')} or {adaptive}"
        rules = [
            ("sample_rate", 0 < self.sample_rate <= 1, "must be above 0 and at most 1"),
            ("smoothing", 0 <= self.smoothing < 1, "must be at least 0 and below 1"),
            (
                "gradient_smoothing",
                0 <= self.gradient_smoothing < 1,
                "must be at least 0 and below 1",
            ),
            ("sync_every", self.sync_every is None or self.sync_every >= 1, "must be at least 1"),
            ("seed", self.seed >= 0, "must be at least 0"),
            ("sample_rate", not self.may_pipeline, f"cannot go with {stale}"),
            ("sync_every", self.may_pipeline, f"needs {stale}"),
            ("smoothing", self.may_pipeline, f"needs {stale}"),
            ("gradient_smoothing", self.may_pipeline, f"needs {stale}"),
            ("base_bits", self.exchange == "adaptive", f"needs {adaptive}"),
            ("timed_controller", self.exchange == "adaptive", f"needs {adaptive}"),
        ]
        for name, holds, complaint in rules:
            if not holds and getattr(self, name) != getattr(Lossiness, name):
                raise InputError(f"{spell(name)} {getattr(self, name)} {complaint}")

    @property
    def may_pipeline(self) -> bool:
        return self.pipeline or self.exchange == "adaptive"

    @property
    def is_exact(self) -> bool:
        return self.exchange == "fp32" and not self.pipeline and self.sample_rate == 1


class Views:
    """Call `view`, run one training step on it, and call `advance`.

    `dry_run` must make a step's exchanges on the view it is given, and have no other effect. It
    is compiled once with everything but the cursor discarded, to learn the exchanges' total width.
    """

    def __init__(
        self, graph: Graph, lossiness: Lossiness, dry_run: Callable[[Graph], None]
    ) -> None:
        self.graph, self.lossiness = graph, lossiness
        self.epoch = 0
        self.controller = Controller(lossiness.base_bits, lossiness.pipeline)
        self._must_refill = False
        self._stale: list[Any] = []
        self._fresh: list[Any] = []
        self._routes: dict[int, Any] = {}
        self._courier: Courier | None = None
        self._in_flight: LossyHaloTiling | None = None
        """The tiling of the last step, while the courier has its rows."""
        self._tiling = cast(HaloTiling, graph.tiling)
        if not (lossiness.is_exact or graph.tiling.name == "Halo"):
            raise InputError(f"a lossy exchange needs the Halo layout, but this is {graph}")
        self._exact = lossiness.is_exact or self._tiling.send_list is None
        if self._exact:
            return
        self._everywhere = NamedSharding(self._tiling.node_sharding.mesh, PartitionSpec())
        if lossiness.may_pipeline:
            dry_run(self.view())
            self._width, wiring = int(self._cursor[...]), self._tiling.wiring
            shape, sharding = (wiring.parts * wiring.rows, self._width), self._tiling.node_sharding
            if self._width:
                zeros = partial(jnp.zeros, shape, jnp.float32, device=sharding)
                self._stale = [jax.new_ref(zeros()) for _ in _BUFFERS]
                self._fresh = [jax.new_ref(zeros()) for _ in _BUFFERS]
                if needs_courier(sharding):
                    self._courier = Courier(sharding)
                    weakref.finalize(self, self._courier.close)

    def is_for(self, graph: Any) -> bool:
        return getattr(graph, "edge_ids", None) is self.graph.edge_ids

    @property
    def pipelined(self) -> bool:
        """Whether this epoch uses what was sent in the last one."""
        every = self.lossiness.sync_every
        due = every is not None and (self.epoch + 1) % every == 0
        return self.controller.pipelining and not (due or self._must_refill or self._exact)

    @property
    def exchanges_nothing(self) -> bool:
        """Whether it is known that no row is lossy: no edge is cut, or the dry run sent none."""
        return self._exact or (self.lossiness.may_pipeline and not self._stale)

    @property
    def fewest_bits(self) -> int:
        """This epoch's bits for a value, or with bit groups those of the lowest."""
        name = self.lossiness.exchange
        return self.controller.base_bits if name == "adaptive" else int(name.lstrip("bfinpt"))

    def view(self) -> Graph:
        if self._exact:
            return self.graph
        rng = np.random.default_rng([self.lossiness.seed, self.epoch])
        seed = rng.integers(2**32, dtype=np.uint32)
        precisions, chosen = self._precisions_and_routes(rng)
        if self._in_flight and not (self.pipelined and self._in_flight.precisions == precisions):
            self._collect()
        courier = self._courier if self.pipelined else None
        self._cursor: Any = None
        if self.lossiness.may_pipeline:
            self._cursor = jax.new_ref(to_devices(np.int32(0), self._everywhere))
        delays = self._delays(self.pipelined, courier is not None) if self._stale else None
        exact = [getattr(self._tiling, field.name) for field in fields(HaloTiling)]
        lossy: Any = precisions, self.pipelined, courier, seed, chosen, delays, self._cursor
        self._viewed = LossyHaloTiling(*exact, *lossy)
        return replace(self.graph, tiling=self._viewed)

    def advance(self, loss: Callable[[], float], seconds: float) -> None:
        if self._stale and (width := int(self._cursor[...])) != self._width:
            raise InputError(
                f"this step exchanged {width} columns and the first {self._width}: "
                + _SAME_EXCHANGES
            )
        if self._courier is not None and self.pipelined:
            self._end_turn(self._courier)
            self._in_flight = self._viewed
        if self.lossiness.exchange == "adaptive":
            duration = (
                coordination.on_first(lambda: seconds) if self.lossiness.timed_controller else 1
            )
            self.controller.update(loss(), duration)
        self._stale, self._fresh = self._fresh, self._stale
        self.epoch += 1
        self._must_refill = False

    def snapshot(self) -> tuple[dict[str, Any], dict[str, jax.Array]]:
        """A JSON record, and the buffers, which fit only the partition that the record names."""
        adaptive = self.lossiness.exchange == "adaptive"
        record: dict[str, Any] = {
            "controller": asdict(self.controller) if adaptive else None,
            "start": [self.lossiness.base_bits, self.lossiness.pipeline],
            "partition": None,
        }
        if not self._stale:
            return record, {}
        if self._in_flight:
            self._collect()
        tables = b"".join(map(np.ndarray.tobytes, to_host([self.graph.node_ids, self._lists])))
        buffers = {name: ref[...] for name, ref in zip(_BUFFERS, self._stale, strict=True)}
        partition = f"{hashlib.sha256(tables).hexdigest()}-{self._width}"
        return record | {"partition": partition}, buffers

    def resume(
        self, epoch: int, record: dict[str, Any], read: Callable[[Any], dict[str, jax.Array]]
    ) -> None:
        """Go on from a snapshot. If its buffers do not fit, a synchronous epoch refills them."""
        self.epoch = epoch
        now, like = self.snapshot()
        # A controller that is told to start otherwise than before does start anew.
        if now["controller"] and record.get("controller") and record["start"] == now["start"]:
            self.controller = Controller(**record["controller"])
        self._must_refill = epoch > 0 and record.get("partition") != now["partition"]
        if like and epoch > 0 and not self._must_refill:
            buffers = read(like)
            self._stale = [jax.new_ref(buffers[name]) for name in _BUFFERS]

    def _delays(self, pipelined: bool, arrives_late: bool) -> tuple[Delay, Delay]:
        factors = np.array(
            [self.lossiness.smoothing, self.lossiness.gradient_smoothing], np.float32
        )
        if arrives_late and not self._in_flight:
            factors[:] = 1  # Nothing will arrive, so the buffers stay as they are.
        elif self.epoch - arrives_late == 0:
            factors[:] = 0  # The first rows are taken whole, not averaged with zeros.
        rows, gradients = (
            Delay(*own, pipelined, arrives_late)
            for own in zip(self._stale, self._fresh, factors, strict=True)
        )
        return rows, gradients

    def _collect(self) -> None:
        """Wait for the courier, so that the buffers are as they would be without one."""
        assert self._courier is not None and self._in_flight is not None
        tiling = replace(self._in_flight, delays=self._delays(True, True), cursor=None)
        self._courier.sends = False
        tiling.collect(self._courier.in_flight)
        self._end_turn(self._courier)
        self._courier.sends, self._in_flight = True, None
        self._stale, self._fresh = self._fresh, self._stale

    def _end_turn(self, courier: Courier) -> None:
        # A step without results may still be running.
        jax.block_until_ready(_first_column(self._fresh[0]))
        if not courier.end_turn():
            raise InputError(f"this step's exchanges differ from the last one's: {_SAME_EXCHANGES}")

    @cached_property
    def _lists(self) -> np.ndarray:
        """[sender, receiver, position]: the rows that are sent, padded with -1."""
        send_list, (first, _, room) = to_host(self._tiling.send_list), self._tiling.wiring.lists()
        positions = np.arange(room.max())
        held = positions < room[..., None]
        rows = np.take_along_axis(send_list[:, None], (first[..., None] + positions) * held, 2)
        return np.where(held & (rows < self._tiling.own_rows), rows, -1)

    def _precisions_and_routes(self, rng: np.random.Generator) -> tuple[tuple[Precision, ...], Any]:
        def placed(*how: Any) -> Any:
            return to_devices(routes.routes(self._tiling.wiring, *how), self._tiling.node_sharding)

        if (name := self.lossiness.exchange) != "adaptive":
            precision = self.fewest_bits if name.startswith("int") else name
            if self.lossiness.sample_rate == 1:
                return (precision,), None
            groups, scale = routes.sample(self._lists >= 0, self.lossiness.sample_rate, rng)
            return (precision,), placed(groups, 1, scale)
        base = self.controller.base_bits
        bits = routes.BIT_GROUPS[base][0]
        if base not in self._routes:
            degrees = to_host(self.graph.in_degree) - to_host(self.graph.loop_count)
            if self.graph.source is not None:
                degrees = to_host(self.graph.source.out_degree)
            listed = np.take_along_axis(degrees.reshape(len(self._lists), 1, -1), self._lists, 2)
            self._routes[base] = placed(
                routes.bit_groups(listed, self._lists >= 0, base), len(bits)
            )
        return bits, self._routes[base]


@jax.jit
def _first_column(buffer: Any) -> jax.Array:
    """It is ready once `buffer` is written, and spares the copy of reading all of that."""
    return buffer[:, :1]
