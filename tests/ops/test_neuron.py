import pytest
import torch
from torch.testing import assert_close

import spikewise as sw
from spikewise.nn import LIF, Fire

PATHS = {
    "reference": lambda current: sw.functional.lif(current)[0],
    "fused": Fire(),
    "frozen": sw.freeze(Fire()),
}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(("current", "train"), [(2, "1111"), (1.5, "0101"), (1.2, "0010"), (1, "0000")])
def test_spike_trains_under_a_constant_input(path, current, train):
    spikes = PATHS[path](torch.full((4, 1, 1), float(current)))
    assert "".join(str(int(spike)) for spike in spikes.flatten()) == train


def test_the_membrane_leaks_and_resets():
    spikes, membrane = sw.functional.lif(torch.tensor([[1.0, 1.0], [1.0, 2.0], [-1.0, 0.5]]))
    assert spikes.tolist() == [[0, 0], [0, 1], [0, 0]]
    assert membrane.tolist() == [-0.125, 0.25]


def test_the_non_leaky_neuron_sums_its_input():
    spikes, membrane = sw.functional.lif(torch.full((5, 1), 0.375), neuron=LIF(tau=None))
    assert spikes.flatten().tolist() == [0, 0, 1, 0, 0]
    assert membrane.item() == 0.75


@pytest.mark.parametrize("path", ["reference", "fused"])
def test_the_surrogate_is_the_slope_of_a_sigmoid(path):
    current = torch.linspace(-30, 30, 4001).view(1, -1, 1).requires_grad_()
    smooth = torch.sigmoid(4 * (current.double() / 2 - 1))
    [grad], [expected] = (torch.autograd.grad(y.sum(), current) for y in (PATHS[path](current), smooth))
    assert_close(grad, expected, rtol=1e-5, atol=3e-7)


@pytest.mark.parametrize("path", ["reference", "fused"])
def test_no_gradient_passes_through_the_reset(path):
    current = torch.tensor([[[2.0, 1.0]], [[2.0, 1.5]]], requires_grad=True)
    [grad] = torch.autograd.grad(PATHS[path](current)[1].sum(), current)
    # Both neurons reach exactly 1 at the second step, where the slope is 1. Only the first was reset.
    assert_close(grad, torch.tensor([[[0.0, 0.25]], [[0.5, 0.5]]]))
