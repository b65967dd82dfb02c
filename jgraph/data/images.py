"""A set of images with a class for each."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jgraph.data.dataset import SPLITS
from jgraph.data.image_files import ImageFiles, square


@dataclass(frozen=True, eq=False)
class Images:
    name: str
    pixels: np.ndarray | ImageFiles
    """uint8 [images, side, side, 3], or the files that hold them."""
    labels: np.ndarray
    splits: Mapping[str, np.ndarray]
    classes: int
    class_names: tuple[str, ...] | None = None
    ids: Sequence[str] | None = None
    notes: Sequence[str] = ()
    level = "images"

    def in_memory(self, side: int) -> np.ndarray | None:
        """All the pixels, if they are held at this size."""
        pixels = self.pixels
        return pixels if isinstance(pixels, np.ndarray) and pixels.shape[1] == side else None

    def squares(self, rows: np.ndarray, side: int) -> np.ndarray:
        """uint8 [rows, side, side, 3]."""
        return np.stack(list(self._each(rows, side)))

    def moments(self, side: int = 32) -> tuple[np.ndarray, np.ndarray]:
        """Each channel's mean and deviation over the training images, on a scale of 0 to 1.

        The files of all splits are decoded at this `side`, so a broken one is met before training.
        """
        side = self.pixels.shape[1] if isinstance(self.pixels, np.ndarray) else side
        counts, levels = np.zeros((3, 256), np.int64), np.arange(256) / 255
        images = self._each(np.arange(len(self.labels)), side)
        for image, is_trained in zip(images, self.splits["train"], strict=True):
            if is_trained:
                counts += [np.bincount(one, minlength=256) for one in image.reshape(-1, 3).T]
        shares = counts / counts[0].sum()
        mean = shares @ levels
        deviation = np.sqrt(np.sum(shares * (levels - mean[:, None]) ** 2, 1))
        return mean.astype(np.float32), np.where(deviation > 0, deviation, 1).astype(np.float32)

    def digest(self) -> str:
        pixels = (
            self.pixels.digest if isinstance(self.pixels, ImageFiles) else self.pixels.tobytes()
        )
        others = (array.tobytes() for array in (self.labels, *self.splits.values()))
        return hashlib.sha256(b"".join([pixels, *others])).hexdigest()

    def describe(self) -> str:
        """Its sizes, and then the notes."""
        return "\n  ".join([repr(self), *self.notes])

    def __repr__(self) -> str:
        if not self.classes:
            return f"{self.name}: {len(self.labels):,} images"
        sizes = "/".join(f"{self.splits[name].sum():,}" for name in SPLITS)
        return f"{self.name}: {len(self.labels):,} images, {self.classes} classes, split {sizes}"

    def _each(self, rows: np.ndarray, side: int) -> Iterator[np.ndarray]:
        if isinstance(pixels := self.pixels, ImageFiles):
            return pixels.decoded(rows, side)
        return (
            pixels[row] if pixels.shape[1] == side else square(pixels[row], side) for row in rows
        )
