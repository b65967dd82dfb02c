"""Fetching published files into a folder, where a name appears only once its content is whole."""

import contextlib
import fcntl
import hashlib
import http.client
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

from jgraph.data.io import archives
from jgraph.errors import InputError
from jgraph.progress import progress_bar

_PATIENCE_SECONDS = 60
_MEGABYTE = 10**6
_DRAFT = ".unfinished-"


class File(NamedTuple):
    name: str
    url: str
    checksum: str | None = None
    """Such as `md5:c32a...`."""

    @property
    def result(self) -> str:
        """Its own name, or that of the folder which an archive is unpacked to."""
        return archives.without_suffix(self.name)

    @property
    def is_archive(self) -> bool:
        return self.result != self.name


def fetch(title: str, files: Sequence[File], folder: Path) -> None:
    """Give `folder` the `result` of each file. Files that were put there by hand are taken."""
    if all(_is_ready(file, folder) for file in files):
        return
    try:
        with _turn(folder) as scratch:
            for file in files:
                if not _is_ready(file, folder):
                    _make_ready(file, folder, scratch)
    except (OSError, http.client.HTTPException) as error:
        wanted = "".join(
            f"\n  {file.name} from {file.url}"
            + " (the one there has another checksum)" * (folder / file.name).exists()
            for file in files
            if not (_is_ready(file, folder) or _is_intact(file, folder / file.name))
        )
        advice = f"Try again, or put these files in {folder} by hand:{wanted}" if wanted else ""
        raise InputError(f"{title} could not be downloaded ({error}). {advice}".strip()) from error


def _is_ready(file: File, folder: Path) -> bool:
    path = folder / file.result
    return path.is_dir() if file.is_archive else _is_intact(file, path)


def _is_intact(file: File, path: Path) -> bool:
    if file.checksum is None or not path.is_file():
        return path.is_file()
    algorithm, _, expected = file.checksum.partition(":")
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest() == expected


@contextlib.contextmanager
def _turn(folder: Path) -> Iterator[Path]:
    """Wait for other processes, and give a folder for drafts."""
    with (folder / ".lock").open("w") as lock:
        # Where there are no locks, each process has its own drafts, and the work is only repeated.
        with contextlib.suppress(OSError):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                print(f"Waiting for another process that downloads to {folder}", file=sys.stderr)
                fcntl.flock(lock, fcntl.LOCK_EX)
            for left_by_a_killed_process in folder.glob(f"{_DRAFT}*"):
                shutil.rmtree(left_by_a_killed_process)
        with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=folder) as scratch:
            yield Path(scratch)


def _make_ready(file: File, folder: Path, scratch: Path) -> None:
    path = folder / file.name
    if is_new := not _is_intact(file, path):
        _download(file, draft := scratch / file.name)
        draft.replace(path)
    if not file.is_archive:
        return
    print(f"Unpacking {path}", file=sys.stderr)
    try:
        archives.unpack(path, draft := scratch / file.result)
    except InputError as error:
        raise InputError(f"{error}. To download it anew, delete it") from error
    inside = [one for one in draft.glob("[!.]*") if one.name != "__MACOSX"]
    content = inside[0] if len(inside) == 1 and inside[0].is_dir() else draft
    if not _is_ready(file, folder):
        content.rename(folder / file.result)
    if is_new:
        path.unlink(missing_ok=True)


def _download(file: File, path: Path) -> None:
    print(f"Downloading {file.url}", file=sys.stderr)
    with urlopen(file.url, timeout=_PATIENCE_SECONDS) as response, path.open("wb") as draft:
        size = response.length
        if response.headers.get_content_type() == "text/html":
            raise OSError(f"the server sent a web page in place of {file.name}")
        if size is None and not (response.chunked or file.checksum):
            raise OSError(f"the server does not say where {file.name} ends")
        _check_room(file, (size or 0) * (1 + file.is_archive), path.parent)
        megabytes = (size or 0) // _MEGABYTE
        with progress_bar(f"{file.name}, MB", megabytes, size is None or megabytes > 0) as bar:
            while chunk := response.read(_MEGABYTE):
                draft.write(chunk)
                bar.update(len(chunk) // _MEGABYTE)
        if size not in (None, draft.tell()):
            raise OSError(f"{file.name} was cut off after {draft.tell():,} of {size:,} bytes")
    if not _is_intact(file, path):
        raise OSError(f"{file.name} does not have the checksum {file.checksum}")


def _check_room(file: File, needed: int, scratch: Path) -> None:
    if needed > (free := shutil.disk_usage(scratch).free):
        raise InputError(
            f"{file.name} needs at least {needed / 1e9:,.1f} GB of disk, and {scratch.parent} has "
            f"{free / 1e9:,.1f} GB free. Set JGRAPH_CACHE to a folder on a larger disk"
        )
