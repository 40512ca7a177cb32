import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.distributions import Dirichlet, kl_divergence
from torch.overrides import TorchFunctionMode

from spikewise import losses
from spikewise.errors import SpikewiseError


def draw(*shape, scale=3.0, seed=0):
    return scale * torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def term(a, target, **weight):
    """What one weight adds to each sample's loss."""
    off = {"fisher_weight": 0.0, "kl_weight": 0.0, "reduction": "none"}
    with_term = losses.fisher_evidential_loss(a, target, **off | weight)
    return with_term - losses.fisher_evidential_loss(a, target, **off)


@pytest.mark.parametrize(
    ("a", "label", "expected"),
    [((1, 1), 0, 1.102000), ((5, 2), 0, 0.332287), ((5, 2), 1, 1.319830), ((2, 3, 4), 2, 0.790152)],
)
def test_check_values(a, label, expected):
    loss = losses.fisher_evidential_loss(torch.tensor([a], dtype=torch.float32), torch.tensor([label]))
    assert loss.dtype == torch.float32
    assert loss.item() == pytest.approx(expected, abs=1e-6)


def test_kl_term_is_the_divergence_of_the_misleading_evidence():
    a, target = losses.concentration(draw(6, 5)), torch.tensor([0, 1, 2, 3, 4, 0])
    misleading = a.scatter(1, target[:, None], 1.0)
    expected = kl_divergence(Dirichlet(misleading), Dirichlet(torch.ones_like(a)))
    torch.testing.assert_close(term(a, target, kl_weight=1.0), expected)


def test_fisher_term_is_the_log_determinant_of_the_information_matrix():
    a, point = losses.concentration(draw(4)), torch.full((4,), 0.25, dtype=torch.float64)
    information = -torch.autograd.functional.hessian(lambda a: Dirichlet(a).log_prob(point), a)
    torch.testing.assert_close(term(a, torch.tensor(1), fisher_weight=1.0), -information.logdet())


def test_error_term_is_the_weighted_squared_error_of_draws():
    torch.manual_seed(0)
    a, y = torch.tensor([2.0, 3.0, 4.0]), torch.tensor([0.0, 1.0, 0.0])
    sampled = ((y - Dirichlet(a).sample((200_000,))) ** 2 * torch.polygamma(1, a)).sum(-1).mean()
    loss = losses.fisher_evidential_loss(a, y, fisher_weight=0, kl_weight=0)
    assert loss.item() == pytest.approx(sampled.item(), rel=0.01)


def test_gradients_match_finite_differences():
    def loss(logits):
        return losses.fisher_evidential_loss(losses.concentration(logits), torch.tensor([0, 3, 1]))

    assert torch.autograd.gradcheck(loss, draw(3, 4).requires_grad_(), atol=1e-6)


def test_indices_and_one_hot_targets_agree_at_every_step():
    a, target = losses.concentration(draw(4, 3, 5)), torch.tensor([4, 0, 2], dtype=torch.int32)
    each = losses.fisher_evidential_loss(a, target, reduction="none")
    by_step = [losses.fisher_evidential_loss(step, torch.eye(5)[target], reduction="none") for step in a]
    torch.testing.assert_close(each, torch.stack(by_step))
    torch.testing.assert_close(losses.fisher_evidential_loss(a, target), each.mean())
    torch.testing.assert_close(losses.fisher_evidential_loss(a, target, reduction="sum"), each.sum())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("classes", [2, 1000])
@pytest.mark.parametrize("signs", ["positive", "negative", "mixed"])
def test_extreme_logits_give_the_float64_loss_and_finite_gradients(dtype, classes, signs):
    pattern = {"positive": torch.ones(4, classes), "negative": -torch.ones(4, classes)}
    logits = (1e4 * pattern.get(signs, draw(4, classes).sign())).to(dtype).requires_grad_()
    target = torch.tensor([0, 1, 1, 0])
    with torch.autocast("cpu", dtype=torch.bfloat16):
        loss = losses.fisher_evidential_loss(losses.concentration(logits), target)
    loss.backward()
    exact = losses.fisher_evidential_loss(losses.concentration(logits.double()), target)
    assert loss.isfinite() and logits.grad.isfinite().all()
    assert loss.item() == pytest.approx(exact.item(), rel=1e-6)


def test_uncertainty_falls_from_one_as_evidence_grows():
    logits = torch.tensor([[-1e4, -1e4], [98.0, -1e4], [1e4, 1e4]])
    torch.testing.assert_close(losses.uncertainty(logits), torch.tensor([1.0, 0.02, 1 / 10_001]))


def test_misuse_is_named():
    a = torch.ones(3, 2)
    with pytest.raises(SpikewiseError, match="class indices as integers"):
        losses.fisher_evidential_loss(a, torch.tensor([0.0, 1.0, 1.0]))
    with pytest.raises(SpikewiseError, match="reduction is 'average'"):
        losses.fisher_evidential_loss(a, torch.tensor([0, 1, 1]), reduction="average")


def test_apple_s_gpu_is_never_asked_for_float64():
    class WithoutFloat64(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            assert not (isinstance(result, torch.Tensor) and result.is_mps and result.dtype == torch.float64)
            return result

    with FakeTensorMode(), WithoutFloat64():
        loss = losses.fisher_evidential_loss(torch.ones(2, 3, device="mps"), torch.ones(2, 3, device="mps"))
    assert (loss.device.type, loss.dtype) == ("mps", torch.float32)
