import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps
from scipy import ndimage

from spikewise.training.rand_augment import OPERATIONS, rand_augment

HEIGHT, WIDTH, LEVEL = 160, 240, 0.5
GREY = {"resample": Image.Resampling.BILINEAR, "fillcolor": (128, 128, 128)}


def affine(*matrix):
    return lambda image: image.transform(image.size, Image.Transform.AFFINE, matrix, **GREY)


PILLOW = {
    "auto_contrast": ImageOps.autocontrast,
    "equalize": ImageOps.equalize,
    "invert": ImageOps.invert,
    "posterize": lambda image: ImageOps.posterize(image, 2),
    "solarize": lambda image: ImageOps.solarize(image, 128),
    "solarize_add": lambda image: image.point(lambda value: value + 55 * (value < 128)),
    "colour": lambda image: ImageEnhance.Color(image).enhance(1.45),
    "contrast": lambda image: ImageEnhance.Contrast(image).enhance(1.45),
    "brightness": lambda image: ImageEnhance.Brightness(image).enhance(1.45),
    "sharpness": lambda image: ImageEnhance.Sharpness(image).enhance(1.45),
    "rotate": lambda image: image.rotate(15, **GREY),
    "shear_x": affine(1, 0.15, -0.15 * HEIGHT / 2, 0, 1, 0),
    "shear_y": affine(1, 0, 0, 0.15, 1, -0.15 * WIDTH / 2),
    "translate_x": affine(1, 0, 0.225 * WIDTH, 0, 1, 0),
    "translate_y": affine(1, 0, 0, 0, 1, 0.225 * HEIGHT),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_matches_pillow(name):
    noise = np.random.default_rng(0).integers(30, 220, (HEIGHT, WIDTH, 3))
    pixels = ndimage.uniform_filter(noise, (1, 2, 1)).astype(np.uint8)
    expected = np.asarray(PILLOW[name](Image.fromarray(pixels))).astype(float)
    images = torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255
    result = 255 * OPERATIONS[name](images, torch.full((1, 1, 1, 1), LEVEL)).clamp(0, 1)[0].permute(1, 2, 0)
    assert np.abs(result.numpy() - expected).mean() < 2 < np.abs(pixels - expected).mean()


@pytest.mark.parametrize("channels", [1, 2, 3])
def test_about_half_of_a_batch_changes_and_stays_in_range(channels):
    torch.manual_seed(0)
    images = torch.rand(400, channels, 8, 6)
    images[200:] = 0
    varied = rand_augment(images, 9)
    assert ((varied >= 0) & (varied <= 1)).all()
    assert (varied != images)[:200].flatten(1).any(1).float().mean() == pytest.approx(0.5, abs=0.12)
