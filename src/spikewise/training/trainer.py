"""The inner loop: one model, its optimiser and an epoch of updates."""

import copy
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from spikewise.data.samples import Samples
from spikewise.inference.tensor_file import Tensors, join_groups, take_group
from spikewise.nn import refresh_statistics
from spikewise.training.augment import augment
from spikewise.training.batches import batch_count, load_batches, split_batches
from spikewise.training.health import DivergedError, check_weights
from spikewise.training.objective import batch_loss, class_weights, create_optimizer, learning_rate
from spikewise.training.recipe import Recipe

# Statistics settle long before a large training set ends: after this many samples and this many batches.
_STATISTICS_SAMPLES = 256
_STATISTICS_BATCHES = 16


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
    ) -> None:
        self.model, self.recipe, self.samples, self.labels = model, recipe, samples, labels
        self.indices, self.seed = indices, seed
        self.device = next(model.parameters()).device
        self.optimizer = create_optimizer(model, recipe)
        self.steps_per_epoch = batch_count(len(indices), recipe.batch_size)
        self.average = [p.detach().clone() for p in model.parameters()] if recipe.average_epochs else []
        balanced = class_weights(torch.as_tensor(labels[indices]), num_classes)
        self.weights = (balanced if recipe.balance_classes else torch.ones(num_classes)).to(self.device)

    def train_epoch(self, epoch: int) -> float:
        """Run epoch number `epoch` (from 1) and return its mean loss."""
        rng = np.random.default_rng([self.seed, epoch])
        torch.manual_seed(rng.integers(2**63))
        batches = split_batches(rng.permutation(self.indices), self.recipe.batch_size)
        loaded = zip(batches, load_batches(self.samples, batches, self.device), strict=True)
        self.model.train()
        total = 0.0
        for step, (indices, images) in enumerate(loaded, start=(epoch - 1) * self.steps_per_epoch):
            targets = one_hot(torch.as_tensor(self.labels[indices]), len(self.weights)).to(images)
            images, targets = augment(images, targets, self.recipe, epoch)
            loss = batch_loss(self.model(images), targets, self.weights, self.recipe, epoch)
            if not loss.isfinite():
                raise DivergedError(f"the loss is {loss.item()}")
            loss.backward()
            self._update(step)
            total += loss.item() * len(indices)
        check_weights(self.model)
        return total / len(self.indices)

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
        return model.eval()

    def statistics_batches(self) -> Iterator[Tensor]:
        """Training samples without augmentation, shuffled so that no batch holds only one class."""
        count = max(_STATISTICS_SAMPLES, _STATISTICS_BATCHES * self.recipe.batch_size)
        chosen = np.random.default_rng([self.seed, 0]).permutation(self.indices)[:count]
        return load_batches(self.samples, split_batches(chosen, self.recipe.batch_size), self.device)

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
