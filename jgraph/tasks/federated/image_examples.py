"""Federated clients that hold images."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, PRNGKeyArray, PyTree

from jgraph.data.images import Images
from jgraph.errors import InputError
from jgraph.images import policies
from jgraph.images.resnet import ResNet, member_width
from jgraph.images.views import Views
from jgraph.images.weights import IMAGENET_MOMENTS, assign_weights, read_weights
from jgraph.tasks.federated.config import Config, image_side
from jgraph.tasks.federated.examples import ClientBatch, Examples


class ImageExamples(Examples):
    """Pixels that are not in memory at the crop's size come from the host, a batch at a time.

    A run that `is_resumed` has its variables in a checkpoint, and reads no starting weights.
    """

    def __init__(self, images: Images, config: Config, is_resumed: bool = False) -> None:
        self.dataset, self.config, self._side = images, config, image_side(config)
        self.federation = self._by_sample()
        self._weights: Mapping[str, np.ndarray] | None = None
        if config.weights is not None and not is_resumed:
            self._weights = read_weights(config.weights)
        own = images.moments(self._side)  # This also finds broken files.
        self.moments = own if config.weights is None else IMAGENET_MOMENTS
        self.arrays = jax.device_put((images.in_memory(self._side), images.labels))
        self._failure: InputError | None = None
        policy = {"auto": policies.auto_augment(), "rand": policies.rand_augment(config.magnitude)}
        self._views = Views(
            crop=config.crop,
            flip=config.flip,
            policy=policy.get(config.augment),
            moments=self.moments,
            erase_chance=config.erase_p,
            erase_areas=(0.0625, 0.1) if images.classes == 100 else (0.125, 0.2),
            cutout=config.cutout,
        )

    def make_member(self, rngs: nnx.Rngs) -> ResNet:
        config, member = self.config, image_member(self.config, self.dataset.classes, rngs)
        if self._weights is None:
            return member
        try:
            assign_weights(member, self._weights)
        except InputError as error:
            message = f"--weights {config.weights} do not fit --model {config.model}: {error}"
            if config.split_factor > 1:
                hidden = math.floor(64 * config.split_factor**0.5)
                message += f". Members have the published width with --hidden {hidden}"
            raise InputError(message) from error
        return member

    def take(self, arrays: PyTree, rows: Array, mask: Array, training: bool) -> ClientBatch:
        pixels, labels = arrays
        if pixels is not None:
            return ClientBatch(pixels[rows], labels[rows], mask)
        shape = jax.ShapeDtypeStruct((len(rows), self._side, self._side, 3), np.uint8)
        decoded = jax.pure_callback(self._decoded, shape, rows, vmap_method="expand_dims")
        return ClientBatch(decoded, labels[rows], mask)

    def check_taken(self) -> None:
        if self._failure is not None:
            raise self._failure

    def view(self, inputs: Array, key: PRNGKeyArray | None) -> Array:
        return self._views(inputs, key)

    def call(self, member: Any, view: Array, mask: Array) -> Array:
        return member(view, mask)

    def _decoded(self, rows: Array) -> np.ndarray:
        shape = *rows.shape, self._side, self._side, 3
        distinct, places = np.unique(np.asarray(rows).ravel(), return_inverse=True)
        try:
            return self.dataset.squares(distinct, self._side)[places].reshape(shape)
        except InputError as error:  # If this device stopped, the others would wait for it.
            self._failure = error
            return np.zeros(shape, np.uint8)


def image_member(config: Any, classes: int, rngs: nnx.Rngs) -> ResNet:
    width = member_width(config.model, config.hidden, config.split_factor)
    norm: Any = "group" if config.norm == "group" else "batch"
    return ResNet(
        config.model, config.layers, width, classes, norm=norm, dtype=config.dtype, rngs=rngs
    )
