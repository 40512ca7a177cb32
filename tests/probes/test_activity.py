import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

import spikewise as sw
from spikewise import nn, probes
from spikewise.probes.operations import count_leaf, count_mask_attention, count_xnor_attention

PICOJOULE = 1e-9  # in mJ


class Tiny(torch.nn.Module):
    """A user's model: one pixel drives two neurons with gains 1 and 0.75, and those feed three outputs."""

    def __init__(self, fed_by="spikes"):
        super().__init__()
        self.first = nn.Leaf(1, 2, norm=False)
        self.head = nn.Leaf(2, 3, fed_by=fed_by, norm=False, neuron=None)
        self.first.weight.data = torch.tensor([[1.0], [0.75]])
        self.head.weight.data = torch.tensor([[9.0, 0.0], [0.0, 0.0], [0.0, 0.0]])

    def forward(self, pixels):
        return self.head(self.first(pixels[None], None, 4))


# A pixel of 2 gives the spike trains 1111 and 0101; one of 1.2 gives 0010 and 0000.
PIXELS = torch.tensor([[2.0], [1.2]])


@pytest.mark.parametrize("fed_by", ["spikes", "values"])
def test_energy_of_a_tiny_network_by_hand(fed_by):
    first_stage = 2 * 4.6
    additions = 3 * np.array([[1, 2, 1, 2], [0, 0, 1, 0]])
    expected = PICOJOULE * (first_stage + 0.9 * additions.cumsum(1))
    np.testing.assert_allclose(probes.sample_energy(Tiny(fed_by), PIXELS), expected)


def test_a_sample_is_charged_up_to_its_exit_and_rates_cover_all_steps():
    profile = probes.profile_layers(Tiny(), [PIXELS], exit=sw.Confidence(0.9))
    first, head = profile.layers
    assert profile.steps.tolist() == [1, 3]
    assert (first["layer"], first["multiply_adds"], first["firing_rate"]) == ("first", 2, 7 / 16)
    assert (head["additions"], head["multiply_adds"]) == (3, 0)
    assert profile.total("energy_mj") == pytest.approx(PICOJOULE * (2 * 4.6 + 3 * 0.9))
    assert profile.total("energy_mj_all_steps") == pytest.approx(PICOJOULE * (2 * 4.6 + 10.5 * 0.9))


def test_rates_weigh_samples_not_batches():
    assert probes.firing_rates(Tiny(), [PIXELS, PIXELS[1:]]) == {"first": pytest.approx(8 / 24)}


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(
    space=st.lists(st.integers(1, 5), min_size=2, max_size=3),
    size=st.sampled_from([1, 3, 7]),
    stride=st.integers(1, 3),
    groups=st.sampled_from([1, 2, 4]),
)
def test_a_convolution_costs_an_addition_for_each_spike_and_weight_that_it_reaches(
    space, size, stride, groups
):
    leaf = nn.Leaf(4, 8, nn.Synapse((size,) * len(space), stride, groups), fed_by="counts")
    counts = torch.randint(4, (2, 3, *space, 4), generator=torch.Generator().manual_seed(0)).float()
    expected = torch.zeros(2, 3)
    centres = list(itertools.product(*(range(0, length, stride) for length in space)))
    for position in itertools.product(*map(range, space)):
        reached = sum(np.abs(np.subtract(position, centre)).max() <= size // 2 for centre in centres)
        expected += counts[:, :, *position].sum(-1) * reached * (8 // groups)
    found = count_leaf(leaf, counts, after_neurons=True)
    assert found.additions.tolist() == expected.tolist()
    assert not found.multiply_adds.any()


def test_real_values_cost_multiply_adds_even_behind_neurons():
    leaf = nn.Leaf(2, 4, nn.Synapse((3, 3), stride=2, groups=2))
    inputs = torch.tensor([0.5, -1.0]).view(1, 2, 1, 1, 1).expand(1, 2, 5, 4, 2)
    found = count_leaf(leaf, inputs, after_neurons=True)
    assert found.multiply_adds.tolist() == [[3 * 2 * 4 * 9] * 2]
    assert not found.additions.any()


# One head of width 2 and three tokens: |Q| = 3, |V| = 4, and 1·2 + 2·1 + 0·1 = 4 spikes of K meet one of V.
Q, K, V = [[1, 1], [0, 1], [0, 0]], [[1, 0], [1, 1], [0, 0]], [[1, 1], [0, 1], [1, 0]]
QKV = torch.tensor([Q, K, V]).float().transpose(0, 1).reshape(1, 1, 3, 6)


@pytest.mark.parametrize(
    ("alpha", "gain", "additions", "multiply_adds"),
    [(0, 0.125, 4 + 3 * 2, 0), (0, None, 10 + 4, 6), (0.3, None, 10 + 4 + 3 + 2 * 2, 12)],
)
def test_attention_by_hand(alpha, gain, additions, multiply_adds):
    found = count_xnor_attention(nn.XnorAttention(2, 1, alpha, gain), QKV)
    assert (found.additions.item(), found.multiply_adds.item()) == (additions, multiply_adds)


def test_mask_attention_by_hand():
    assert count_mask_attention(QKV).additions.item() == 2


def test_attention_rates_are_measured_and_its_affine_is_the_stored_one():
    attention = nn.XnorAttention(2, 1, alpha=0.3)
    attention.rates.copy_(torch.tensor([0.2, 0.3, 0.4]))
    gain, shift = sw.theory.attention_affine(0.2, 0.3, 0.4, alpha=0.3, tokens=3, dim=2)
    fired = attention.eval()(QKV).mean().item()
    assert 0 < fired < 1
    expected = {"layer": 1, "f_q": 3 / 6, "f_k": 3 / 6, "f_v": 4 / 6, "f_attn": fired, "k": gain, "b": shift}
    assert probes.attention_rates(nn.Chain(attention), [QKV]) == [pytest.approx(expected)]


@pytest.mark.parametrize("name", ["sfcn", "resnet"])
def test_an_ann_costs_what_torch_counts(name):
    model, images = sw.create_model(name, width=4).eval(), torch.rand(2, 1, 9, 12, 10)
    with FlopCounterMode(display=False) as counter:
        model(images)
    each = PICOJOULE * 4.6 * counter.get_total_flops() / 2 / len(images)
    np.testing.assert_allclose(probes.sample_energy(model, images), [[each], [each]])
    assert probes.firing_rates(model, [images]) == {}


def small_model(name, images):
    torch.manual_seed(0)
    heads = {} if name == "sew-resnet" else {"heads": 2, "depth": 1}
    model = sw.create_model(name, width=8, in_channels=1, input_shape=images.shape[2:], **heads)
    nn.refresh_statistics(model, [images])
    return model


def random_images(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "name", ["vt-snn", "vt-snn-xnor", "xnor-swin-384", "spike-driven-transformer", "sew-resnet"]
)
def test_probing_covers_every_layer_and_leaves_the_model_as_it_was(name):
    images = random_images(4, 1, 40, 36)
    model = small_model(name, images).train()
    model.stem.eval()
    before = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    modes = [layer.training for layer in model.modules()]

    rates = probes.firing_rates(model, [images])
    assert len(rates) == sum(isinstance(layer, nn.Fire) for layer in model.modules())
    assert 0 < max(rates.values()) < 1
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert [layer.training for layer in model.modules()] == modes
    assert not any(layer._forward_hooks or layer._forward_pre_hooks for layer in model.modules())


def test_a_samples_energy_is_its_own_in_a_batch_that_is_split():
    images = random_images(5, 1, 256, 256)
    model = small_model("sew-resnet", images)
    together = probes.sample_energy(model, images)
    alone = np.concatenate([probes.sample_energy(model, image[None]) for image in images])
    np.testing.assert_allclose(together, alone, rtol=1e-4)
    assert len(set(together[:, -1])) == 5


def test_frames_pay_for_the_first_stage_at_every_step():
    images = random_images(3, 1, 12, 12)
    model = small_model("vt-snn", images)
    still = probes.profile_layers(model, [images]).layers[0]
    moving = probes.profile_layers(model, [images.expand(4, *images.shape)]).layers[0]
    assert still["multiply_adds"] == 12 * 12 * 9
    assert moving["multiply_adds"] == 4 * 12 * 12 * 9


def test_what_cannot_be_probed_is_an_error_not_zero_energy():
    with pytest.raises(sw.SpikewiseError, match="frozen from"):
        probes.sample_energy(sw.freeze(Tiny()), PIXELS)
    with pytest.raises(sw.SpikewiseError, match="no layer that probes know"):
        probes.sample_energy(torch.nn.ReLU(), PIXELS)
    with pytest.raises(sw.SpikewiseError, match="no samples"):
        probes.firing_rates(Tiny(), [])
