"""The inner loop: one model, its optimiser and an epoch of updates."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from spikewise.data.samples import Samples
from spikewise.inference.tensor_file import Tensors, join_groups, take_group
from spikewise.nn import refresh_statistics, share_statistics
from spikewise.training.augment import augment
from spikewise.training.batches import batch_count, load_batches, split_batches
from spikewise.training.cells import has_cells
from spikewise.training.devices import uses_bf16
from spikewise.training.health import DivergedError, check_weights
from spikewise.training.objective import batch_loss, class_weights, create_optimizer, learning_rate
from spikewise.training.recipe import Recipe
from spikewise.training.team import ALONE, Team

# Statistics settle long before a large training set ends: after this many samples and this many batches.
_STATISTICS_SAMPLES = 256
_STATISTICS_BATCHES = 16
# Reading the loss makes the host wait for the device, so it is read this seldom, and when an epoch ends.
_STEPS_PER_CHECK = 100


class Trainer:
    """Everything random in an epoch follows from the seed and its number, so no generator has to be saved."""

    def __init__(
        self,
        model: nn.Module,
        recipe: Recipe,
        samples: Samples,
        labels: np.ndarray,
        num_classes: int,
        indices: np.ndarray,
        seed: int,
        team: Team = ALONE,
    ) -> None:
        self.model, self.recipe, self.samples, self.labels = model, recipe, samples, labels
        self.indices, self.seed, self.team = indices, seed, team
        self.device = next(model.parameters()).device
        # The cells' read-out is already fitted. Beside it, the tokens' would find nothing left to learn.
        self.cells: nn.Module | None = None
        if has_cells(model):
            self.cells, model.early_head = model.early_head, None  # type: ignore[assignment]
        if team.size > 1:
            share_statistics(model)
        self.bf16 = uses_bf16(recipe.precision, self.device)
        self.forward = _compiled(model) if recipe.compile else model
        self.optimizer = create_optimizer(model, recipe)
        self.steps_per_epoch = batch_count(len(indices), recipe.batch_size)
        self.average = [p.detach().clone() for p in model.parameters()] if recipe.average_epochs else []
        balanced = class_weights(torch.as_tensor(labels[indices]), num_classes)
        self.weights = (balanced if recipe.balance_classes else torch.ones(num_classes)).to(self.device)

    def train_epoch(self, epoch: int) -> float:
        """Run epoch number `epoch` (from 1) and return its mean loss."""
        rng = np.random.default_rng([self.seed, epoch])
        torch.manual_seed(int(rng.integers(2**63)) + self.team.rank)
        batches = split_batches(rng.permutation(self.indices), self.recipe.batch_size)
        shares = list(map(self.team.share, batches))
        labels = torch.as_tensor(self.labels[np.concatenate(shares)]).to(self.device)
        loaded = zip(
            load_batches(self.samples, shares, self.device),
            labels.split(list(map(len, shares))),
            batches,
            strict=True,
        )
        self.model.train()
        total = torch.zeros((), device=self.device)
        for step, (images, classes, batch) in enumerate(loaded, start=(epoch - 1) * self.steps_per_epoch):
            total.add_(self._backward(images, classes, len(images) / len(batch), epoch), alpha=len(batch))
            self._update(step)
            if (step + 1) % _STEPS_PER_CHECK == 0:
                self._mean_loss(total)
        loss = self._mean_loss(total)
        check_weights(self.model)
        return loss

    def _backward(self, images: Tensor, classes: Tensor, share: float, epoch: int) -> Tensor:
        """Leave the whole batch's gradients in the model, and return this process's part of its loss."""
        images, targets = augment(images, one_hot(classes, len(self.weights)).to(images), self.recipe, epoch)
        with torch.autocast(self.device.type, torch.bfloat16) if self.bf16 else nullcontext():
            logits = self.forward(images)
        loss = share * batch_loss(logits, targets, self.weights, self.recipe, epoch)
        loss.backward()
        self.team.sum_gradients(self.model)
        return loss.detach()

    def _mean_loss(self, total: Tensor) -> float:
        loss = self.team.sum(total).item() / len(self.indices)
        if not math.isfinite(loss):
            raise DivergedError(f"the loss is {loss}")
        return loss

    @torch.no_grad()
    def _update(self, step: int) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate(self.recipe, step, self.steps_per_epoch)
        self.optimizer.step()
        self.optimizer.zero_grad()
        # A plain mean at first, so that the random initial weights leave no trace; then a moving one.
        span = max(1, min(step + 1, self.recipe.average_epochs * self.steps_per_epoch))
        for average, parameter in zip(self.average, self.model.parameters(), strict=False):
            average.lerp_(parameter, 1 / span)

    @torch.no_grad()
    def finished_model(self) -> nn.Module:
        """A copy to score or ship: averaged weights, and statistics that belong to those weights."""
        model = copy.deepcopy(self.model)
        for average, parameter in zip(self.average, model.parameters(), strict=False):
            parameter.copy_(average)
        refresh_statistics(model, self.statistics_batches())
        if self.cells is not None:
            model.early_head = copy.deepcopy(self.cells)
            for parameter in model.get_submodule("head").parameters():
                parameter.mul_(self.recipe.token_share)
        return model.eval()

    def statistics_batches(self) -> Iterator[Tensor]:
        """Training samples without augmentation, shuffled so that no batch holds only one class."""
        shuffled = np.random.default_rng([self.seed, 0]).permutation(self.indices)
        batches = split_batches(shuffled, self.recipe.batch_size)
        count = max(_STATISTICS_BATCHES, math.ceil(_STATISTICS_SAMPLES / self.recipe.batch_size))
        return load_batches(self.samples, list(map(self.team.share, batches[:count])), self.device)

    def state(self) -> Tensors:
        """The tensors from which `restore` continues exactly."""
        groups = {
            f"optimizer.{index}": state for index, state in self.optimizer.state_dict()["state"].items()
        }
        average = {str(index): tensor for index, tensor in enumerate(self.average)}
        return join_groups({"model": self.model.state_dict(), "average": average, **groups})

    def restore(self, tensors: Tensors) -> None:
        self.model.load_state_dict(take_group(tensors, "model"))
        for index, average in enumerate(self.average):
            average.copy_(tensors[f"average.{index}"])
        moments: dict[int, Tensors] = {}
        for key, tensor in take_group(tensors, "optimizer").items():
            position, name = key.split(".")
            moments.setdefault(int(position), {})[name] = tensor
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})


def _compiled(model: nn.Module) -> Callable[[Tensor], Tensor]:
    torch.compiler.reset()  # It keeps only a few versions of each function, and earlier jobs used them up.
    return torch.compile(model)
