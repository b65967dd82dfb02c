"""A sentence encoder from a folder or the Hugging Face hub: its tokeniser, network and pooling."""

import hashlib
import importlib
import json
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jgraph.data.checks import reading
from jgraph.errors import InputError
from jgraph.text import bert

E5 = "intfloat/e5-small-v2"
ALIASES = {"e5": E5, "ofa": "sentence-transformers/multi-qa-distilbert-cos-v1"}
_MOST_TOKENS = 512


class SentenceEncoder:
    """BERT models with safetensors run in JAX, and others in ONNX Runtime."""

    def __init__(self, name: str) -> None:
        self.name = ALIASES.get(name, name)
        self._config = self._json("config.json", {})
        self._weights = self._file("model.safetensors") if bert.is_bert(self._config) else None
        self._weights = self._weights or self._file("onnx/model.onnx") or self._file("model.onnx")
        words = self._file("tokenizer.json")
        if words is None or self._weights is None:
            raise InputError(
                f"the text encoder {self.name} needs tokenizer.json, and either onnx/model.onnx or "
                "a BERT model's config.json and model.safetensors"
            )
        pooling = self._json("1_Pooling/config.json", {"pooling_mode_mean_tokens": True})
        modes = [key for key, on in pooling.items() if key.startswith("pooling_mode_") and on]
        steps = {step["type"].rpartition(".")[2] for step in self._json("modules.json", [])}
        others = steps - {"Transformer", "Pooling", "Normalize"}
        if others or modes not in (["pooling_mode_mean_tokens"], ["pooling_mode_cls_token"]):
            raise InputError(
                f"the text encoder {self.name} has {', '.join(others or modes)}; only the mean of "
                "the tokens or the first token is supported"
            )
        self._takes_mean = modes == ["pooling_mode_mean_tokens"]
        self._normalises = "Normalize" in steps and self.name != E5  # As GraphAlign runs it.
        limits = self._json("sentence_bert_config.json", {}).get("max_seq_length") or _MOST_TOKENS
        self.longest = min(limits, self._config.get("max_position_embeddings", limits))
        with reading(words):
            self._tokeniser = _extra("tokenizers").Tokenizer.from_file(str(words))
        self._tokeniser.no_padding()
        self._tokeniser.enable_truncation(self.longest)
        digest = hashlib.sha256(f"{self._takes_mean} {self._normalises} {self.longest}".encode())
        for path in words, self._weights:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        self.digest = digest.hexdigest()

    def tokens(self, texts: list[str]) -> list[list[int]]:
        valid = [text.encode(errors="replace").decode() for text in texts]
        return [encoding.ids for encoding in self._tokeniser.encode_batch(valid)]

    def __call__(self, ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        states = np.asarray(self._network(ids, mask))
        counted = mask if self._takes_mean else mask & (np.arange(mask.shape[1]) == 0)
        vectors = np.sum(states, 1, where=counted[..., None]) / counted.sum(1, keepdims=True).clip(
            1
        )
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        return vectors / lengths if self._normalises else vectors

    @cached_property
    def _network(self) -> Callable[..., Any]:
        path = self._weights
        assert path is not None
        runtime = _extra("onnxruntime" if path.suffix == ".onnx" else "safetensors.numpy")
        with reading(path):
            if path.suffix != ".onnx":
                return bert.build(self._config, runtime.load_file(path))
            session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])

        def run(ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
            known = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
            inputs = {one.name: known[one.name].astype(np.int64) for one in session.get_inputs()}
            return session.run(None, inputs)[0]

        return run

    def _json(self, name: str, default: Any) -> Any:
        if (path := self._file(name)) is None:
            return default
        with reading(path):
            return json.loads(path.read_bytes())

    def _file(self, name: str) -> Path | None:
        if os.path.isdir(folder := Path(os.path.expanduser(self.name))):
            return folder / name if (folder / name).is_file() else None
        hub = _extra("huggingface_hub")
        try:
            return Path(hub.hf_hub_download(self.name, name))
        except Exception as error:  # The hub's client raises its own types and its HTTP library's.
            # Offline, a file that is not in the cache raises a subclass of the same error.
            if isinstance(error, hub.errors.EntryNotFoundError) and name != "config.json":
                return None
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"the text encoder {self.name} is no folder, and the hub did not give it ({cause})"
            ) from error


def _extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"encoding texts needs {module.partition('.')[0]}: in jgraph's source folder, run "
            "pip install '.[text]'"
        ) from error
