"""ResNets as torchvision names their weights, and their logits in NumPy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

BLOCKS = {"resnet18": (2, 2, 2, 2), "wideresnet50-2": (3, 4, 6, 3)}


def random_weights(family, width, classes, norm="batch"):
    rng, weights = np.random.default_rng(0), {}

    def add(convolution, after, inputs, outputs, size):
        shape = outputs, inputs, size, size
        weights[f"{convolution}.weight"] = rng.normal(0, inputs**-0.5 / size, shape)
        for name in ["weight", "bias"] + ["running_mean", "running_var"] * (norm == "batch"):
            centre = name in ("weight", "running_var")
            weights[f"{after}.{name}"] = centre + rng.uniform(-0.3, 0.3, outputs)
        return outputs

    channels = add("conv1", "bn1", 3, width, 7)
    for stage, count in enumerate(BLOCKS[family]):
        for at in (f"layer{stage + 1}.{block}" for block in range(count)):
            inputs, own = channels, width << stage
            wide = [(2 * own, 1), (2 * own, 3), (4 * own, 1)]
            for i, sizes in enumerate([(own, 3)] * 2 if family == "resnet18" else wide, 1):
                channels = add(f"{at}.conv{i}", f"{at}.bn{i}", channels, *sizes)
            if inputs != channels:
                add(f"{at}.downsample.0", f"{at}.downsample.1", inputs, channels, 1)
    weights["fc.weight"] = rng.normal(0, channels**-0.5, (classes, channels))
    weights["fc.bias"] = rng.normal(size=classes)
    return {name: array.astype(np.float32) for name, array in weights.items()}


def logits(family, weights, x):
    def windows(x, size, stride):
        padded = np.pad(x, [(0, 0), *[(size // 2,) * 2] * 2, (0, 0)])
        return sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]

    def layer(x, convolution, norm, stride=1):
        kernel = weights[f"{convolution}.weight"]
        x = np.einsum("nhwcij,ocij->nhwo", windows(x, kernel.shape[2], stride), kernel)
        if f"{norm}.running_mean" in weights:
            x = (x - weights[f"{norm}.running_mean"]) / np.sqrt(
                weights[f"{norm}.running_var"] + 1e-5
            )
        else:
            groups = x.reshape(*x.shape[:3], min(32, x.shape[3] // 2), -1)
            centred = groups - groups.mean((1, 2, 4), keepdims=True)
            x = (centred / np.sqrt(groups.var((1, 2, 4), keepdims=True) + 1e-5)).reshape(x.shape)
        return x * weights[f"{norm}.weight"] + weights[f"{norm}.bias"]

    x = windows(layer(x.astype(float), "conv1", "bn1", 2).clip(0), 3, 2).max((4, 5))
    for stage, count in enumerate(BLOCKS[family]):
        for block in range(count):
            at, stride, h = f"layer{stage + 1}.{block}", 2 if stage and not block else 1, x
            strides = [stride, 1] if family == "resnet18" else [1, stride, 1]
            for i, own in enumerate(strides, 1):
                h = layer(h.clip(0) if i > 1 else h, f"{at}.conv{i}", f"{at}.bn{i}", own)
            if f"{at}.downsample.0.weight" in weights:
                x = layer(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)
            x = (x + h).clip(0)
    return x.mean((1, 2)) @ weights["fc.weight"].T + weights["fc.bias"]
