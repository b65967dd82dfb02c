"""Bytes that travel between processes while their devices compute.

XLA's CPU runtime runs one computation at a time and a computation's collectives in one order, and
gloo holds a compute thread until each is done. So these go over connections of their own, each
with a thread that writes and a thread that reads.
"""

import contextlib
import queue
import secrets
import socket
import struct
import threading

import numpy as np

from jgraph.distributed import coordination

Tag = tuple[int, int, int, int, int]
"""Tells a message from all others that reach its process."""

_HEADER = struct.Struct("<6q")  # A tag, and the length of what follows.
_PASSWORD_BYTES, _CONNECT_SECONDS, _GREETING_SECONDS = 16, 60, 5
_QUEUED_BYTES = 2**17
"""Few, since the step's own all-reduce waits on the link behind whatever is queued there."""


class Mailbox:
    """All processes make it together. After that, any thread may send and receive."""

    def __init__(self) -> None:
        self._arrived: dict[Tag, np.ndarray] = {}
        self._lost: dict[int, OSError] = {}
        self._change = threading.Condition()
        self._outgoing: dict[int, queue.SimpleQueue[tuple[Tag, np.ndarray] | None]] = {}
        for process, connection in _connect_all().items():
            connection.settimeout(None)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _QUEUED_BYTES)
            self._outgoing[process] = queue.SimpleQueue()
            threading.Thread(target=self._serve, args=(process, connection), daemon=True).start()

    def send(self, process: int, tag: Tag, message: np.ndarray) -> None:
        """Returns at once. `message` is a vector of bytes, which must not change afterwards."""
        if process in self._outgoing:
            self._outgoing[process].put((tag, message))
        else:
            self._keep(tag, message)

    def receive(self, process: int, tag: Tag) -> np.ndarray:
        """Wait for that message of `process`, unless the connection to it ends first."""
        with self._change:
            self._change.wait_for(lambda: tag in self._arrived or process in self._lost)
            if tag not in self._arrived:
                raise coordination.LinkError(f"to process {process}: {self._lost[process]}")
            return self._arrived.pop(tag)

    def close(self) -> None:
        """What was sent still arrives. A connection ends when both its processes have closed."""
        for outgoing in self._outgoing.values():
            outgoing.put(None)

    def _keep(self, tag: Tag, message: np.ndarray) -> None:
        with self._change:
            self._arrived[tag] = message
            self._change.notify_all()

    def _serve(self, process: int, connection: socket.socket) -> None:
        with connection:
            reader = threading.Thread(target=self._read, args=(process, connection), daemon=True)
            reader.start()
            with contextlib.suppress(OSError):  # The reader meets the same failure.
                for tag, message in iter(self._outgoing[process].get, None):
                    connection.sendall(_HEADER.pack(*tag, len(message)))
                    connection.sendall(message.data)
                connection.shutdown(socket.SHUT_WR)
            reader.join()

    def _read(self, process: int, connection: socket.socket) -> None:
        try:
            while True:
                header = _HEADER.unpack(_read_bytes(connection, _HEADER.size).data)
                self._keep(header[:-1], _read_bytes(connection, header[-1]))
        except OSError as error:
            with self._change:
                self._lost[process] = error
                self._change.notify_all()


def _connect_all() -> dict[int, socket.socket]:
    """One connection to each other process. A process calls those before it."""
    own, count = coordination.own_id(), coordination.count()
    with _listen() as server:
        # A caller is known by the password that it was given through the coordinator.
        passwords = [secrets.token_hex(_PASSWORD_BYTES) for _ in range(count)]
        offers = coordination.gathered([*server.getsockname()[:2], passwords])
        connections = {}
        for process, (host, port, theirs) in enumerate(offers[:own]):
            try:
                connections[process] = socket.create_connection((host, port), _CONNECT_SECONDS)
                connections[process].sendall(bytes.fromhex(theirs[own]))
            except OSError as error:
                where = f"to process {process}, at {host} port {port}"
                raise coordination.LinkError(f"{where}: {error}") from error
        awaited = {bytes.fromhex(passwords[process]): process for process in range(own + 1, count)}
        while awaited:
            caller, _ = server.accept()
            caller.settimeout(_GREETING_SECONDS)
            try:
                connections[awaited.pop(_read_bytes(caller, _PASSWORD_BYTES).tobytes())] = caller
            except (KeyError, OSError):
                caller.close()
    return connections


def _listen() -> socket.socket:
    """On a free port of the first address that this host's name stands for, as gloo does."""
    name = socket.gethostname()
    for family, *_, address in socket.getaddrinfo(name, 0, type=socket.SOCK_STREAM):
        with contextlib.suppress(OSError):
            return socket.create_server(address, family=family, backlog=coordination.count())
    raise OSError(f"cannot listen on any address of this host's name, {name}")


def _read_bytes(connection: socket.socket, count: int) -> np.ndarray:
    message, filled = np.empty(count, np.uint8), 0
    while filled < count:
        if not (more := connection.recv_into(message[filled:].data, 0, socket.MSG_WAITALL)):
            raise ConnectionError("the connection was closed")
        filled += more
    return message
