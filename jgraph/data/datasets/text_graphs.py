"""Graphs whose nodes are texts: two citation sets, and knowledge graphs."""

import gzip
import json
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jgraph.data import missing
from jgraph.data.assemble import Arrays
from jgraph.data.checks import reading
from jgraph.data.dataset import SPLITS
from jgraph.data.io.number_files import files_not_read, has_table, plain_or_gzipped
from jgraph.data.io.pickles import read_pickle
from jgraph.errors import InputError


def read_cane(folder: Path) -> Arrays:
    """Line i of data.txt and of group.txt is node i's text and its class, which may be blank."""
    texts = _lines(folder / "data.txt")
    labels = np.full(len(texts), np.nan)
    if has_table(path := folder / "group.txt"):
        groups = _lines(path)
        with reading(path):
            if len(groups) < len(texts) or "".join(groups[len(texts) :]).strip():
                raise InputError(
                    f"it has {len(groups)} lines, but data.txt has {len(texts)} texts. Neither has "
                    "a header, and a node without a class has a blank line"
                )
            labels = _classes(groups[: len(texts)])
    rows = _fields(path := folder / "graph.txt", None, 2)
    with reading(path):
        senders, receivers = np.array(rows, np.int64).reshape(-1, 2).T
    return Arrays(folder.resolve().name, None, senders, receivers, labels, {}, texts=texts)


def read_tridnr(folder: Path) -> Arrays:
    """Each line starts with a paper's id. Links to papers that docs.txt lacks are left out."""
    texts = _by_id(folder / "docs.txt", None)
    place = {name: index for index, name in enumerate(texts)}
    classes = _by_id(folder / "labels.txt", None) if has_table(folder / "labels.txt") else {}
    with reading(folder / "labels.txt"):
        labels = _classes([classes.get(name, "") for name in texts])
    lists = (line.split() for line in _lines(folder / "adjedges.txt"))
    links = [(names[0], other) for names in lists for other in names[1:]]
    pairs = [(place[a], place[b]) for a, b in links if a in place and b in place]
    senders, receivers = np.array(pairs, np.int64).reshape(-1, 2).T
    notes = []
    for file, item, given, kept in (
        ("adjedges.txt", "links", [first for first, _ in links], len(pairs)),
        ("labels.txt", "labels", list(classes), len(classes.keys() & place)),
    ):
        if given and texts and not kept:
            raise InputError(
                f"nothing in {file} matches the ids of docs.txt: it has {given[0]!r}, and docs.txt "
                f"has {next(iter(texts))!r}"
            )
        if kept < len(given):
            notes.append(f"{file}: left out {len(given) - kept:,} {item} of ids without a text")
    name, ends = folder.resolve().name, (senders, receivers)
    return Arrays(name, None, *ends, labels, {}, texts=[*texts.values()], ids=[*texts], notes=notes)


def read_triples(folder: Path) -> Arrays:
    """As KG-BERT keeps them, in .tsv files, or One For All, in .txt files."""
    is_ofa = has_table(folder / "train.txt") and not has_table(folder / "train.tsv")
    suffix = ".txt" if is_ofa else ".tsv"
    stems = "train", "valid" if has_table(folder / f"valid{suffix}") else "dev", "test"
    triples = {
        split: _fields(path, None if is_ofa and not _has_tabs(path) else "\t", 3)
        for split, stem in zip(SPLITS, stems, strict=True)
        if has_table(path := folder / f"{stem}{suffix}") or split == "train"
    }
    path = folder / "entity2wikidata.json"
    if path.exists() and not has_table(folder / "entity2text.txt"):
        return _knowledge_graph(folder, triples, _wikidata(path), path.name)
    texts = _by_id(folder / "entity2text.txt", "\t")
    return _knowledge_graph(folder, triples, texts, "entity2text.txt")


def read_path_graph(folder: Path) -> Arrays:
    """Wiki and ConceptNet, as PRODIGY and CSR keep them. ConceptNet's names are its texts."""
    with reading(path := folder / "path_graph.json"):
        triples = json.loads(path.read_bytes())
        if not triples or any(not isinstance(one, list) or len(one) != 3 for one in triples):
            raise InputError("it must be a list of [head, relation, tail]")
    texts = {name: str(name) for head, _, tail in triples for name in (head, tail)}
    notes = ["the graph has every triple of path_graph.json, and their split is drawn"]
    if (scraped := folder / "text_features_web_scraped.pb").exists():
        with reading(scraped):
            found = {name: text for name, text in read_pickle(scraped).items() if text}
        if absent := len(texts.keys() - found):
            notes.append(f"{absent:,} entities are not in {scraped.name}, and keep their names")
        texts = {name: str(found.get(name, name)) for name in texts}
    notes += files_not_read(folder.glob("*_tasks.json"), ())
    arrays = _knowledge_graph(folder, {"train": triples}, texts, path.name)
    return arrays._replace(splits={}, notes=notes)


def _knowledge_graph(
    folder: Path,
    triples: Mapping[str, Sequence[Sequence[str]]],
    texts: Mapping[str, str],
    file_of_texts: str,
) -> Arrays:
    """The graph has the training triples. Entities and relations are numbered as they appear."""
    entities: dict[str, int] = {}
    relations: dict[str, int] = {}

    def number(names: dict[str, int], name: str) -> int:
        return names.setdefault(name, len(names))

    rows = [
        (number(entities, head), number(entities, tail), number(relations, relation))
        for listed in triples.values()
        for head, relation, tail in listed
    ]
    table = np.array(rows, np.int32).reshape(-1, 3)
    owners = np.repeat(list(triples), [len(listed) for listed in triples.values()])
    if absent := [name for name in entities if name not in texts]:
        if len(absent) == len(entities):
            form = "; it needs id, tab, text" * file_of_texts.endswith(".txt")
            raise InputError(f"{file_of_texts} has no entity of the triples{form}")
        message = f"{len(absent):,} entities, such as {absent[0]}, are not in {file_of_texts}"
        warnings.warn(f"{message}, and get an empty text", stacklevel=1)
    training = table[owners == "train"]
    return Arrays(
        folder.resolve().name,
        None,
        training[:, 0],
        training[:, 1],
        table[:, 2],
        {split: owners == split for split in triples},
        texts=[texts.get(name, "") for name in entities],
        ids=list(entities),
        pairs=table[:, :2],
        class_names=list(relations),
    )


def _wikidata(path: Path) -> dict[str, str]:
    """An entity's label, other names and description, joined by ". "."""

    def text(entry: dict[str, Any]) -> str:
        others = ", ".join(entry.get("alternatives") or ())
        return ". ".join(filter(None, [entry["label"], others, entry.get("description")]))

    with reading(path):
        return {name: text(entry) for name, entry in json.loads(path.read_bytes()).items()}


def _has_tabs(path: Path) -> bool:
    return any("\t" in line for line in _lines(path))


def _classes(entries: list[str]) -> np.ndarray:
    """Numbers as they are, or else names. NaN or an empty name for a blank."""
    entries = [entry.strip() for entry in entries]
    try:
        return np.array([np.nan if one in ("", *missing.WORDS) else float(one) for one in entries])
    except ValueError:
        return np.array(entries)


def _lines(path: Path) -> list[str]:
    path = plain_or_gzipped(path)
    opener = gzip.open if path.suffix == ".gz" else open
    with reading(path), opener(path, "rt", encoding="utf-8-sig", newline="\n") as file:
        return [line.rstrip("\r\n") for line in file]


def _fields(path: Path, separator: str | None, count: int) -> list[list[str]]:
    rows = []
    for number, line in enumerate(_lines(path), 1):
        if line.strip():
            rows.append([field.strip() for field in line.strip().split(separator)])
            if len(rows[-1]) != count:
                between = "tabs" if separator else "spaces or tabs"
                with reading(path):
                    raise InputError(f"line {number} is not {count} fields with {between} between")
    return rows


def _by_id(path: Path, separator: str | None) -> dict[str, str]:
    """What follows the id on each line."""
    found: dict[str, str] = {}
    for number, line in enumerate(_lines(path), 1):
        if line.strip():
            name, text = (field.strip() for field in [*line.split(separator, 1), ""][:2])
            if found.setdefault(name, text) != text:
                with reading(path):
                    raise InputError(f"line {number} gives the id {name} a second, different entry")
    return found
