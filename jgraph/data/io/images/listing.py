"""Finding the images under a folder, and what the folders' names say of them."""

import os
import tarfile
import zipfile
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from jgraph.data.checks import reading
from jgraph.data.image_files import SUFFIXES
from jgraph.data.io.tabular.names import tidy
from jgraph.data.labels import SPLIT_WORDS

_HIDDEN = ".", "__MACOSX", "@eaDir"
_FIRST_MEMBERS = 100


class Entry(NamedTuple):
    """What is known of one image."""

    file: str
    id: str
    label: str | None = None
    split: str | None = None


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_archive_of_images(path: Path) -> bool:
    """Whether most of its first files are."""
    with reading(path):
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as zipped:
                names = [one.filename for one in zipped.infolist() if not one.is_dir()]
        else:
            with tarfile.open(path) as packed:
                names = list(islice((one.name for one in packed if one.isfile()), _FIRST_MEMBERS))
    return 2 * sum(map(is_image, names)) > len(names)


def files_under(root: Path) -> list[str]:
    """Their sorted paths from `root`, without hidden files and the folders of runs."""
    found = []
    for place, folders, files in os.walk(root, onerror=_refuse, followlinks=True):
        here = Path(place).relative_to(root)
        is_loop = any((root / above).samefile(place) for above in here.parents)
        if is_loop or {"settings.json", ".lock"} <= set(files):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith(_HIDDEN)]
        found += [(here / name).as_posix() for name in files if not name.startswith(_HIDDEN)]
    return sorted(found)


def split_named(name: str) -> str | None:
    """That of a folder or a table such as `Train` or `seg_test`."""
    splits = {SPLIT_WORDS[word] for word in tidy(name).split("_") if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def folders_of(files: list[str]) -> list[list[str]]:
    """Those above each file, without the first ones if all the files share them."""
    shared = len(Path(os.path.commonpath(list(map(os.path.dirname, files)) or [""])).parts)
    return [file.split("/")[shared:-1] for file in files]


def by_folder(files: list[str]) -> list[Entry]:
    """A folder names a class, and one above it may name a split."""
    # A picture beside the set's folder must not turn that into a class.
    inner = [file for file in files if "/" in file]
    folders = dict(zip(inner, folders_of(inner), strict=True))
    tops = [(split_named(own[0]), len(own)) for own in folders.values() if own]
    # A class may be called train too, but its folder holds the images itself.
    has_splits = any(split and depth > 1 for split, depth in tops)
    entries = []
    for file in files:
        own, split = folders.get(file, []), None
        if has_splits and own:
            split = split_named(own[0])
            is_doubled = len(own) > 2 and own[0] == own[1]  # As when an archive is unpacked.
            own = own[1 + is_doubled :] if split else []
        entries.append(Entry(file, file, own[0] if own else None, split))
    return entries


def _refuse(error: OSError) -> None:
    with reading(Path(error.filename)):
        raise error
