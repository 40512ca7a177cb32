from itertools import product

import numpy as np
import pytest
import torch
from scipy import ndimage

from spikewise.errors import SpikewiseError
from spikewise.training.augment import augment, crop, erase, flip, jitter_contrast, shift
from spikewise.training.recipe import Recipe, default_recipe


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("space", [(5, 6), (4, 5, 6)])
def test_each_sample_gets_one_of_all_shifts_in_every_channel(space):
    image = torch.rand(2, *space)
    offsets = list(product((-1, 0, 1), repeat=len(space)))
    possible = {ndimage.shift(image.numpy(), (0, *offset), order=0).tobytes() for offset in offsets}
    assert {sample.numpy().tobytes() for sample in shift(image.expand(400, *image.shape), 1)} == possible


def test_contrast_keeps_zero_and_the_order_of_intensities_at_any_scale():
    ramp = torch.arange(-20.0, 21).expand(100, 1, 1, -1) * torch.logspace(-3, 3, 100).view(-1, 1, 1, 1)
    varied = jitter_contrast(ramp, 0.3)
    assert (varied[..., 20] == 0).all() and (varied.diff() > 0).all()
    assert (varied[..., -1] / ramp[..., -1]).std() > 0.1
    assert not jitter_contrast(torch.zeros(2, 1, 4, 4), 0.3).any()


def test_default_volumes_keep_their_background_their_side_and_their_label():
    volumes = torch.zeros(64, 1, 12, 12, 12)
    volumes[:, :, 2:5, 4:8, 4:8] = torch.rand(3, 4, 4) + 1
    original, targets = volumes.clone(), torch.eye(2).repeat(32, 1)
    varied, labels = augment(volumes, targets, default_recipe("vt-snn", (1, 12, 12, 12), 64, 2), 1)
    assert varied.count_nonzero((1, 2, 3, 4)).tolist() == [3 * 4 * 4] * 64
    assert not varied[:, :, 6:].any()
    assert torch.equal(labels, targets) and torch.equal(volumes, original)
    assert not torch.equal(varied, volumes)


@pytest.mark.parametrize(("space", "axis"), [((4, 5), 2), ((4, 5, 6), 1)])
def test_flip_swaps_left_and_right(space, axis):
    image = torch.rand(1, *space)
    expected = {image.numpy().tobytes(), np.flip(image.numpy(), axis).tobytes()}
    assert {sample.numpy().tobytes() for sample in flip(image.expand(30, *image.shape))} == expected


def test_crops_lie_inside_the_image_and_cover_the_range_of_areas():
    positions = torch.stack(torch.meshgrid([torch.linspace(0, 1, 64)] * 2, indexing="ij"))
    crops = crop(positions.expand(300, -1, -1, -1), 0.25)
    areas = (crops.amax((2, 3)) - crops.amin((2, 3))).prod(1)
    assert 0.24 < areas.min() < 0.3 and areas.max() > 0.9
    assert (crops[:, 0].diff(dim=1) > 0).all()


@pytest.mark.parametrize("space", [(32, 32), (16, 16, 16)])
def test_erasing_blanks_one_box_in_some_samples(space):
    holes = (erase(torch.ones(400, 1, *space), 0.25) == 0).numpy()
    erased = [hole for hole in holes if hole.any()]
    assert len(erased) == pytest.approx(100, abs=25)
    for hole in erased:
        assert hole[ndimage.find_objects(hole.astype(int))[0]].all()
        assert 0.01 < hole.mean() < 0.42


def test_mixup_blends_targets_as_it_blends_images_until_its_end_epoch():
    targets, recipe = torch.eye(6), Recipe(mixup=2, mixup_end_epoch=3)
    images, mixed = augment(targets.view(6, 1, 2, 3), targets, recipe, 3)
    assert torch.equal(images.view(6, 6), mixed)
    assert mixed.count_nonzero(1).tolist() == [2] * 6
    torch.testing.assert_close(mixed.sum(1), torch.ones(6))
    assert torch.equal(augment(targets.view(6, 1, 2, 3), targets, recipe, 4)[1], targets)


@pytest.mark.parametrize("setting", [{"rand_augment_ops": 1}, {"min_crop_area": 0.5}])
def test_image_augmentation_of_volumes_is_refused(setting):
    with pytest.raises(SpikewiseError, match="apply to 2D images"):
        augment(torch.rand(2, 1, 4, 4, 4), torch.eye(2), Recipe(**setting), 1)
