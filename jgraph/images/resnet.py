"""The CIFAR ResNet of He et al., and the wide one of Zagoruyko and Komodakis."""

import math
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jgraph.errors import InputError
from jgraph.images.convolution import Convolution, Pixels
from jgraph.layers.stacked import Stacked

Family = Literal["resnet", "wideresnet"]
_WIDE_STEM, _EXPANSION = 16, 4


def member_width(family: Family, width: int, members: int) -> int:
    """The first stage's, at which so many networks have about the parameters of one of `width`."""
    if family == "resnet":
        return math.ceil(width / members**0.5)
    if width % _WIDE_STEM:
        raise InputError(f"a wideresnet's width must be a multiple of {_WIDE_STEM}, not {width}")
    return _WIDE_STEM * math.floor(max(width / _WIDE_STEM / members**0.5 + 0.4, 1))


class Block(nnx.Module):
    def __init__(
        self,
        family: Family,
        in_width: int,
        width: int,
        stride: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        make = partial(Convolution, dtype=dtype, rngs=rngs)
        self.out_width = width * _EXPANSION if family == "resnet" else width
        if family == "resnet":
            path = [make((in_width, width), 1, 1), make((width, width), 3, stride)]
            path.append(make((width, self.out_width), 1, 1))
        else:
            path = [make((in_width, width), 3, stride), make((width, width), 3, 1)]
        path[-1].norm.scale[...] = jnp.zeros(self.out_width, jnp.float32)
        self.path, self.stride = nnx.List(path), stride
        keeps_shape = stride == 1 and in_width == self.out_width
        self.shortcut = None if keeps_shape else make((in_width, self.out_width), 1, 1)

    def __call__(self, x: Pixels, mask: Bool[Array, "images"]) -> Pixels:
        h = x
        for convolution in self.path:
            h = convolution(h, mask, relu=convolution is not self.path[-1])
        if self.stride == 2:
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


class ResNet(nnx.Module):
    """A stem, three stages of widths `width` × 1, 2 and 4, a mean over pixels, and a dense head."""

    def __init__(
        self,
        family: Family,
        depth: int,
        width: int,
        classes: int,
        *,
        dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        each, rest = (9, 2) if family == "resnet" else (6, 4)
        blocks, left = divmod(depth - rest, each)
        if left or blocks < 1:
            raise InputError(f"a {family} has {each}n + {rest} layers for some n ≥ 1, not {depth}")
        channels = width if family == "resnet" else _WIDE_STEM
        self.stem = Convolution((3, channels), 3, 1, dtype, rngs)
        self.stages: nnx.List[Stage] = nnx.List()
        for factor, stride in (1, 1), (2, 2), (4, 2):
            first = Block(family, channels, width * factor, stride, dtype, rngs)
            channels = first.out_width
            sizes = channels, width * factor, 1
            others = [Block(family, *sizes, dtype, rngs) for _ in range(blocks - 1)]
            self.stages.append(Stage(first, others))
        start = nnx.initializers.normal(0.001)
        self.head = nnx.Linear(channels, classes, kernel_init=start, dtype=dtype, rngs=rngs)

    def __call__(self, x: Pixels, mask: Bool[Array, "images"]) -> Float[Array, "images classes"]:
        x = self.stem(x, mask, relu=True)
        for stage in self.stages:
            x = stage(x, mask)
        return self.head(x.mean((1, 2), jnp.float32))
