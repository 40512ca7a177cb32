import pytest
import torch
from torch.testing import assert_close

import spikewise as sw
from spikewise.nn import MaskAttention, XnorAttention, refresh_statistics
from tests.exact import inputs_for


def by_definition(q, k, v, alpha, gain, shift):
    """Every query against every key, channel by channel."""
    q, k = q[..., :, None, :], k[..., None, :, :]
    score = (q * k + alpha * (1 - q) * (1 - k)).sum(-1)
    return (gain * score + shift) @ v


@pytest.mark.parametrize(("alpha", "gain", "shift"), [(0, 0.125, 0), (0.3, 0.17, -0.9), (1, 0.15, -3.31)])
def test_the_linear_form_equals_the_definition(alpha, gain, shift):
    torch.manual_seed(0)
    qkv = [inputs_for("spikes", 2, 3, 64, 32).double().requires_grad_() for _ in range(3)]
    out, expected = (
        attend(*qkv, alpha, gain, shift) for attend in (sw.functional.xnor_attention, by_definition)
    )
    assert_close(out, expected, rtol=0, atol=1e-12)
    weights = torch.randn_like(out)
    assert_close(torch.autograd.grad(out, qkv, weights), torch.autograd.grad(expected, qkv, weights))


def test_alpha_0_is_the_dot_product_and_alpha_1_is_xnor():
    torch.manual_seed(0)
    q, k, v = inputs_for("spikes", 3, 10, 8)
    assert torch.equal(sw.functional.xnor_attention(q, k, v, 0, 0.125), 0.125 * (q @ k.T) @ v)
    assert torch.equal(sw.functional.xnor_attention(q, k, v, 1), (q[:, None] == k).sum(-1).float() @ v)


def test_sums_stay_in_float32_under_autocast():
    ones = torch.ones(1001, 8, dtype=torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        assert (sw.functional.xnor_attention(ones, ones, ones) == 8008).all()


@pytest.mark.usefixtures("any_registers")
@pytest.mark.parametrize("dim", [4, 8, 13, 32])
@pytest.mark.parametrize(("alpha", "gain"), [(0.0, 0.125), (0.3, None), (1.0, None)])
def test_the_layer_and_its_kernels_match_the_definition(dim, alpha, gain):
    torch.manual_seed(0)
    layer, qkv = XnorAttention(3 * dim, 3, alpha, gain), inputs_for("spikes", 4, 2, 5, 7, 9 * dim, rate=0.25)
    refresh_statistics(layer, [qkv])
    q, k, v = (
        part.flatten(2, 3).unflatten(-1, (3, dim)).transpose(2, 3) for part in qkv.double().chunk(3, -1)
    )
    current = by_definition(q, k, v, alpha, *map(float, layer.affine(35)))
    expected = sw.functional.lif(current, neuron=layer.fire.neuron)[0].transpose(2, 3).reshape(4, 2, 5, 7, -1)
    assert 0.01 < expected.mean() < 0.99
    assert torch.equal(layer.eval()(qkv), expected.float())
    assert torch.equal(sw.freeze(layer)(qkv), expected.float())


@pytest.mark.usefixtures("any_registers")
@pytest.mark.parametrize("dim", [3, 8, 13, 32, 70])
@pytest.mark.parametrize("alpha", [0.0, 0.3, 1.0])
def test_the_kernels_gradient_matches_the_definition(dim, alpha):
    torch.manual_seed(0)
    layer, qkv = (
        XnorAttention(2 * dim, 2, alpha).eval(),
        inputs_for("spikes", 3, 2, 11, 6 * dim).requires_grad_(),
    )
    parts = (part.unflatten(-1, (2, dim)).transpose(2, 3) for part in qkv.double().chunk(3, -1))
    expected = by_definition(*parts, alpha, *map(float, layer.affine(11))).transpose(2, 3).flatten(3).float()
    weights = torch.randn_like(expected)
    gradients = (torch.autograd.grad(current, qkv, weights) for current in (layer.current(qkv), expected))
    assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_rates_come_from_the_batch_in_training_and_from_storage_in_inference():
    torch.manual_seed(0)
    qkv = torch.cat([inputs_for("spikes", 4, 6, 64, 16, rate=rate) for rate in (0.3, 0.2, 0.5)], -1)
    layer = XnorAttention(16, 2)
    in_training = layer(qkv)
    assert_close(layer.rates, 0.9 * 0.1 + 0.1 * torch.tensor([0.3, 0.2, 0.5]), rtol=0, atol=2e-3)
    refresh_statistics(layer, [qkv])
    assert torch.equal(layer.eval()(qkv), in_training)
    assert torch.equal(layer(qkv[:, :1]), in_training[:, :1])


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_rates_of_0_and_1_give_finite_gradients(value):
    qkv = torch.full((2, 2, 9, 48), value, requires_grad=True)
    XnorAttention(16, 2, alpha=0.0)(qkv).sum().backward()
    assert qkv.grad.isfinite().all()


def test_mask_attention_gates_each_channel():
    q, k, v = [[1, 1], [0, 1]], [[1, 1], [0, 0]], [[1, 0], [1, 1]]
    qkv = torch.cat([torch.tensor(part) for part in (q, k, v)], -1).float()[None, None]
    assert MaskAttention()(qkv)[0, 0].tolist() == [[1, 0], [0, 0]]
