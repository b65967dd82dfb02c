import json

import jax
import numpy as np
import pytest
from PIL import Image

import jgraph
from jgraph.__main__ import main
from jgraph.tasks import federated
from tests.images.support import random_weights
from tests.support import assert_close, save_cifar


def save_as_files(folder, pixels, labels):
    for row, (image, label) in enumerate(zip(pixels, labels, strict=True)):
        (folder / "rgb"[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / "rgb"[label] / f"{row:03}.png")
    return folder


def test_a_folder_is_trained_on_from_weights_and_then_needs_them_no_more(tmp_path, capsys):
    safetensors = pytest.importorskip("safetensors.numpy")
    safetensors.save_file(random_weights("resnet18", 4, 7), weights := tmp_path / "w.safetensors")
    data, out = save_as_files(tmp_path / "set", *save_cifar(tmp_path / "cifar")), tmp_path / "run"
    flags = f"federated --data {data} --out {out} --weights {weights} --crop-size 16 --clients 2"
    flags += " --batch-size 12 --local-steps 20 --rounds 5 --optimizer adam --lr 0.02 --devices 2"
    flags += " --augment none --mixup 0 --erase-p 0 --no-flip"
    assert main([*flags.split(), "--hidden", "5"]) == 2
    assert "do not fit --model resnet18" in capsys.readouterr().err and not out.exists()
    assert main([*flags.split(), "--hidden", "4"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["test_score"] > 0.9

    weights.unlink()
    assert main([*flags.split(), "--hidden", "4"]) == 0
    capsys.readouterr()
    assert main(["evaluate", "--run", str(out), "--data", str(data)]) == 0
    assert json.loads(capsys.readouterr().out)["graphs"]["set"]["val_score"] == result["val_score"]
    table = jgraph.predict(out, data / "g", devices=2)
    assert table.id[0] == "001.png" and len(table) == 40 and (table.prediction == "g").mean() > 0.9


def test_files_give_the_batches_of_the_same_pixels_in_memory(tmp_path):
    pixels, labels = save_cifar(tmp_path / "cifar")
    data = save_as_files(tmp_path / "set", pixels, labels)
    config = federated.Config(data=data, model="resnet", clients=2, batch_size=4, devices=1)
    examples, rows = federated.deal(federated.load(config), config), np.int32([[5, 5], [119, 40]])
    take = jax.jit(jax.vmap(lambda own: examples.take(examples.arrays, own, own >= 0, True).inputs))
    in_order = pixels[np.argsort(-labels, kind="stable")]
    assert examples.arrays[0] is None and np.array_equal(take(rows), in_order[rows])
    trained = in_order[examples.dataset.splits["train"]] / 255
    assert_close(examples.moments, (trained.mean((0, 1, 2)), trained.std((0, 1, 2))))

    examples.check_taken()
    (data / "r" / "117.png").write_text("damaged during the run")
    take(rows).block_until_ready()
    with pytest.raises(jgraph.InputError, match=r"117\.png cannot be read"):
        examples.check_taken()
