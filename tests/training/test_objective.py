import numpy as np
import pytest
import torch
from sklearn.utils.class_weight import compute_class_weight
from torch.nn.functional import cross_entropy, one_hot

from spikewise.training.objective import batch_loss, class_weights, create_optimizer, learning_rate
from spikewise.training.recipe import Recipe


def test_class_weights_are_scikit_learns_and_skip_an_absent_class():
    labels = np.array([0] * 45 + [2] * 5)
    first, last = compute_class_weight("balanced", classes=np.array([0, 2]), y=labels)
    assert class_weights(torch.from_numpy(labels), 3).tolist() == pytest.approx([first, 0, last])


@pytest.mark.parametrize(("loss_steps", "ends"), [("final", [4]), ("every", [1, 2, 3, 4])])
def test_cross_entropy_is_torchs_on_the_running_means(loss_steps, ends):
    logits = torch.randn(4, 6, 3, generator=torch.Generator().manual_seed(0))
    labels, weights = torch.tensor([0, 0, 0, 1, 2, 2]), torch.tensor([0.5, 3.0, 1.0])
    recipe = Recipe(loss="cross-entropy", loss_steps=loss_steps, label_smoothing=0.1)
    each = [
        cross_entropy(logits[:end].mean(0), labels, label_smoothing=0.1, reduction="none") for end in ends
    ]
    expected = (torch.stack(each) * weights[labels]).mean()
    torch.testing.assert_close(batch_loss(logits, one_hot(labels).float(), weights, recipe, 1), expected)


def test_the_evidential_loss_anneals_its_divergence_over_ten_epochs():
    logits = (torch.tensor([[[5.0, 2.0]]]) - 1).expm1().log()  # concentration (5, 2)

    def loss(epoch):
        return batch_loss(logits, torch.tensor([[0.0, 1.0]]), torch.ones(2), Recipe(), epoch).item()

    divergence = np.log(5) - 4 / 5  # of Beta(5, 1) from the uniform distribution
    assert [loss(10), loss(300), loss(4)] == pytest.approx([1.31983, 1.31983, 1.31983 - 0.6 * divergence])


@pytest.mark.parametrize("loss", ["evidential", "cross-entropy"])
def test_huge_bfloat16_logits_of_many_classes_give_finite_gradients(loss):
    signs = torch.randn(4, 3, 1000, generator=torch.Generator().manual_seed(0)).sign()
    logits = (1e4 * signs).bfloat16().requires_grad_()
    value = batch_loss(logits, torch.eye(3, 1000), torch.ones(1000), Recipe(loss=loss), 10)
    value.backward()
    assert value.isfinite() and logits.grad.isfinite().all() and logits.grad.any()


def test_only_weight_matrices_decay():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    for parameter in model.parameters():
        parameter.data.fill_(1)
        parameter.grad = torch.zeros_like(parameter)
    create_optimizer(model, Recipe(learning_rate=0.1, weight_decay=0.5)).step()
    assert [p.mean().item() for p in model.parameters()] == pytest.approx([0.95, 1, 1, 1])


def test_the_rate_warms_up_and_then_follows_torchs_cosine():
    recipe = Recipe(epochs=10, warmup_epochs=2, learning_rate=0.6, final_learning_rate=0.01)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.6)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=24, eta_min=0.01)
    expected = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]
    for _ in range(24):
        expected += cosine.get_last_lr()
        optimizer.step()
        cosine.step()
    assert [learning_rate(recipe, step, 3) for step in range(30)] == pytest.approx(expected)


def test_a_shortened_run_is_not_all_warm_up():
    recipe = Recipe(epochs=5, warmup_epochs=20)
    assert learning_rate(recipe, 10, 10) == recipe.learning_rate
