"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009), in their binary and their Python versions."""

from pathlib import Path

import numpy as np

from jgraph.data.checks import reading
from jgraph.data.dataset import SPLITS
from jgraph.data.images import Images
from jgraph.data.io.pickles import read_pickle
from jgraph.data.transforms import stratified_split
from jgraph.errors import InputError

MARKERS = "data_batch_[1-5]*", "test_batch*", "train.bin", "test.bin", "meta"
_SIDE = 32
_PIXELS = 3 * _SIDE**2


def read(folder: Path) -> Images:
    """A seeded tenth of each class's training images is held out for validation."""
    is_ten = any(folder.glob("*_batch*"))
    classes, suffix = 10 if is_ten else 100, ".bin" * any(folder.glob("*.bin"))
    names = [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"] if is_ten else SPLITS[::2]
    parts = [_batch(folder / f"{name}{suffix}", classes) for name in names]
    rows, labels = (np.concatenate(each) for each in zip(*parts, strict=True))
    is_test = np.arange(len(labels)) >= len(labels) - len(parts[-1][1])
    splits = stratified_split(np.where(is_test, -1, labels), (0.9, 0.1, 0), seed=0)
    pixels = np.ascontiguousarray(rows.reshape(-1, 3, _SIDE, _SIDE).transpose(0, 2, 3, 1))
    splits |= {"test": is_test}
    return Images(f"cifar{classes}", pixels, labels, splits, classes, _names(folder, classes))


def _batch(path: Path, classes: int) -> tuple[np.ndarray, np.ndarray]:
    with reading(path):
        if path.suffix == ".bin":
            record = _PIXELS + (1 if classes == 10 else 2)  # CIFAR-100's coarse label comes first.
            raw = np.fromfile(path, np.uint8)
            if not len(raw) or len(raw) % record:
                raise InputError(
                    f"its {len(raw):,} bytes are no whole number of {record:,}-byte records; "
                    "is it truncated?"
                )
            rows, labels = (
                raw.reshape(-1, record)[:, -_PIXELS:],
                raw[record - _PIXELS - 1 :: record],
            )
        else:
            stored = read_pickle(path)
            labels = np.array(stored["labels" if classes == 10 else "fine_labels"])
            rows = stored["data"].reshape(len(labels), _PIXELS).astype(np.uint8, casting="no")
        if len(wrong := labels[(labels < 0) | (labels >= classes)]):
            raise InputError(f"it has the label {wrong[0]}, but there are {classes} classes")
        return rows, labels.astype(np.int32)


def _names(folder: Path, classes: int) -> tuple[str, ...] | None:
    text, pickled, key = {
        10: ("batches.meta.txt", "batches.meta", "label_names"),
        100: ("fine_label_names.txt", "meta", "fine_label_names"),
    }[classes]
    names = []
    if (folder / text).exists():
        names = (folder / text).read_text("utf-8-sig").split()
    elif (folder / pickled).exists():
        names = read_pickle(folder / pickled)[key]
    return tuple(names) if len(names) == classes else None
