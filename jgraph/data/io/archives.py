"""Archives and compressed files."""

import bz2
import contextlib
import gzip
import io
import lzma
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from jgraph.data.checks import check_unpacked, reading
from jgraph.errors import InputError

_SUFFIXES = ".zip", ".tar", ".tgz", ".tar.gz", ".tar.xz", ".tar.bz2"
_MOST_RATIO, _ANY_RATIO_BYTES = 500, 2**29


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and path.is_file()


def only_one_in(folder: Path) -> Path | None:
    """The archive, if `folder` holds one and nothing else."""
    inside = list(folder.glob("[!.]*"))
    return inside[0] if len(inside) == 1 and is_archive(inside[0]) else None


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """A temporary folder with the archive's files. Errors name them as if inside the archive."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / (path.name.partition(".")[0] or "archive")
        unpack(path, folder)
        try:
            yield folder
        except InputError as error:
            raise InputError(str(error).replace(str(folder), str(path))) from error


def unpack(path: Path, folder: Path) -> None:
    """Into a new `folder`."""
    with reading(path):
        folder.mkdir()
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as zipped:
                _check_members(((one.filename, one.file_size) for one in zipped.infolist()), folder)
                zipped.extractall(folder)
        else:
            with tarfile.open(path) as packed:
                _check_members(((one.name, one.size) for one in packed), folder)
                try:
                    packed.extractall(folder, filter="data")
                except tarfile.FilterError as error:
                    raise InputError(f"it is not safe to unpack: {error}") from error


def member_names(path: Path) -> Iterator[str]:
    with reading(path):
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as zipped:
                yield from zipped.namelist()
        else:
            with tarfile.open(path) as packed:
                for member in packed:
                    yield member.name
                    check_unpacked(member.offset_data + member.size, in_memory=False)


def without_suffix(name: str) -> str:
    """An archive's name without its suffix, and any other as it is."""
    return next((name.removesuffix(one) for one in _SUFFIXES if name.endswith(one)), name)


def plain_suffix(path: Path) -> str:
    """The suffix that it has when it is not compressed."""
    is_packed = path.suffix.lower() in _STREAMS
    return (path.with_suffix("") if is_packed else path).suffix.lower()


def read_unpacked(path: Path) -> bytes:
    """A stream does not say how long it is, so one that swells beyond belief is stopped early."""
    check_unpacked(packed := path.stat().st_size, in_memory=True)
    if (opener := _STREAMS.get(path.suffix.lower())) is None:
        return path.read_bytes()
    whole = io.BytesIO()
    with opener(path) as stream:
        while chunk := stream.read(2**24):
            whole.write(chunk)
            check_unpacked(whole.tell(), in_memory=True)
            if whole.tell() > max(_ANY_RATIO_BYTES, _MOST_RATIO * packed):
                raise InputError(
                    f"it unpacks to over {_MOST_RATIO} times its size, which is the limit beyond "
                    f"{_ANY_RATIO_BYTES >> 20} MiB. If it is real data, unpack it first"
                )
    return whole.getvalue()


def open_unpacked(path: Path) -> IO[bytes]:
    return io.BufferedReader(_STREAMS.get(path.suffix.lower(), io.FileIO)(path))


def _check_members(members: Iterable[tuple[str, int]], folder: Path) -> None:
    total = 0
    for name, size in members:
        if (place := PureWindowsPath(name)).anchor or ".." in place.parts:
            raise InputError(f"its member {name} would escape the folder that it is unpacked in")
        check_unpacked(total := total + size, in_memory=False)
    if total > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"it unpacks to {total:,} bytes, and {folder.parents[1]} has {free:,} free"
        )


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as zipped:
        names = [name for name in zipped.namelist() if not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise InputError(f"it holds {len(names)} files and not one table; give it as --data")
        return zipped.open(names[0])


def _open_zstd(path: Path) -> Any:
    import pyarrow as pa

    return pa.input_stream(path)


_STREAMS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstd,
    ".zip": _only_member,
}
