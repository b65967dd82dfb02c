"""Refusing graphs that cannot be right."""

import contextlib
import os
import resource
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jgraph.errors import FileError, InputError

MAX_NODES = 2**30 - 1  # A tile has two int32 bounds for each row.
MAX_EDGES = 2**31 - 2
MAX_UNPACKED = 2**38
OUT_OF_CORE = (
    "One graph's nodes can be trained on from the disk: convert it with python -m jgraph "
    "partition, without --devices, and give that folder to nodes --fanout 15 10 5"
)


def host_memory() -> int:
    """This machine's, or the process's limit on private memory (`ulimit -d`) if that is lower."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit, _ = resource.getrlimit(resource.RLIMIT_DATA)
    return installed if limit == resource.RLIM_INFINITY else min(installed, limit)


def check_unpacked(size: int, in_memory: bool) -> None:
    limit = min(MAX_UNPACKED, host_memory()) if in_memory else MAX_UNPACKED
    if size > limit:
        why = "this machine's memory" if limit < MAX_UNPACKED else "the limit"
        raise InputError(
            f"it unpacks to {size / 2**30:,.0f} GiB, and {why} is {limit / 2**30:,.0f} GiB"
            + f". {OUT_OF_CORE}" * (size <= MAX_UNPACKED)
        )


def check_features_fit(nodes: int, width: int) -> None:
    if (size := 4 * int(nodes) * int(width)) > host_memory():
        raise InputError(
            f"{nodes:,} nodes with {width:,} features take {size / 2**30:,.0f} GiB, which is more "
            f"than this machine's memory. {OUT_OF_CORE}"
        )


def check_size(nodes: int, edges: int) -> None:
    if nodes > MAX_NODES or edges > MAX_EDGES:
        raise InputError(
            f"the graph has {nodes:,} nodes and {edges:,} edges; "
            f"the limits are {MAX_NODES:,} and {MAX_EDGES:,}"
        )


def check_ids(senders: np.ndarray, receivers: np.ndarray, nodes: int) -> None:
    for ids in senders, receivers:
        if not ids.size:
            continue
        if not np.issubdtype(ids.dtype, np.integer):
            raise InputError(f"node ids must be integers, not {ids.dtype}")
        if ids.min() < 0 or ids.max() >= nodes:
            wrong = ids[(ids < 0) | (ids >= nodes)][0]
            raise InputError(
                f"an edge has the node id {wrong}, which is out of range: "
                f"the graph has {nodes} nodes, numbered from 0"
            )


def finite_floats(values: np.ndarray, name: str, item: str, start: int = 0) -> np.ndarray:
    """`values` as float32, if they are numbers that all fit. They are the rows from `start` on."""
    if values.dtype.kind not in "biuf":
        raise InputError(f"the {name} must be numbers, not {values.dtype}")
    with np.errstate(over="ignore"):
        values = values.astype(np.float32, copy=False)
    if values.size and not np.isfinite([values.min(), values.max()]).all():
        first = np.argwhere(~np.isfinite(values))[0]
        kind = "NaN" if np.isnan(values[tuple(first)]) else "a value that is infinite in float32"
        raise InputError(f"the {name} hold {kind}, first at {item} {start + first[0]}")
    return values


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name `path` in whatever goes wrong while it is parsed, unless an inner file is to blame."""
    try:
        yield
    except FileError:
        raise
    except FileNotFoundError as error:
        raise FileError(f"{error.filename or path} is missing") from error
    except InputError as error:
        raise FileError(f"{path}: {error}") from error
    except Exception as error:  # Parsers raise nearly any type on a damaged file.
        raise FileError(
            f"{path} cannot be read; is it truncated, or of another format? "
            f"({type(error).__name__}: {error})"
        ) from error
