"""Federated slots on one mesh axis, and the members of an ensemble on a second."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Int, PyTree

from jgraph.errors import InputError

Loop = Literal["scan", "vmap"]
_SLOTS, _MEMBERS = "clients", "members"


@dataclass(frozen=True)
class Clients:
    """With a second axis, every array of the model has a row for each member."""

    mesh: Mesh

    @classmethod
    def on(cls, mesh: Mesh | None) -> "Clients":
        devices = np.array(jax.local_devices()[:1]) if mesh is None else mesh.devices
        if devices.ndim > 2:
            raise InputError(f"clients need a mesh of one or two axes, not {devices.ndim}")
        return cls(Mesh(devices, (_SLOTS, _MEMBERS)[: devices.ndim]))

    def padded(self, slots: int) -> int:
        return slots + -slots % self.mesh.shape[_SLOTS]

    @property
    def copied(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    @property
    def by_slot(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(_SLOTS))

    @property
    def by_member(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(*self.mesh.axis_names[1:]))

    def of_slots(self, state: PyTree) -> PyTree:
        """Shardings for what each slot keeps: its own scalars, and arrays like the model's."""
        both = NamedSharding(self.mesh, PartitionSpec(*self.mesh.axis_names))
        return jax.tree.map(lambda leaf: both if leaf.ndim > 1 else self.by_slot, state)

    def over_slots(
        self,
        train: Callable[..., tuple[PyTree, PyTree, PyTree]],
        loop: Loop,
        model: PyTree,
        state: PyTree,
        work: PyTree,
        shared: PyTree,
    ) -> tuple[PyTree, PyTree, PyTree]:
        """Run `train(model, state, work, shared)` on each slot's row of `state` and `work`.

        It gives arrays like the model's, scalars, and its new state. The first two are summed.
        """

        def on_device(model: PyTree, state: PyTree, work: PyTree, shared: PyTree) -> PyTree:
            def one(own: PyTree) -> PyTree:
                return train(model, *own, shared)

            if loop == "vmap":
                *each, state = jax.vmap(one)((state, work))
                totals = jax.tree.map(lambda rows: rows.sum(0), each)
            else:
                totals, state = _in_turn(jax.jit(one), state, work)
            return *jax.lax.psum(totals, _SLOTS), state

        members, copied = self.by_member.spec, self.copied.spec
        slots = jax.tree.map(lambda sharding: sharding.spec, self.of_slots(state))
        return jax.shard_map(
            on_device,
            mesh=self.mesh,
            in_specs=(members, slots, self.by_slot.spec, copied),
            out_specs=(members, copied, slots),
            # With the check, JAX would sum the model's gradient over the clients, and refuse
            # any user's model whose `scan` starts from zeros.
            check_vma=False,
        )(model, state, work, shared)


def _in_turn(one: Any, state: PyTree, work: PyTree) -> tuple[PyTree, PyTree]:
    """Summing as it goes, and updating the state in place, it holds one slot's arrays at a time."""

    def own(state: PyTree, slot: Any) -> PyTree:
        return jax.tree.map(lambda rows: rows[slot], (state, work))

    def add(slot: Array, carry: PyTree) -> PyTree:
        *sums, new = one(own(carry[1], slot))
        state = jax.tree.map(lambda rows, row: rows.at[slot].set(row), carry[1], new)
        return jax.tree.map(jnp.add, carry[0], sums), state

    start = jax.tree.map(jnp.zeros_like, list(one.eval_shape(own(state, 0))[:2]))
    return jax.lax.fori_loop(0, len(jax.tree.leaves(work)[0]), add, (start, state))


def own_members(count: int) -> Int[Array, "count"]:
    """The numbers of the `count` members that this device holds."""
    return jnp.arange(count) + (count * jax.lax.axis_index(_MEMBERS) if _is_split() else 0)


def all_members(own: Array) -> Array:
    """Every member's row, of those that this device holds."""
    if not _is_split():
        return own
    is_own = jnp.arange(jax.lax.axis_size(_MEMBERS)) == jax.lax.axis_index(_MEMBERS)
    is_own = is_own.reshape(-1, *[1] * own.ndim)
    gathered = jax.lax.psum(jnp.where(is_own, jax.lax.stop_gradient(own), 0), _MEMBERS)
    # Each device computes the whole loss, and follows its gradient into its own members.
    return jnp.where(is_own, own, gathered).reshape(-1, *own.shape[1:])


def all_finite(tree: PyTree) -> Bool[Array, ""]:
    """On all the devices that share a slot."""
    finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
    return jax.lax.psum(1 - finite, _MEMBERS) == 0 if _is_split() else finite


def _is_split() -> bool:
    return _MEMBERS in jax.sharding.get_abstract_mesh().manual_axes
