"""Image files, which Pillow decodes whenever their pixels are needed."""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from jgraph.data.checks import reading
from jgraph.errors import FileError, InputError

SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif"),
    *(".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm"),
)
_FORMATS = "JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM"
_AT_ONCE, _MOST_NAMED = 256, 20


@dataclass(frozen=True, eq=False)
class ImageFiles:
    folder: Path
    names: Sequence[str]
    """Their paths from `folder`."""
    archive: tuple[Path, ExitStack] | None = None
    """If `folder` is temporary: the archive that it stands for, and what keeps it in being."""

    def __len__(self) -> int:
        return len(self.names)

    def decoded(self, rows: np.ndarray, side: int) -> Iterator[np.ndarray]:
        """Each as a `square`. Broken ones are blank, and an error names them after the last."""
        broken: dict[int, FileError] = {}

        def one(row: int) -> np.ndarray:
            try:
                with reading(self._shown(row)):
                    return square(_as_rgb(self.folder / self.names[row], side), side)
            except FileError as error:
                broken[row] = error
                return np.zeros((side, side, 3), np.uint8)

        with ThreadPoolExecutor() as pool:
            for start in range(0, len(rows), _AT_ONCE):
                yield from pool.map(one, rows[start : start + _AT_ONCE])
        if broken:
            first, *others = sorted(broken)
            named = ", ".join(self.names[row] for row in others[:_MOST_NAMED])
            more = f". {len(others):,} more cannot be read, among them {named}"
            raise FileError(f"{broken[first]}{more if others else ''}")

    @cached_property
    def digest(self) -> bytes:
        """Of what they hold, so that the folder may move."""
        return b"".join(map(self._digest_of, range(len(self))))

    def _digest_of(self, row: int) -> bytes:
        with reading(self._shown(row)), (self.folder / self.names[row]).open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    def _shown(self, row: int) -> Path:
        return (self.folder if self.archive is None else self.archive[0]) / self.names[row]


def square(image: Image.Image | np.ndarray, side: int) -> np.ndarray:
    """The largest square around its centre, resized to uint8 [side, side, 3]."""
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    return np.asarray(ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC))


def _as_rgb(path: Path, side: int) -> Image.Image:
    """As a viewer shows it: upright, and on white."""
    with Image.open(path, formats=_FORMATS) as stored:
        stored.draft(None, (2 * side, 2 * side))  # A large JPEG need not be decoded in full.
        image = ImageOps.exif_transpose(stored)
    if image.mode[0] in "IF":  # Pillow's own conversion would clip these at 255.
        values, white = np.asarray(image), 1 if image.mode == "F" else 2**16 - 1
        if not 0 <= values.min() <= values.max() <= white:
            raise InputError(
                f"its values run from {values.min():g} to {values.max():g}, not within 0 to {white}"
            )
        image = Image.fromarray(np.round(values * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
