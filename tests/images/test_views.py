import jax
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from jgraph.images import operations, policies
from jgraph.images.views import Mixup, Views
from tests.support import assert_close

PIXELS = np.random.default_rng(0).integers(20, 200, (64, 32, 32, 3), np.uint8)
MOMENTS = np.float32([0.1, 0.2, 0.3]), np.float32([1, 2, 3])
PLAIN = (PIXELS / 255 - MOMENTS[0]) / MOMENTS[1]
apply = jax.jit(operations.apply)


def moved(*matrix):
    return lambda image: image.transform(image.size, Image.AFFINE, matrix, fillcolor=(128,) * 3)


@pytest.mark.parametrize(
    ("name", "amount", "reference"),
    [
        ("colour", -0.6, lambda image: ImageEnhance.Color(image).enhance(0.4)),
        ("contrast", 0.5, lambda image: ImageEnhance.Contrast(image).enhance(1.5)),
        ("brightness", 0.9, lambda image: ImageEnhance.Brightness(image).enhance(1.9)),
        ("sharpness", 0.9, lambda image: ImageEnhance.Sharpness(image).enhance(1.9)),
        ("autocontrast", 0, ImageOps.autocontrast),
        ("equalise", 0, ImageOps.equalize),
        ("invert", 0, ImageOps.invert),
        ("posterise", 3, lambda image: ImageOps.posterize(image, 3)),
        ("solarise", 100, lambda image: ImageOps.solarize(image, 100)),
        ("lighten", 110, lambda image: image.point(lambda level: level + 110 * (level < 128))),
        ("rotate", 30, lambda image: image.rotate(30, fillcolor=(128,) * 3)),
        ("shear_x", 0.3, moved(1, 0.3, -4.8, 0, 1, 0)),
        ("shear_y", -0.3, moved(1, 0, 0, -0.3, 1, 4.8)),
        ("shift_x", 0.25, moved(1, 0, 8, 0, 1, 0)),
        ("shift_y", -0.45, moved(1, 0, 0, 0, 1, -14)),
    ],
)
def test_operations_are_those_of_pillow(name, amount, reference):
    found = 255 * apply(PIXELS[0] / 255, operations.NAMES.index(name), float(amount))
    error = np.abs(found - np.asarray(reference(Image.fromarray(PIXELS[0]))))
    assert error[1:-1, 1:-1].max() < 2.01


def views(**switches):
    off = {"crop": False, "flip": False, "policy": None, "erase_chance": 0, "cutout": 0}
    made = Views(**off | switches, moments=MOMENTS, erase_areas=(0.125, 0.2))
    assert_close(made(PIXELS), PLAIN)  # Evaluation has no key.
    return np.asarray(jax.jit(made.__call__)(PIXELS, jax.random.key(0)))


def changed(found, plain=PLAIN):
    return np.abs(found - plain).max((1, 2, 3)) > 1e-5


def test_crop_and_flip():
    assert not changed(views()).any()
    flipped = views(flip=True)
    assert np.array_equal(changed(flipped), ~changed(flipped, PLAIN[:, :, ::-1]))
    assert 20 < changed(flipped).sum() < 44
    padded = (np.pad(PIXELS, [(0, 0), (4, 4), (4, 4), (0, 0)]) / 255 - MOMENTS[0]) / MOMENTS[1]
    found = views(crop=True)
    fits = [
        [~changed(found, padded[:, i : i + 32, j : j + 32]) for i in range(9)] for j in range(9)
    ]
    assert np.all(np.sum(fits, (0, 1)) == 1) and np.any(fits, (1, 2)).all()


@pytest.mark.parametrize("policy", [policies.auto_augment(), policies.rand_augment(10)])
def test_policies_change_most_images(policy):
    assert len(policy) in (25, 15**2)
    assert 32 < changed(views(policy=policy)).sum() < 64


def test_squares():
    areas = (views(erase_chance=0.5) == 0).all(3).sum((1, 2))
    assert set(areas) == {0, 12**2, 13**2, 14**2} and 20 < np.count_nonzero(areas) < 44
    areas = (views(cutout=8) == 0).all(3).sum((1, 2))
    assert 16 <= areas.min() < areas.max() == 64


def test_mixup_pairs_only_real_rows():
    mask = np.array([1, 0, 1, 1, 0, 1], bool)
    mix = jax.jit(Mixup.draw, static_argnums=1)(jax.random.key(1), 5.0, mask)
    blends = np.asarray(mix(np.eye(6)))[mask]
    assert_close((blends.sum(0), blends.sum(1)), (mask, np.ones(4)))
    assert 0 < mix.share < 1 and np.count_nonzero(blends) > 4
