"""TensorBoard's event files, as far as scalars need them.

The libraries that write them import PyTorch wherever it is installed, which takes longer than
training on a small graph. A file is TFRecords of `Event` protocol buffers.
"""

import struct
import time
import uuid
from collections.abc import Mapping
from pathlib import Path

import numpy as np

_CASTAGNOLI, _CRC_MASK = 0x82F63B78, 0xA282EAD8
_FILE_VERSION, _SUMMARY, _SESSION_LOG = 3, 5, 7
_SESSION_START = b"\x08\x01"


class EventFile:
    """A new one in `folder`. TensorBoard hides what earlier ones hold from `first_step` on."""

    def __init__(self, folder: Path, first_step: int) -> None:
        folder.mkdir(exist_ok=True)
        self._path = folder / f"events.out.tfevents.{time.time_ns()}.{uuid.uuid4().hex[:8]}"
        self._append(first_step, _field(_FILE_VERSION, b"brain.Event:2"))
        self._append(first_step, _field(_SESSION_LOG, _SESSION_START))

    def add_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        values = (
            _field(1, _field(1, tag.encode()) + b"\x15" + np.float32(value).astype("<f4").tobytes())
            for tag, value in scalars.items()
        )
        self._append(step, _field(_SUMMARY, b"".join(values)))

    def _append(self, step: int, content: bytes) -> None:
        event = b"\x09" + struct.pack("<d", time.time()) + b"\x10" + _varint(step) + content
        length = struct.pack("<Q", len(event))
        with self._path.open("ab") as file:
            file.write(length + _checksum(length) + event + _checksum(event))


def _field(number: int, content: bytes) -> bytes:
    """One that is a string or a message."""
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = crc >> 1 ^ (_CASTAGNOLI if crc & 1 else 0)
    return crc


_CRC_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def _checksum(data: bytes) -> bytes:
    """TFRecord's masked CRC-32C."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC_TABLE[(crc ^ byte) & 255] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + _CRC_MASK) & 0xFFFFFFFF)
