"""Where downloads and costly results are kept between runs."""

import os
from pathlib import Path

from jgraph.errors import InputError


def cache_folder(name: str) -> Path:
    """A folder under $JGRAPH_CACHE, or else under the user's cache folder."""
    import pooch

    folder = Path(os.environ.get("JGRAPH_CACHE") or pooch.os_cache("jgraph")).expanduser() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {error.strerror}. Set JGRAPH_CACHE to another folder"
        ) from error
    return folder
