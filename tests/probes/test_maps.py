import numpy as np
import pytest
import torch
from torch import nn

from spikewise.errors import SpikewiseError
from spikewise.inference.freezing import freeze
from spikewise.models.registry import create_model, list_models, setting_names
from spikewise.nn import Fire, reference_path, refresh_statistics
from spikewise.probes.maps import Mapper, log_odds
from tests.inference.saved_models import untrained


def tiny(name, space):
    small = {"width": 16, "heads": 2, "mlp_ratio": 1, "depth": 10 if "resnet" in name else 1}
    settings = {key: value for key, value in small.items() if key in setting_names(name)}
    torch.manual_seed(0)
    model = create_model(name, num_classes=3, in_channels=2, input_shape=space, **settings)
    images = torch.rand(3, 2, *space)
    refresh_statistics(model, [images])
    return model, images


@pytest.mark.parametrize("space", [(21, 34), (9, 12, 7)])
@pytest.mark.parametrize("name", list_models())
def test_every_model_has_evidence_and_its_spike_map_holds_every_spike(name, space):
    model, images = tiny(name, space)
    mapper = Mapper(model, images.mean(0))
    with torch.no_grad():
        evidence, spikes = mapper.evidence(images, torch.arange(3), points=1), mapper.spikes(images)
    assert evidence.shape == (3, *space) and np.isfinite(evidence).all() and evidence.any()
    assert model.training and all(parameter.requires_grad for parameter in model.parameters())

    fired = []
    for layer in model.modules():
        if isinstance(layer, Fire):
            layer.register_forward_hook(
                lambda _, __, out: fired.append(out.transpose(0, 1).flatten(1).sum(1))
            )
    with reference_path(model), torch.no_grad():
        model.eval()(images)
    if name in ("resnet", "sfcn"):
        assert spikes is None
    else:
        assert spikes.shape == evidence.shape
        np.testing.assert_allclose(spikes.reshape(3, -1).sum(1), sum(fired), rtol=0.01)


class Quadratic(nn.Module):
    """Logits 0 and Σ w·x², so that a pixel adds exactly w·(x² − reference²) to the log-odds of class 1."""

    def __init__(self, weights):
        super().__init__()
        self.weights = weights

    def forward(self, images):
        score = (self.weights * images**2).flatten(1).sum(1)
        return torch.stack([torch.zeros_like(score), score], dim=1)[None]


def test_evidence_is_each_pixel_s_share_of_the_log_odds():
    weights = torch.zeros(20, 24)
    weights[5, 6], weights[14, 18] = 2, -1
    mapper = Mapper(Quadratic(weights), torch.ones(1, 20, 24))
    for_one, for_zero = mapper.evidence(torch.full((2, 1, 20, 24), 3.0), torch.tensor([1, 0]))
    assert for_one[:, :12].sum() == pytest.approx(16) and for_one[:, 12:].sum() == pytest.approx(-8)
    assert for_one.max() == for_one[5, 6] and for_one.min() == for_one[14, 18]
    np.testing.assert_allclose(for_zero, -for_one)


def test_log_odds_are_those_of_the_probabilities():
    logits, classes = torch.randn(4, 3, 5, generator=torch.manual_seed(0)), torch.tensor([4, 0, 2])
    expected = logits.mean(0).softmax(1)[range(3), classes].logit()
    torch.testing.assert_close(log_odds(logits, classes), expected)


def test_spikes_lie_where_the_image_drives_them():
    images = torch.zeros(1, 1, 32, 32)
    images[..., 2:8, 22:28] = 3
    spikes = Mapper(untrained().model, images[0]).spikes(torch.cat([images, 0 * images]))
    row, column = np.unravel_index(np.abs(spikes[0] - spikes[1]).argmax(), (32, 32))
    assert 1 <= row <= 8 and 21 <= column <= 28


def test_a_frozen_model_is_refused():
    with pytest.raises(SpikewiseError, match="frozen from"):
        Mapper(freeze(untrained().model), torch.zeros(1, 32, 32))
