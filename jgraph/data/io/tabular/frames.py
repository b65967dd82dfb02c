"""pandas frames in place of the files of tables."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jgraph.data.io.tabular.options import ROLES
from jgraph.errors import InputError


def is_frame(value: object) -> bool:
    return hasattr(value, "to_parquet")  # Importing jgraph stays quick without pandas.


@contextlib.contextmanager
def frames_as_files(options: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The options, in which each frame is a Parquet file for as long as the context lasts."""
    frames = {role: options[role] for role in ROLES if is_frame(options.get(role))}
    if not frames:
        yield dict(options)
        return
    with tempfile.TemporaryDirectory() as folder:
        paths = {role: Path(folder) / f"{role}.parquet" for role in frames}
        for role, frame in frames.items():
            try:
                frame.to_parquet(paths[role])
            except (TypeError, ValueError, NotImplementedError) as error:
                raise InputError(f"the frame `{role}` cannot be read as a table: {error}") from None
        try:
            yield {**options, **paths}
        except InputError as error:
            error.args = (str(error).replace(f"{folder}/", ""),)
            raise
