"""The coordinator's key-value store. This is jgraph's one use of a private name of JAX.

JAX has no public one for its client, nor for a process's number before the backend starts. The
name is looked up only once processes are joined, so a JAX that moves it spoils no other run.
"""

import importlib
from typing import NamedTuple, Protocol

import jax

from jgraph.errors import InputError


class Client(Protocol):
    def key_value_set(self, key: str, value: str, /) -> None: ...

    def key_value_try_get(self, key: str, /) -> str: ...

    def blocking_key_value_get(self, key: str, timeout_ms: int, /) -> str: ...

    def key_value_delete(self, key: str, /) -> None: ...


class Connection(NamedTuple):
    client: Client
    processes: int
    process_id: int


def connection() -> Connection:
    """This process's, after `jax.distributed.initialize`."""
    try:
        state = importlib.import_module("jax._src.distributed").global_state
        return Connection(state.client, state.num_processes, state.process_id)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"jgraph cannot reach the coordinator of JAX {jax.__version__} ({error}). Run one "
            "process, or install the JAX that this jgraph was released with"
        ) from error
