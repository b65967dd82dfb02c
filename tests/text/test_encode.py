"""These fetch two small models from the Hugging Face hub, and skip without the `text` extra."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from jgraph import InputError
from jgraph.tasks import pretrain
from jgraph.tasks.pretrain.corpus import align, load_corpus, with_text_encoder
from jgraph.text import encode
from jgraph.text.model import E5, SentenceEncoder
from tests.support import save_npz

hub = pytest.importorskip("huggingface_hub")
pytest.importorskip("onnxruntime")

TEXTS = ["Graph neural networks", "", "Zürich is a city in Switzerland. " * 80]
FROM_TRANSFORMERS = [
    [-0.5631, 0.2141, 0.0973, -0.0487],
    [-0.6627, 0.0759, 0.4516, 0.0837],
    [-0.6539, 0.7388, 0.0483, -0.0116],
]
"""The first columns of the mean over 512 tokens at most, from the transformers library."""


def test_e5_equals_the_transformers_library_and_encodes_each_text_once(monkeypatch):
    rows = encode(TEXTS, progress=False)
    assert (rows.shape, rows.dtype) == ((3, 384), np.float16)
    np.testing.assert_allclose(rows[:, :4], FROM_TRANSFORMERS, atol=1e-3)
    monkeypatch.delattr(SentenceEncoder, "__call__")
    assert np.array_equal(encode([TEXTS[2], TEXTS[0], TEXTS[2]]), rows[[2, 0, 2]])


def test_an_onnx_model_in_a_folder_with_its_own_pooling(tmp_path):
    for name in "config.json", "tokenizer.json", "onnx/model.onnx":
        shutil.copy(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", name), tmp_path)
    (tmp_path / "modules.json").write_text(json.dumps([{"type": "models.Normalize"}]))
    rows = encode(["A dog barks.", "The puppy is barking", "Tax law"], str(tmp_path)).astype(float)
    cosines = rows @ rows[0]
    assert cosines[0] == pytest.approx(1, abs=1e-3)
    assert cosines[1] > 0.6 > 0.2 > cosines[2]
    (tmp_path / "modules.json").write_text(json.dumps([{"type": "models.Dense"}]))
    with pytest.raises(InputError, match="has Dense"):
        encode(["text"], str(tmp_path))


def test_texts_become_features_and_a_width_that_differs_is_named(tmp_path):
    texts = np.array([["Graph neural networks", ""], ["", ""], ["Title", "Body"]] * 20)
    written = str(save_npz(tmp_path / "texts.npz", x=None, text=texts))
    config = pretrain.Config(data=written, centre=False)
    with pytest.warns(UserWarning, match="20 texts of texts are empty"):
        (aligned,) = align(config, load_corpus(config), False)
    np.testing.assert_allclose(aligned.features[:2, :4], FROM_TRANSFORMERS[:2], atol=1e-3)
    assert aligned.dataset.texts[2] == "Title. Body"
    both = written, str(save_npz(tmp_path / "numbers.npz"))
    with pytest.raises(InputError, match="texts 384, numbers 6"):
        pretrain.run(pretrain.Config(data=both, out=tmp_path / "run"))
    assert not (tmp_path / "run").exists()


def test_a_missing_extra_and_an_empty_folder_are_named(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"needs tokenizer\.json"):
        encode(["text"], str(tmp_path))
    folder = Path(hub.hf_hub_download(E5, "config.json")).parent
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    for name in "e5", str(folder):
        with pytest.raises(InputError, match=r"needs tokenizers.*\[text\]"):
            encode(["text"], name)


def test_a_run_that_encodes_texts_prefers_them_to_any_features(tmp_path):
    texts = np.array([TEXTS[0], "Title. Body"] * 30)
    only, both = (
        save_npz(tmp_path / "a.npz", x=None, text=texts),
        save_npz(tmp_path / "b.npz", text=texts),
    )
    config, other = pretrain.Config(data=only), pretrain.Config(data=both)
    assert with_text_encoder(other, load_corpus(other)).text_encoder is None
    trained = with_text_encoder(config, load_corpus(config))
    assert align(trained, load_corpus(other), False)[0].features.shape == (60, 384)
