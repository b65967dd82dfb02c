"""Starting weights for an ImageNet ResNet, from safetensors as timm and torchvision name them."""

import importlib
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType

import jax
import numpy as np
from flax import nnx

from jgraph.data.checks import reading
from jgraph.errors import InputError
from jgraph.images.convolution import Convolution
from jgraph.images.resnet import Block, ResNet
from jgraph.layers import BatchNorm

IMAGENET_MOMENTS = (
    np.array([0.485, 0.456, 0.406], np.float32),
    np.array([0.229, 0.224, 0.225], np.float32),
)
"""The channels' means and deviations that such weights expect images to be standardised by."""
_FILE = "model.safetensors"
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
_NO_HUB_NAME = ".safetensors", ".pt", ".pth", ".bin", ".ckpt"


def read_weights(source: str) -> dict[str, np.ndarray]:
    """From a file, a folder with model.safetensors, or such a folder on the Hugging Face hub."""
    path = Path(os.path.expanduser(source))
    if not os.path.exists(path):
        if not _HUB_NAME.fullmatch(source) or source.endswith(_NO_HUB_NAME):
            raise InputError(f"`weights` {source} is no file, no folder and no name on the hub")
        hub = _extra("huggingface_hub")
        try:
            path = Path(hub.hf_hub_download(source, _FILE))
        except Exception as error:  # The hub's client raises its own types and its HTTP library's.
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"`weights` {source} is no file, and the hub did not give its {_FILE} ({cause})"
            ) from error
    path, load = path / _FILE if path.is_dir() else path, _extra("safetensors.numpy").load_file
    with reading(path):
        if path.suffix in _NO_HUB_NAME[1:]:
            raise InputError("pickles are not read. Save it with safetensors.torch.save_file")
        return {name.removeprefix("module."): array for name, array in load(path).items()}


def assign_weights(model: ResNet, weights: Mapping[str, np.ndarray]) -> None:
    """All must fit, except that the head stays as it is unless it has the same classes."""
    left = {name for name in weights if not name.endswith("num_batches_tracked")}

    def assign(variable: nnx.Variable, names: list[str]) -> None:
        """With several `names`, the variable has a row for each."""
        if missing := [name for name in names if name not in weights]:
            raise InputError(f"they lack {missing[0]}")
        arrays = [_in_our_order(weights[name]) for name in names]
        shape = variable.shape[variable.ndim - arrays[0].ndim :]
        for name, array in zip(names, arrays, strict=True):
            if array.shape != shape or array.size * len(names) != variable.size:
                raise InputError(f"their {name} is {list(array.shape)}, and not {list(shape)}")
            if not np.isfinite(array).all():
                raise InputError(f"their {name} is not finite")
        variable.set_value(jax.device_put(np.stack(arrays).reshape(variable.shape)))
        left.difference_update(names)

    for convolution, pairs in _convolutions(model):
        assign(convolution.kernel, [f"{name}.weight" for name, _ in pairs])
        fields = {"scale": "weight", "bias": "bias"}
        if isinstance(convolution.norm, BatchNorm):
            fields |= {"mean": "running_mean", "var": "running_var"}
        for ours, theirs in fields.items():
            assign(getattr(convolution.norm, ours), [f"{name}.{theirs}" for _, name in pairs])
    if np.shape(weights.get("fc.weight", 0))[::-1] == model.head.kernel.shape:
        assert model.head.bias is not None
        assign(model.head.kernel, ["fc.weight"])
        assign(model.head.bias, ["fc.bias"])
    if unused := sorted(name for name in left if not re.match(r"fc\.|.*\.running_", name)):
        raise InputError(f"they have {unused[0]}, which it lacks")
    if any(".running_" in name for name in left):
        message = "the weights were trained with BatchNorm, whose statistics GroupNorm cannot use"
        warnings.warn(message, stacklevel=1)


def _convolutions(model: ResNet) -> Iterator[tuple[Convolution, list[tuple[str, str]]]]:
    """Each with its stored name and its norm's. A stack of blocks has these for every block."""
    yield model.stem, [("conv1", "bn1")]
    for number, stage in enumerate(model.stages, 1):
        yield from _of_block(stage.first, [f"layer{number}.0"])
        if stage.others is not None:
            names = [f"layer{number}.{block + 1}" for block in range(len(stage.others))]
            yield from _of_block(stage.others.rows, names)  # type: ignore[arg-type]


def _of_block(
    block: Block, names: list[str]
) -> Iterator[tuple[Convolution, list[tuple[str, str]]]]:
    for place, convolution in enumerate(block.path, 1):
        yield convolution, [(f"{name}.conv{place}", f"{name}.bn{place}") for name in names]
    if block.shortcut is not None:
        yield block.shortcut, [(f"{name}.downsample.0", f"{name}.downsample.1") for name in names]


def _in_our_order(array: np.ndarray) -> np.ndarray:
    """PyTorch keeps a kernel as [out, in, height, width]."""
    array = array.astype(np.float32)
    return array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T


def _extra(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"`weights` needs {module.partition('.')[0]}: in jgraph's source folder, run "
            "pip install '.[weights]'"
        ) from error
