import os
import pickle

import numpy as np
import pytest

import jgraph
from jgraph.data.io.sources import read_source
from jgraph.data.io.tabular.options import TableOptions
from tests.support import save_cifar


def load(path):
    return read_source(path, TableOptions())


@pytest.mark.parametrize("classes", [10, 100])
def test_both_published_versions_give_the_same_images(tmp_path, classes):
    pixels, labels = save_cifar(tmp_path / "binary", classes)
    (tmp_path / "python").mkdir()
    for path in (tmp_path / "binary").iterdir():
        records = np.fromfile(path, np.uint8).reshape(-1, 3073 + (classes == 100))
        key = "labels" if classes == 10 else "fine_labels"
        stored = {"data": records[:, -3072:], key: records[:, -3073].tolist()}
        (tmp_path / "python" / path.stem).write_bytes(pickle.dumps(stored, 4))
    (tmp_path / "python" / "meta").write_bytes(pickle.dumps({"fine_label_names": ["x"] * 100}))
    for images in load(tmp_path / "binary"), load(tmp_path / "python"):
        assert np.array_equal(images.pixels, pixels) and np.array_equal(images.labels, labels)
        assert images.classes == classes and np.all(sum(images.splits.values()) == 1)


def test_the_real_subset(real_data):
    images = load(real_data / "cifar10")
    assert repr(images) == "cifar10: 3,000 images, 10 classes, split 2,250/250/500"
    assert images.class_names[0] == "airplane"
    trained = images.pixels[images.splits["train"]] / 255
    np.testing.assert_allclose(
        images.moments(), [trained.mean((0, 1, 2)), trained.std((0, 1, 2))], 1e-5
    )


def test_wrong_files_are_named(tmp_path):
    save_cifar(tmp_path)
    with pytest.raises(jgraph.InputError, match="only python -m jgraph federated"):
        jgraph.load(tmp_path)
    os.truncate(tmp_path / "data_batch_3.bin", 5000)
    with pytest.raises(jgraph.InputError, match=r"data_batch_3\.bin.*truncated"):
        load(tmp_path)
