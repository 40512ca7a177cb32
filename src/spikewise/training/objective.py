"""What training minimises, and how fast."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from spikewise.inference.loop import running_mean
from spikewise.losses import concentration, fisher_evidential_loss
from spikewise.training.recipe import Recipe

_MAX_WARMUP_SHARE = 0.2


def class_weights(labels: Tensor, num_classes: int) -> Tensor:
    """Weights that give each class that occurs the same share of the loss, and average 1 over `labels`."""
    counts = torch.bincount(labels, minlength=num_classes)
    present = counts > 0
    return present * len(labels) / (present.sum() * counts.clamp(min=1))


def batch_loss(step_logits: Tensor, targets: Tensor, weights: Tensor, recipe: Recipe, epoch: int) -> Tensor:
    """The loss of logits [T, B, K] against class shares [B, K], with `weights` [K]. Epochs count from 1."""
    means = running_mean(step_logits.float())
    # Early exit is free where the first step already says what the last one will.
    lag = recipe.distillation * mse_loss(means[0], means[-1].detach()) if recipe.distillation else 0
    if recipe.loss_steps == "final":
        means = means[-1:]
    smoothed = targets * (1 - recipe.label_smoothing) + recipe.label_smoothing / targets.shape[1]
    logits, smoothed = means.flatten(0, 1), smoothed.repeat(len(means), 1)
    losses = logits.new_zeros(len(logits))
    if recipe.loss != "cross-entropy":
        kl_weight = epoch / max(epoch, recipe.kl_warmup_epochs)
        losses = fisher_evidential_loss(
            concentration(logits), smoothed, recipe.fisher_weight, kl_weight, reduction="none"
        )
    if recipe.loss != "evidential":
        losses = losses + cross_entropy(logits, smoothed, reduction="none")
    return (losses.view(len(means), -1) * (targets @ weights)).mean() + lag


def create_optimizer(model: nn.Module, recipe: Recipe) -> torch.optim.AdamW:
    """AdamW that decays weight matrices and kernels, but neither norms nor biases."""
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": recipe.weight_decay},
        {"params": [p for p in model.parameters() if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=recipe.learning_rate, fused=True)


def learning_rate(recipe: Recipe, step: int, steps_per_epoch: int) -> float:
    """The rate of update `step` (from 0): a linear warm-up, then a cosine down to the final rate."""
    warmup = int(min(recipe.warmup_epochs, _MAX_WARMUP_SHARE * recipe.epochs) * steps_per_epoch)
    if step < warmup:
        return recipe.learning_rate * (step + 1) / warmup
    progress = (step - warmup) / (recipe.epochs * steps_per_epoch - warmup)
    floor = min(recipe.final_learning_rate, recipe.learning_rate)
    return floor + (recipe.learning_rate - floor) * (1 + math.cos(math.pi * progress)) / 2
