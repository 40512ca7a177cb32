"""A table of a model's layers: firing rates, operations and energy, as means over samples."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn

from spikewise.errors import SpikewiseError
from spikewise.inference.exits import ExitRule
from spikewise.inference.loop import replay
from spikewise.probes.activity import Activity, observe
from spikewise.probes.energy import step_energy


@dataclass(frozen=True)
class Profile:
    layers: list[dict[str, Any]]
    """A row for each layer, with the columns of `layers.csv` that apply to it."""
    steps: np.ndarray
    """The step at which each sample exits."""

    def total(self, column: str) -> float:
        return sum(row[column] for row in self.layers)


def profile_layers(model: nn.Module, batches: Iterable[Tensor], exit: ExitRule | None = None) -> Profile:
    """Firing rates over all steps, and each sample's cost up to its exit.

    With `exit`, the model must return logits [T, B, classes]. Without, every sample runs all steps.
    """
    labels: dict[str, dict[str, Any]] = {}
    sums: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    steps: list[int] = []
    for outputs, layers in (part for images in batches for part in observe(model, images)):
        batch, last = next(iter(layers.values())).additions.shape
        exits = np.full(batch, last) if exit is None else replay(outputs, exit).steps.cpu().numpy()
        steps.extend(exits.tolist())
        ran = np.arange(last) < exits[:, None]
        for name, activity in layers.items():
            labels[name] = {"layer": name, "kind": type(activity.layer).__name__, **activity.affine}
            for column, values in _columns(activity, ran).items():
                sums[name][column] += float(values.sum())
    if not steps:
        raise SpikewiseError("There are no samples to profile. Pass at least one batch of images.")
    rows = [
        labels[name] | {column: total / len(steps) for column, total in sums[name].items()} for name in sums
    ]
    return Profile(rows, np.array(steps))


def _columns(activity: Activity, ran: np.ndarray) -> dict[str, np.ndarray]:
    energy = step_energy(activity)
    return activity.rates | {
        "additions": activity.additions[ran],
        "multiply_adds": activity.multiply_adds[ran],
        "energy_mj": energy[ran],
        "energy_mj_all_steps": energy,
    }
