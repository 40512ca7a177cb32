"""The usual estimate of energy on neuromorphic hardware, without memory traffic or neuron updates."""

import numpy as np
from torch import Tensor, nn

from spikewise.probes.activity import Activity, observe

# Float32 at 45 nm (Horowitz, ISSCC 2014).
ADDITION_MJ = 0.9e-9
MULTIPLY_ADD_MJ = 4.6e-9


def step_energy(activity: Activity) -> np.ndarray:
    """A layer's millijoules for each sample and step, [B, T]."""
    return ADDITION_MJ * activity.additions + MULTIPLY_ADD_MJ * activity.multiply_adds


def sample_energy(model: nn.Module, images: Tensor) -> np.ndarray:
    """Estimated millijoules [B, T]: entry [b, t] is what sample b has cost if it exits after step t + 1."""
    parts = [np.sum(list(map(step_energy, layers.values())), axis=0) for _, layers in observe(model, images)]
    return np.concatenate(parts).cumsum(axis=1)
