import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

import spikewise as sw
from spikewise.nn import Fire, reference_path, refresh_statistics
from tests.exact import make_exact, sixty_fourths


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("vtsnn", {}, "Did you mean vt-snn"),
        ("vt-snn", {"aplha": 0.3}, "Did you mean alpha"),
        ("vt-snn", {"alpha": 2}, "from 0 to 1"),
        ("vt-snn", {"width": 60}, "multiple of heads"),
        ("vt-snn", {"steps": 0}, "whole number"),
        ("vt-snn", {"depth": "8"}, "whole number"),
        ("vt-snn", {"pools": ["mean"] * 4}, "pools"),
        ("vt-snn", {"readout": "positional"}, "input_shape"),
        ("vt-snn", {"input_shape": (8, 8), "spatial_dims": 3}, "3 whole numbers"),
        ("resnet", {"depth": 12}, "10 or 18 or 34"),
    ],
)
def test_bad_settings_are_named(name, settings, message):
    with pytest.raises(sw.SpikewiseError, match=message):
        sw.create_model(name, **settings)


@pytest.mark.parametrize("shape", [(1, 8, 8, 8), (2, 3, 8, 8, 8), (0, 1, 8, 8, 8)])
@pytest.mark.parametrize("name", ["vt-snn", "sfcn"])
def test_images_of_the_wrong_shape_are_named(name, shape):
    with pytest.raises(sw.SpikewiseError, match=r"takes \[batch, 1, depth, height, width\]"):
        sw.create_model(name)(torch.zeros(shape))


def test_a_positional_readout_names_images_of_another_size():
    with pytest.raises(sw.SpikewiseError, match="Resize them"):
        sw.create_model("vt-snn-xnor", input_shape=(28, 28))(torch.zeros(2, 3, 40, 40))


def test_a_positional_readout_finds_what_only_position_tells():
    """The classes hold the same blob in two places, far from any border."""
    torch.manual_seed(0)
    labels, images = torch.arange(48) % 2, 0.1 * torch.rand(48, 1, 32, 32)
    images[0::2, :, 8:12, 8:12] += 1
    images[1::2, :, 16:20, 16:20] += 1
    model = sw.create_model("vt-snn-xnor", in_channels=1, input_shape=(32, 32))
    optimizer = torch.optim.AdamW(model.parameters(), 4e-3)
    for batch in torch.arange(32).repeat(3).split(8):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images[batch]).mean(0), labels[batch]).backward()
        optimizer.step()
    refresh_statistics(model, [images[:32]])
    assert torch.equal(
        sw.infer(sw.freeze(model), images[32:], sw.FixedSteps(2)).logits.argmax(1), labels[32:]
    )


def test_the_papers_scan_gives_252_tokens():
    model = sw.freeze(sw.create_model("vt-snn"))
    grids = []
    model.blocks.register_forward_hook(lambda layer, inputs, tokens: grids.append(tokens.shape))
    model(torch.zeros(1, 1, 96, 112, 96))
    assert grids == [(4, 1, 6, 7, 6, 64)]


def test_the_printed_wiring_moves_one_neuron_from_each_block_to_the_front():
    torch.manual_seed(0)
    release, printed = (
        sw.create_model("vt-snn", depth=3, wiring=wiring) for wiring in ("release", "printed")
    )
    neurons = [sum(isinstance(layer, Fire) for layer in model.modules()) for model in (release, printed)]
    assert neurons[1] == neurons[0] + 1 - 3
    images = sixty_fourths(2, 1, 32, 32, 16, limit=128)
    with reference_path(make_exact(printed, images)):
        expected = printed(images)
    assert_close(sw.freeze(printed)(images), expected)


def test_eval_mode_scores_a_batch_as_training_does_after_a_refresh():
    torch.manual_seed(0)
    model, images = sw.create_model("vt-snn-xnor", input_shape=(24, 24, 24)), torch.randn(2, 1, 24, 24, 24)
    refresh_statistics(model, [images])
    spikes = [
        model.train(mode).stem(images.movedim(1, -1).expand(4, -1, -1, -1, -1, -1)) for mode in (False, True)
    ]
    assert spikes[0].any()
    assert (spikes[0] == spikes[1]).float().mean() > 0.98  # the stored variance is the unbiased one


@pytest.mark.parametrize("name", ["vt-snn-xnor", "spike-driven-transformer"])
def test_bfloat16_autocast_gives_finite_gradients(name):
    model = sw.create_model(name, depth=1)
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(torch.randn(2, 1, 20, 20, 20))
    logits.float().square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert next(model.parameters()).grad.any()


def test_models_need_no_imaging_package():
    code = (
        "import sys, torch, spikewise as sw; sw.losses;"
        "sw.freeze(sw.create_model('vt-snn'))(torch.ones(1, 1, 8, 8, 8));"
        "print([name for name in ('nibabel', 'nilearn', 'pydantic', 'pandas') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
