"""Where downloads and costly results are kept between runs."""

import os
from pathlib import Path

import platformdirs

from jgraph.errors import InputError


def cache_folder(name: str) -> Path:
    """A folder under $JGRAPH_CACHE, or else under the user's cache folder."""
    root = os.environ.get("JGRAPH_CACHE") or platformdirs.user_cache_dir("jgraph")
    folder = Path(root).expanduser() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {error.strerror}. Set JGRAPH_CACHE to another folder"
        ) from error
    return folder
