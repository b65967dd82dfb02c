"""The ResNets of He et al., and the wide ones of Zagoruyko and Komodakis."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jgraph.errors import InputError
from jgraph.images.convolution import Convolution, ImageNorm, Pixels
from jgraph.layers.stacked import Stacked

CifarFamily = Literal["resnet", "wideresnet"]
ImageNetFamily = Literal["resnet18", "resnet50", "wideresnet50-2"]
Family = Literal[CifarFamily, ImageNetFamily]
_WIDE_STEM = 16


class Design(NamedTuple):
    path: tuple[tuple[int, int], ...]
    """For each convolution of a block: its size, and its width as a multiple of the stage's."""
    blocks: tuple[int, ...] = ()
    """In each stage of an ImageNet network. Those of a CIFAR network follow from its depth."""


_BASIC, _BOTTLENECK = ((3, 1), (3, 1)), ((1, 1), (3, 1), (1, 4))
_DESIGNS: dict[Family, Design] = {
    "resnet": Design(_BOTTLENECK),
    "wideresnet": Design(_BASIC),
    "resnet18": Design(_BASIC, (2, 2, 2, 2)),
    "resnet50": Design(_BOTTLENECK, (3, 4, 6, 3)),
    "wideresnet50-2": Design(((1, 2), (3, 2), (1, 4)), (3, 4, 6, 3)),
}


def member_width(family: Family, width: int, members: int) -> int:
    """The first stage's, at which so many networks have about the parameters of one of `width`."""
    if family != "wideresnet":
        return math.ceil(width / members**0.5)
    if width % _WIDE_STEM:
        raise InputError(f"a wideresnet's width must be a multiple of {_WIDE_STEM}, not {width}")
    return _WIDE_STEM * math.floor(max(width / _WIDE_STEM / members**0.5 + 0.4, 1))


class Block(nnx.Module):
    """The first 3 × 3 convolution has the stride. A CIFAR network's shortcut averages instead."""

    def __init__(
        self,
        design: Design,
        in_width: int,
        width: int,
        stride: int,
        make: Callable[..., Convolution],
    ) -> None:
        strided = [size for size, _ in design.path].index(3)
        path, channels = [], in_width
        for place, (size, factor) in enumerate(design.path):
            path.append(make((channels, width * factor), size, stride if place == strided else 1))
            channels = width * factor
        path[-1].norm.scale[...] = jnp.zeros(channels, jnp.float32)  # type: ignore[index]
        self.path, self.out_width = nnx.List(path), channels
        self.averages = stride == 2 and not design.blocks
        keeps_shape = stride == 1 and in_width == channels
        self.shortcut = (
            None if keeps_shape else make((in_width, channels), 1, 1 if self.averages else stride)
        )

    def __call__(self, x: Pixels, mask: Bool[Array, "images"]) -> Pixels:
        h = x
        for convolution in self.path:
            h = convolution(h, mask, relu=convolution is not self.path[-1])
        if self.averages:
            x = sum(x[:, down::2, right::2] for down in (0, 1) for right in (0, 1)) / jnp.array(
                4, x.dtype
            )
        return jax.nn.relu(h + (x if self.shortcut is None else self.shortcut(x, mask)))


class Stage(nnx.Module):
    def __init__(self, first: Block, others: list[Block]) -> None:
        self.first, self.others = first, Stacked(others) if others else None

    def __call__(self, x: Pixels, mask: Bool[Array, "images"]) -> Pixels:
        x = self.first(x, mask)
        return x if self.others is None else self.others.in_turn(lambda one, x: one(x, mask), x)


class PoolingStem(Convolution):
    def __call__(self, x: Pixels, mask: Bool[Array, "images"], relu: bool = False) -> Pixels:
        return nnx.max_pool(super().__call__(x, mask, relu), (3, 3), (2, 2), ((1, 1), (1, 1)))


class ResNet(nnx.Module):
    """A stem, stages of widths `width` × 1, 2, 4 and so on, a mean over pixels, and a dense head.

    A CIFAR network has a 3 × 3 stem and three stages, which share its `depth`. An ImageNet network
    is torchvision's, with a stem that quarters the image's side, and four stages.
    """

    def __init__(
        self,
        family: Family,
        depth: int | None,
        width: int,
        classes: int,
        *,
        norm: ImageNorm = "batch",
        dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        design, make = _DESIGNS[family], partial(Convolution, dtype=dtype, rngs=rngs, norm=norm)
        counts = design.blocks or _blocks_of(family, depth or 0)
        channels = _WIDE_STEM if family == "wideresnet" else width
        self.stem = (
            PoolingStem((3, channels), 7, 2, dtype, rngs, norm)
            if design.blocks
            else make((3, channels), 3, 1)
        )
        self.stages: nnx.List[Stage] = nnx.List()
        for stage, blocks in enumerate(counts):
            first = Block(design, channels, width * 2**stage, 2 if stage else 1, make)
            channels = first.out_width
            others = [Block(design, channels, width * 2**stage, 1, make) for _ in range(blocks - 1)]
            self.stages.append(Stage(first, others))
        start = nnx.initializers.normal(0.001)
        self.head = nnx.Linear(channels, classes, kernel_init=start, dtype=dtype, rngs=rngs)

    def __call__(self, x: Pixels, mask: Bool[Array, "images"]) -> Float[Array, "images classes"]:
        x = self.stem(x, mask, relu=True)
        for stage in self.stages:
            x = stage(x, mask)
        return self.head(x.mean((1, 2), jnp.float32))


def _blocks_of(family: Family, depth: int) -> Sequence[int]:
    each, rest = (9, 2) if family == "resnet" else (6, 4)
    blocks, left = divmod(depth - rest, each)
    if left or blocks < 1:
        raise InputError(f"a {family} has {each}n + {rest} layers for some n ≥ 1, not {depth}")
    return [blocks] * 3
