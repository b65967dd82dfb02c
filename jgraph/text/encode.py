"""Encoding many texts, each only once."""

import contextlib
import hashlib
import sqlite3
from collections.abc import Iterator, Sequence

import numpy as np

from jgraph.data.collate import in_batches
from jgraph.data.io.cache import cache_folder
from jgraph.errors import InputError
from jgraph.progress import progress_bar
from jgraph.text.model import SentenceEncoder
from jgraph.tile import pad_to

_BATCH_TOKENS = 2048
_TEXTS_AT_ONCE = 65_536


def encode(texts: Sequence[str], encoder: str = "e5", *, progress: bool = True) -> np.ndarray:
    """A float16 row for each text. Rows are cached on disk, by the text and the encoder's files.

    Args:
        encoder: `e5`, `ofa`, a name on the Hugging Face hub, or a folder.
        progress: show a bar on standard error.
    """
    if isinstance(texts, str) or not len(texts):
        raise InputError("encode takes a list of at least one text")
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"text {index} is {text!r}, not a string; give a missing one as ''")
    model = SentenceEncoder(encoder)
    keys = {text: hashlib.sha256(text.encode(errors="replace")).digest() for text in texts}
    path = cache_folder("text") / f"{model.digest[:32]}.sqlite"
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=60)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS rows (key BLOB PRIMARY KEY, row BLOB)")

            def stored(text: str) -> bytes:
                found = cache.execute("SELECT row FROM rows WHERE key = ?", [keys[text]]).fetchone()
                return found[0] if found else b""

            new = [text for text in keys if not stored(text)]
            with progress_bar("encoding texts", len(new), progress and bool(new)) as bar:
                for done, rows in _encoded(model, new):
                    pairs = zip((keys[text] for text in done), map(bytes, rows), strict=True)
                    with cache:
                        cache.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?)", pairs)
                    bar.update(len(done))
            joined = bytearray().join(map(stored, texts))
    except sqlite3.Error as error:
        raise InputError(f"the cache {path} cannot be used ({error}); it may be deleted") from error
    return np.frombuffer(joined, np.float16).reshape(len(texts), -1)


def _encoded(model: SentenceEncoder, texts: list[str]) -> Iterator[tuple[list[str], np.ndarray]]:
    """Texts of about one length at a time, padded to a few shapes, since each is compiled."""
    lengths = np.unique(np.minimum(np.ceil(8 * 1.3 ** np.arange(32)).astype(int), model.longest))
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        tokens = model.tokens(some := texts[start : start + _TEXTS_AT_ONCE])
        padded = lengths[np.searchsorted(lengths, [len(one) for one in tokens])]
        for length in np.unique(padded):
            members = np.flatnonzero(padded == length)
            size = min(max(_BATCH_TOKENS // length, 1), len(members))
            for batch in in_batches(members, size):
                rows = [pad_to(np.array(tokens[index], np.int32), length, -1) for index in batch]
                ids = pad_to(np.stack(rows), size, -1)
                vectors = model(ids.clip(0), ids >= 0)[: len(batch)]
                yield [some[index] for index in batch], vectors.astype(np.float16)
