"""The logits of published weights in our ResNets, beside timm's. This needs `pip install timm`."""

import jax.numpy as jnp
import numpy as np
import timm
import torch
import tyro
from flax import nnx

from jgraph.data.images import Images
from jgraph.images.resnet import ImageNetFamily, ResNet
from jgraph.images.weights import IMAGENET_MOMENTS, assign_weights, read_weights
from jgraph.tasks import federated


def main(
    data: str,
    model: ImageNetFamily = "resnet18",
    weights: str = "timm/resnet18.a1_in1k",
    sides: tuple[int, ...] = (224, 64),
    images: int = 8,
) -> None:
    """Print the largest difference between the two networks' logits, in float32.

    Args:
        data: CIFAR or image files.
        model: our name for the network.
        weights: its name on the hub.
        sides: the sizes that the images are given.
        images: how many of the first are compared.
    """
    source = federated.load(federated.Config(data=data))
    assert isinstance(source, Images)
    theirs = timm.create_model(f"hf-hub:{weights}", pretrained=True).eval()
    ours = ResNet(model, None, 64, theirs.num_classes, rngs=nnx.Rngs(0))
    assign_weights(ours, read_weights(weights))
    ours.eval()
    mean, deviation = IMAGENET_MOMENTS
    for side in sides:
        x = (source.squares(np.arange(images), side) / np.float32(255) - mean) / deviation
        with torch.no_grad():
            expected = theirs(torch.from_numpy(x).permute(0, 3, 1, 2)).numpy()
        found = nnx.jit(ResNet.__call__)(ours, x, jnp.ones(images, bool))
        difference, largest = np.abs(found - expected).max(), np.abs(expected).max()
        print(f"{side} pixels: logits of up to {largest:.1f} differ by at most {difference:.1e}")


if __name__ == "__main__":
    tyro.cli(main)
