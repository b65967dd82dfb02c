"""Several processes on `jax.distributed`: joining them, agreeing, and ending together.

Small messages go through the coordinator's key-value store as JSON, and not through the devices.
So they need no compilation, and still arrive while a collective is stuck.
"""

import atexit
import contextlib
import ipaddress
import itertools
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeVar

import jax

from jgraph.distributed import store
from jgraph.errors import InputError

Result = TypeVar("Result")

_HEARTBEAT_SECONDS, _POLL_SECONDS, _PATIENCE_MS = 12, 0.25, 7 * 24 * 3600 * 1000
_FAILURE = "jgraph/failure"
_turns = itertools.count()
_ending = threading.Lock()


class LinkError(ConnectionError):
    """A connection of jgraph's own to another process has failed."""


def count() -> int:
    return store.connection().processes if jax.distributed.is_initialized() else 1


def own_id() -> int:
    return store.connection().process_id if jax.distributed.is_initialized() else 0


def is_first() -> bool:
    """Whether this is the process that writes logs and results."""
    return own_id() == 0


def join(coordinator: str, processes: int, own: int, gpus: list[int] | None = None) -> None:
    """Connect, unless that is done. This process takes those of its visible `gpus`, or all."""
    if jax.distributed.is_initialized():
        return
    jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM from us.
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            own,
            local_device_ids=gpus,
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator if _is_address(coordinator) else None,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )
    except (ValueError, KeyError, RuntimeError) as error:
        raise InputError(f"the processes cannot be joined: {error}") from error
    watcher = threading.Thread(target=_watch, args=(done := threading.Event(),), daemon=True)
    watcher.start()
    atexit.register(watcher.join)
    atexit.register(done.set)  # The last to be registered runs first, and JAX's own last.
    sys.excepthook = _end_all_on_exception


def gathered(value: Any) -> list[Any]:
    """Each process's JSON `value`. All must call this together, from their main threads."""
    if count() == 1:
        return [value]
    client = store.connection().client
    turn, own = next(_turns), own_id()
    client.key_value_set(f"jgraph/{turn}/{own}", json.dumps(value, default=str))
    keys = (f"jgraph/{turn}/{process}" for process in range(count()))
    values = [json.loads(client.blocking_key_value_get(key, _PATIENCE_MS)) for key in keys]
    if turn:  # All have begun this turn, so they have read the last.
        client.key_value_delete(f"jgraph/{turn - 1}/{own}")
    return values


def wait_for_all() -> None:
    gathered(None)


def on_first(work: Callable[[], Result]) -> Result:
    """Run `work` in the first process, while the others wait for its JSON result."""
    return gathered(work() if is_first() else None)[0]


def check_same(named: Mapping[str, Any]) -> None:
    first, *others = gathered(named)
    for process, other in enumerate(others, 1):
        if name := next((name for name in first if first[name] != other.get(name)), None):
            raise InputError(
                f"the processes differ in {name}: process 0 has {first[name]}, "
                f"and process {process} has {other.get(name)}"
            )


def check_same_data(data: Any) -> None:
    if count() > 1:  # A digest reads all of it.
        check_same({"the data's digest": data.digest()})


def end_all(message: str, status: int) -> NoReturn:
    """Print `message`, and end every process with it. A plain exit would wait for the others."""
    _ending.acquire()
    print(message, file=sys.stderr, flush=True)
    client = store.connection().client
    with contextlib.suppress(jax.errors.JaxRuntimeError):  # Another process has failed first.
        client.key_value_set(_FAILURE, json.dumps([own_id(), message, status]))
    _exit(status)


def _watch(done: threading.Event) -> None:
    client = store.connection().client
    while not done.wait(_POLL_SECONDS):
        with contextlib.suppress(jax.errors.JaxRuntimeError):  # None has failed.
            process, message, status = json.loads(client.key_value_try_get(_FAILURE))
            _ending.acquire()
            print(f"{message} (in process {process})", file=sys.stderr, flush=True)
            _exit(status)


def _exit(status: int) -> NoReturn:
    """The others must read the cause before links break, and leave before the coordinator does."""
    time.sleep(_POLL_SECONDS * (8 if is_first() else 4))
    os._exit(status)


def _end_all_on_exception(kind: type[BaseException], error: BaseException, trace: Any) -> None:
    cause = str(error).partition("\n")[0][:300]
    is_gloos = (
        isinstance(error, jax.errors.JaxRuntimeError | ValueError) and "gloo" in cause.lower()
    )
    if is_gloos or isinstance(error, LinkError):
        end_all(f"error: another process was killed, or the link to it broke ({cause})", 1)
    traceback.print_exception(kind, error, trace)
    end_all(f"error: {kind.__name__}: {cause}", 1)


def _is_address(coordinator: str) -> bool:
    """A name may mean loopback on its own host, so only an address limits where we listen."""
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(coordinator.rpartition(":")[0].strip("[]")))
    return False
