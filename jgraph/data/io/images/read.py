"""From a folder, an archive, a table or one file to a set of images."""

import contextlib
import os
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from jgraph.data.assemble import DEFAULT_SHARES
from jgraph.data.dataset import SPLITS
from jgraph.data.image_files import ImageFiles
from jgraph.data.images import Images
from jgraph.data.io import archives
from jgraph.data.io.images import listing
from jgraph.data.io.images.listing import Entry
from jgraph.data.io.images.table import ImageTable, Index
from jgraph.data.io.tabular import ids
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.options import TableOptions
from jgraph.data.transforms import stratified_split
from jgraph.errors import InputError, in_file

_TABLES = ".csv", ".tsv", ".parquet", ".pq"
_OF_TABLE = {"labels", "id_column", "label_column", "header", "decimal", "missing_values"}


def read_images(source: str, options: TableOptions, labelled: bool = True) -> Images | None:
    """None if `source` is something else, such as a graph's folder with a picture in it.

    Unless they must be `labelled`, all the images are taken, and none has a class.
    """
    path = Path(os.path.expanduser(source))
    if not source or not os.path.exists(path) or options.edges or options.features:
        return None
    if not archives.is_archive(path):
        return _read(path, options, labelled)
    if not listing.is_archive_of_images(path):
        return None
    with contextlib.ExitStack() as stack:
        images = _read(stack.enter_context(archives.unpacked(path)), options, labelled)
        if images is None:
            return None
        assert isinstance(images.pixels, ImageFiles)
        return replace(images, pixels=replace(images.pixels, archive=(path, stack.pop_all())))


def _read(path: Path, options: TableOptions, labelled: bool) -> Images | None:
    folder, given = path, options.labels and Path(os.path.expanduser(options.labels))
    if path.is_dir():
        everything = listing.files_under(folder)
    elif listing.is_image(path.name):
        folder, everything = path.parent, [path.name]
    elif not given and archives.plain_suffix(path) in (*_TABLES, ".txt"):
        folder, given, everything = path.parent, path, listing.files_under(path.parent)
    else:
        return None
    files = list(filter(listing.is_image, everything))
    others = [file for file in everything if not listing.is_image(file)]
    if not files:
        return None
    if labelled and path.is_dir() and (edges := list(filter(_is_of_a_graph, others))):
        if _has_classes(listing.by_folder(files)):
            message = f"{path} is read as a graph and not as images, because of {edges[0]}"
            warnings.warn(message, stacklevel=1)
        return None
    index = Index(folder, files)
    tables = [ImageTable(given, index, options)] if given else _tables(index, others, options)
    if given == path and tables[0].id_name is None:
        return None
    entries = _with_folders_splits([one for table in tables for one in table.entries(labelled)])
    if repeated := [file for file, n in Counter(one.file for one in entries).items() if n > 1]:
        raise in_file(path, f"more than one row names {usual.listed(repeated)}")
    if not given and (guess := next((one for one in tables if one.guessed_label), None)):
        _check_against_folders(guess, entries)
    is_by_folder = not given and not any(entry.label for entry in entries)
    if labelled and is_by_folder:
        entries = listing.by_folder(files)
        if others and not _has_classes(entries) and not tables:
            return None
    elif path.is_dir() or not tables:
        listed = {entry.file for entry in entries}
        entries += [Entry(file, file) for file in files if file not in listed]
    for name in sorted(options.given_for_tables().keys() - (_OF_TABLE if tables else set())):
        if labelled:
            raise InputError(f"--{name.replace('_', '-')} has no part in reading {path}")
    notes = [note for table in tables for note in table.sheet.notes]
    read = {table.sheet.path for table in tables}
    if path.is_dir() and (unread := [file for file in others if folder / file not in read]):
        notes.append(f"files not read: {usual.listed(unread)}")
    return _assembled(path, folder, entries, notes, labelled)


def _with_folders_splits(entries: list[Entry]) -> list[Entry]:
    """Where no table gives the splits, and each image lies in a folder that is named for one."""
    folders = listing.folders_of([entry.file for entry in entries])
    splits = [listing.split_named(own[0]) if own else None for own in folders]
    if None in splits or len({entry.split for entry in entries}) > 1:
        return entries
    return [entry._replace(split=split) for entry, split in zip(entries, splits, strict=True)]


def _has_classes(entries: list[Entry]) -> bool:
    """Whether there are at least two."""
    return len({entry.label for entry in entries} - {None}) > 1


def _check_against_folders(table: ImageTable, entries: list[Entry]) -> None:
    """A column that is not named like labels must not silently replace folders of classes."""
    labels = {entry.file: entry.label for entry in entries if entry.label is not None}
    by_folder = listing.by_folder(list(labels))
    pairs = {(one.label, labels[one.file]) for one in by_folder}
    agree = len(pairs) == len({folder for folder, _ in pairs}) == len(set(labels.values()))
    if _has_classes(by_folder) and not agree:
        raise table.sheet.error(
            f"the classes may be its column {table.guessed_label}, or the images' folders. Pass "
            "--label-column for the first, or move this table away for the second"
        )


def _is_of_a_graph(file: str) -> bool:
    words = usual.tidy(file).split("_")
    return "/" not in file and bool(usual.matching(usual.FILES["edges"], words))


def _tables(index: Index, files: list[str], options: TableOptions) -> list[ImageTable]:
    """Those near the top that name images: one, or one for each split."""
    tables, depth = [], min((file.count("/") for file in files), default=0)
    for file in files:
        path = index.folder / file
        is_output = any(word in path.name.lower() for word in ("predictions", "submission"))
        if (
            archives.plain_suffix(path) in _TABLES
            and file.count("/") <= depth + 1
            and not is_output
        ):
            try:
                tables.append(ImageTable(path, index, options))
            except InputError as error:
                warnings.warn(f"no labels are taken from {error}", stacklevel=1)
    tables = [table for table in tables if table.id_name is not None]
    splits = {listing.split_named(table.sheet.path.name) for table in tables} - {None}
    if len(tables) > max(len(splits), 1):
        names = usual.listed([table.sheet.path.name for table in tables])
        raise in_file(index.folder, f"any of {names} may hold the labels. Pass --labels")
    return tables


def _assembled(
    path: Path, folder: Path, entries: list[Entry], notes: list[str], labelled: bool
) -> Images:
    entries = sorted(entries, key=lambda entry: entry.file)
    labels, classes = np.full(len(entries), -1, np.int32), ()
    splits = dict.fromkeys(SPLITS, labels >= 0)
    if labelled:
        if left := [entry.file for entry in entries if entry.label is None]:
            notes.append(
                f"{len(left):,} image(s) without a class or split: {usual.listed(left, 3)}"
            )
        entries = [entry for entry in entries if entry.label is not None]
        if not _has_classes(entries):
            raise in_file(
                path,
                "its images need at least two classes. Put each class in a folder of its own, or "
                "give a table of files and labels as --labels",
            )
        names, labels = ids.number([pa.array([entry.label for entry in entries])])
        classes = tuple(names.to_pylist())
        notes.append(f"classes: {usual.listed(list(map(str, classes)))}")
        splits = _splits(path, entries, labels)
    files = ImageFiles(folder, [entry.file for entry in entries])
    name = path.resolve().name.partition(".")[0]
    own_ids = [entry.id for entry in entries]
    return Images(name, files, labels, splits, len(classes), classes, own_ids, notes)


def _splits(path: Path, entries: list[Entry], labels: np.ndarray) -> dict[str, np.ndarray]:
    """Those that the files give, if they give several. Else a stratified one, always the same."""
    parts = np.array([entry.split or "" for entry in entries])
    if len(set(parts)) < 2:
        return stratified_split(labels, DEFAULT_SHARES, seed=0)
    untrained = np.flatnonzero(~np.isin(labels, labels[parts == "train"]))
    if len(untrained) and "train" in parts:
        names = sorted({str(entries[row].label) for row in untrained})
        warnings.warn(f"{path} has no training image of {usual.listed(names)}", stacklevel=1)
    return {split: parts == split for split in SPLITS}
