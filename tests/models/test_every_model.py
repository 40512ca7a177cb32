"""One set of checks, over every model in 2D and 3D."""

import dataclasses
import pickle

import pytest
import torch
from safetensors.torch import load, save
from torch.testing import assert_close

import spikewise as sw
from spikewise.nn import Fire, reference_path, spike
from tests.exact import make_exact, sixty_fourths

ANNS = ("resnet", "sfcn")
SPIKING = [name for name in sw.list_models() if name not in ANNS]
SPACE = {2: (32, 32), 3: (16, 32, 16)}


def small(name, dims, **settings):
    """Few channels, and token counts that are powers of two so that their mean is exact."""
    torch.manual_seed(0)
    size = {"width": 32, "depth": 1, "heads": 2}
    if name in (*ANNS, "sew-resnet"):
        size = {"width": 12} | ({} if name == "sfcn" else {"depth": 10})
    model = sw.create_model(name, num_classes=3, in_channels=2, input_shape=SPACE[dims], **size | settings)
    return model, sixty_fourths(4, 2, *SPACE[dims], limit=128)


@pytest.fixture(params=[2, 3], ids=["2d", "3d"])
def dims(request):
    return request.param


@pytest.mark.parametrize("name", sw.list_models())
def test_shapes_and_gradients(name, dims):
    model, images = small(name, dims)
    logits = model(images)
    assert logits.shape == (1 if name in ANNS else 4, 4, 3)
    logits.square().sum().backward()
    for key, parameter in model.named_parameters():
        assert parameter.grad.isfinite().all(), key
    assert next(model.parameters()).grad.any()


@pytest.mark.parametrize("name", SPIKING)
def test_kernels_give_the_reference_logits_and_gradients(name, dims):
    model, images = small(name, dims)
    make_exact(model, images)

    def run():
        inputs = images.clone().requires_grad_()
        logits = model(inputs)
        return logits, torch.autograd.grad(logits.square().sum(), [inputs, *model.parameters()])

    logits, gradients = run()
    with reference_path(model):
        expected, expected_gradients = run()
    assert_close(logits, expected, rtol=1e-5, atol=1e-5)
    for gradient, wanted in zip(gradients, expected_gradients, strict=True):
        assert_close(gradient, wanted, rtol=1e-3, atol=1e-4 * float(wanted.abs().max()))
    assert gradients[0].any()
    assert expected.std(1).sum() > 0, "the images must matter"


@pytest.mark.parametrize("name", sw.list_models())
def test_freezing_keeps_the_logits_whatever_the_batch(name, dims):
    model, images = small(name, dims)
    make_exact(model, images)
    frozen = pickle.loads(pickle.dumps(sw.freeze(model)))
    with reference_path(model), torch.no_grad():
        assert_close(frozen(images), model(images), rtol=1e-5, atol=1e-5)
    images = torch.randn_like(images)
    alone = torch.cat([frozen(image[None]) for image in images], dim=1)
    assert_close(alone, frozen(images), **({} if name in ANNS else {"rtol": 0, "atol": 0}))


@pytest.mark.parametrize("prepare", [sw.freeze, lambda model: model], ids=["frozen", "plain"])
@pytest.mark.parametrize("name", SPIKING)
def test_steps_one_at_a_time_equal_the_whole(name, dims, prepare):
    model, images = small(name, dims)
    model = prepare(make_exact(model, images))
    encoded, state, stepwise = model.encode(images), None, []
    for steps in encoded.split([1, 2, 1]):
        logits, state = model.advance(steps, state)
        stepwise.append(logits)
    assert_close(torch.cat(stepwise), model(images), rtol=1e-5, atol=1e-5)
    assert all(len(membrane) == len(images) for membrane in state.values())


@pytest.mark.parametrize("name", sw.list_models())
def test_settings_and_weights_rebuild_the_model(name, dims):
    model, images = small(name, dims)
    model(images)
    rebuilt = sw.create_model(name, **dataclasses.asdict(model.settings))
    rebuilt.load_state_dict(load(save(model.state_dict())))
    assert torch.equal(rebuilt.eval()(images), model.eval()(images))


@pytest.mark.parametrize("name", SPIKING)
def test_frames_that_vary_in_time(name):
    model, images = small(name, 2)
    make_exact(model, images)
    assert torch.equal(model(images.expand(4, *images.shape)), model(images))
    frames = torch.stack([images.roll(step, 0) for step in range(6)])
    with reference_path(model):
        expected = model(frames)
    assert expected.shape[0] == 6
    assert not torch.equal(expected[:4], model(images))
    assert_close(model(frames), expected)
    assert_close(sw.freeze(model)(frames), expected)


class Graded(torch.nn.Module):
    """A neuron with a learned leak whose spikes have a height of 1/2, which no kernel could pack."""

    def __init__(self, threshold):
        super().__init__()
        self.threshold, self.keep = threshold, torch.nn.Parameter(torch.tensor(0.75))

    def forward(self, current, membrane):
        charged = self.keep * membrane + current
        spikes = spike(charged - self.threshold, lambda excess: 1 / (1 + excess**2))
        return spikes / 2, charged - spikes * self.threshold


@pytest.mark.parametrize("name", SPIKING)
def test_a_users_neuron_is_never_bypassed(name):
    model, images = small(name, 2, neuron=Graded)
    make_exact(model, images)
    with reference_path(model):
        expected = model(images)
    assert_close(model(images), expected)
    assert_close(sw.freeze(model)(images), expected)
    model(images).sum().backward()
    assert all(layer.neuron.keep.grad is not None for layer in model.modules() if isinstance(layer, Fire))


@pytest.mark.parametrize("name", SPIKING)
def test_a_users_surrogate_is_never_bypassed(name):
    model, images = small(name, 2, surrogate=torch.zeros_like)
    model(images).square().sum().backward()
    assert not next(model.parameters()).grad.any()


@pytest.mark.parametrize(
    ("name", "settings", "count"),
    [
        ("vt-snn", {}, 589_386),
        ("xnor-vit-4-384", {"num_classes": 10}, 9_324_730),
        ("spikformer", {"spatial_dims": 2, "num_classes": 10}, 9_324_730),
        ("xnor-vit-8-384", {"num_classes": 1000}, 16_816_024),
        ("xnor-vit-8-512", {"num_classes": 1000}, 29_689_384),
        (
            "spike-driven-transformer",
            {"spatial_dims": 2, "num_classes": 100},
            pytest.approx(10.28e6, abs=5e3),
        ),
        ("sew-resnet", {"spatial_dims": 2, "num_classes": 1000}, 11_689_512),
        ("resnet", {"depth": 10}, 14_356_546),
        ("resnet", {}, 33_161_026),
        ("sfcn", {}, 2_950_466),
    ],
)
def test_published_parameter_counts(name, settings, count):
    with torch.device("meta"):
        model = sw.create_model(name, **settings)
    assert sum(parameter.numel() for parameter in model.parameters()) == count
