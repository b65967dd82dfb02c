"""One exchange of boundary rows at reduced precision, in either direction."""

from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int, UInt32

from jgraph.kernels.hashing import mix
from jgraph.kernels.quantiser import dequantise, quantise
from jgraph.sharding import collectives
from jgraph.sharding.layouts.halo_schedule import HaloSchedule
from jgraph.sharding.lossy.courier import Courier, Parcel
from jgraph.sharding.lossy.routes import Route

Precision = int | str
"""A number of bits, or fp32 (as computed), bf16 or fp16."""


class Link(NamedTuple):
    sharding: NamedSharding
    wiring: HaloSchedule
    precisions: tuple[Precision, ...]
    """One for each group of a route."""
    courier: Courier | None = None
    """With one, what arrives is what was sent an epoch ago."""
    backward: bool = False


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def transfer(
    link: Link,
    routes: tuple[Route, Route] | None,
    seed: UInt32[Array, ""],
    start: Int[Array, ""] | None,
    rows: Float[Array, "parts*halo_rows width"],
) -> Float[Array, "parts*halo_rows width"]:
    """Send each list to its part. Rounding counts as the identity, and cotangents return alike.

    `start` tells this exchange from the step's others, for a courier.
    """
    spec = link.sharding.spec
    run = jax.shard_map(
        partial(_on_device, link),
        mesh=link.sharding.mesh,
        in_specs=(spec, PartitionSpec(), PartitionSpec(), spec),
        out_specs=spec,
    )
    return run(None if routes is None else routes[link.backward], seed, start, rows)


transfer.defvjp(
    lambda link, *operands: (transfer(link, *operands), operands[:-1]),
    lambda link, saved, cotangent: (
        None,
        None,
        None,
        transfer(link._replace(backward=not link.backward), *saved, cotangent),
    ),
)


def _on_device(link: Link, route: Route | None, seed: Array, start: Any, rows: Array) -> Array:
    axis, width = link.sharding.spec[0], rows.shape[1]
    parts, route = jax.lax.axis_size(axis), jax.tree.map(lambda table: table[0], route)
    seed = mix(seed ^ mix((2 * jax.lax.axis_index(axis) + link.backward).astype(jnp.uint32)))

    def deliver(wiring: HaloSchedule, lists: Array) -> Array:
        if link.courier is None:
            return wiring.deliver(lists, axis, link.backward)
        return link.courier.swap(
            wiring, Parcel(link.backward, 0, width, rows.dtype.name), start, lists
        )

    if route is None:
        (precision,) = link.precisions
        arrived = deliver(link.wiring, _encode(rows, precision, seed))
        return _decode(arrived, precision, width).astype(rows.dtype)
    groups = [collectives.listed_rows(rows, picks) for picks in route.picks]
    used = [pair for pair in zip(groups, link.precisions, strict=True) if pair[0].size]

    encoded = [_encode(group.reshape(-1, width), precision, seed) for group, precision in used]
    message = jnp.concatenate([one.reshape(parts, -1) for one in encoded], 1)
    ends = list(accumulate(one.size // parts for one in encoded))
    pieces = jnp.split(deliver(HaloSchedule(parts, parts), message), ends[:-1], 1)
    decoded = [
        _decode(piece.reshape(like.shape), precision, width).reshape(group.shape)
        for piece, like, (group, precision) in zip(pieces, encoded, used, strict=True)
    ]

    arrived = collectives.listed_rows(jnp.concatenate(decoded, 1).reshape(-1, width), route.places)
    return (arrived if route.scale is None else arrived * route.scale[:, None]).astype(rows.dtype)


def _encode(rows: Array, precision: Precision, seed: Array) -> Array:
    if isinstance(precision, int):
        return quantise(rows, precision, seed)
    if precision == "fp16":
        largest = float(jnp.finfo(jnp.float16).max)
        return jnp.clip(rows.astype(jnp.float32), -largest, largest).astype(jnp.float16)
    return rows.astype(jnp.bfloat16) if precision == "bf16" else rows


def _decode(encoded: Array, precision: Precision, width: int) -> Array:
    if isinstance(precision, int):
        return dequantise(encoded, precision, width)
    return encoded.astype(jnp.promote_types(encoded.dtype, jnp.float32))
