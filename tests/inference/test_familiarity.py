import numpy as np
import pytest
import torch
from scipy import ndimage

from spikewise.data.template import brain_mask, template
from spikewise.inference.familiarity import CHECKS, Familiarity

VOXEL_SIZE = 8.0


def smooth(random, shape, width):
    field = ndimage.gaussian_filter(random.normal(size=shape), width)
    return field / field.std()


def brain(random):
    anatomy = template("t1", VOXEL_SIZE) / template("t1", VOXEL_SIZE).max()
    return anatomy * (1 + 0.04 * smooth(random, anatomy.shape, 1)) * brain_mask(VOXEL_SIZE)


def lesion(random):
    """From part of a voxel to hundreds, anywhere in the brain."""
    places = np.argwhere(brain_mask(VOXEL_SIZE))
    distances = np.linalg.norm(
        np.moveaxis(np.indices(brain_mask(VOXEL_SIZE).shape), 0, -1) - random.choice(places), axis=-1
    )
    return np.clip(random.lognormal(0.3, 0.6) - distances, 0, 1) * brain_mask(VOXEL_SIZE)


def picture(random):
    """Bright patches on a darker ground, in no fixed place."""
    return np.clip(0.2 * np.exp(0.5 * smooth(random, (28, 28), 2)), 0, 1)


def batch(arrays):
    return torch.from_numpy(np.stack(list(arrays))).float()[:, None]


def learn(images):
    return Familiarity(images.shape[1:]).learn(lambda: images.split(16))


@pytest.mark.parametrize("count", [15, 100])
@pytest.mark.parametrize("make", [brain, lesion, picture])
def test_ordinary_inputs_pass_but_no_noise_or_inverted_contrast(make, count):
    random = np.random.default_rng(0)
    familiarity, new = (
        learn(batch(make(random) for _ in range(count))),
        batch(make(random) for _ in range(60)),
    )
    assert familiarity(new).any(1).float().mean() <= 0.05
    inside = 1 if make is picture else torch.tensor(brain_mask(VOXEL_SIZE))
    noise = batch(random.random(new.shape[2:]) for _ in range(20))
    inverted = (1 - new) * inside
    for bad in (noise, noise * inside, inverted, inverted * new.mean() / inverted.mean(), noise * torch.nan):
        assert familiarity(bad).any(1).all()


def test_a_misplaced_brain_fails_inside_the_right_mask_although_training_had_one():
    random = np.random.default_rng(0)
    brains, mask = batch(brain(random) for _ in range(70)), torch.tensor(brain_mask(VOXEL_SIZE))
    misplaced = brains[60:].roll(2, 3) * mask
    failed = learn(torch.cat([brains[:60], misplaced[:1]]))(misplaced)
    assert failed[:, CHECKS.index("it does not line up with their average")].all()


def test_one_bad_channel_is_enough_and_batch_mates_do_not_matter():
    random = np.random.default_rng(0)
    images = batch(picture(random) for _ in range(120)).view(40, 3, 28, 28)
    familiarity, new = learn(images[:36]), images[36:].clone()
    new[1, 2] = 1 - new[1, 2]
    assert familiarity(new).any(1).tolist() == [False, True, False, False]
    assert torch.equal(familiarity(new), torch.cat([familiarity(image[None]) for image in new]))


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 2, 2), (2, 1, 70), (1, 3, 40, 40)])
@pytest.mark.parametrize("make", [torch.zeros, torch.rand])
def test_its_own_samples_pass_whatever_their_shape(shape, make):
    torch.manual_seed(0)
    images = make(2, *shape)
    assert not learn(images)(images).any()
