"""Weights that are fair to time, and that let two libraries be compared exactly."""

import copy
from functools import partial

import torch
from torch import Tensor, nn

from spikewise.nn import Leaf, reference_path, refresh_statistics
from spikewise.ops.neuron.reference import lif

TRAINED_RATE = 0.15
"""Trained spiking transformers fire at about this rate (Table 6 of the α-XNOR supplement)."""

_TOLERANCE = 1e-4
_GRID = 256
_TUNING_NEURONS = 20_000


def set_firing_rates(model: nn.Module, images: Tensor, rate: float) -> None:
    """Shift each batch norm until its neurons fire at `rate`: untrained, a network can be all but silent."""
    leaves = [leaf for leaf in model.modules() if isinstance(leaf, Leaf) and leaf.norm and leaf.fire]
    hooks = [leaf.fire.register_forward_pre_hook(partial(_shift_to_rate, leaf, rate)) for leaf in leaves]
    with reference_path(model):
        refresh_statistics(model, [images])
    for hook in hooks:
        hook.remove()


def _shift_to_rate(leaf: Leaf, rate: float, _: nn.Module, arguments: tuple) -> tuple:
    current, *rest = arguments
    neurons = current.flatten(1)
    sample = neurons[:, torch.randint(neurons.shape[1], (_TUNING_NEURONS,))]
    shift = 0.0
    for halving in range(12):
        too_quiet = lif(sample + shift, None, leaf.neuron)[0].mean() < rate
        shift += (4 if too_quiet else -4) / 2**halving
    leaf.norm.bias += shift
    return current + shift, *rest


def on_grid(values: Tensor) -> Tensor:
    return (values * _GRID).round() / _GRID


@torch.no_grad()
def exact_copy(model: nn.Module) -> nn.Module:
    """An eval-mode copy whose sums are exact in float32, in any order, for images that are `on_grid`.

    One rounding difference can flip a spike, and one spike can change the logits. So batch norm's scale
    moves into the weights, and those are rounded to multiples of 1/256.
    """
    exact = copy.deepcopy(model).eval()
    for leaf in (leaf for leaf in exact.modules() if isinstance(leaf, Leaf)):
        if (norm := leaf.norm) is not None:
            scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
            leaf.weight *= scale.view(-1, *[1] * (leaf.weight.ndim - 1))
            if leaf.bias is not None:
                leaf.bias *= scale
            norm.bias -= scale * norm.running_mean
            norm.eps = 1 / _GRID
            norm.weight.fill_(1)
            norm.running_mean.zero_()
            norm.running_var.fill_(1 - norm.eps)
        for parameter in leaf.parameters():
            parameter.copy_(on_grid(parameter))
    return exact


def require_agreement(name: str, ours: Tensor, theirs: Tensor) -> float:
    """Stop rather than time a side that computes something else. Both logits come from an `exact_copy`.

    Returns the median sample's largest difference, as a share of the largest logit. The median, because
    α-XNOR's gain is on no grid, so a rare sample may still have a flipped spike.
    """
    found = ((ours - theirs).abs().amax((0, 2)).median() / ours.abs().max()).item()
    if not found <= _TOLERANCE:
        raise SystemExit(
            f"{name}: the logits differ from ours by {found:.2g} of their size, so nothing is timed."
        )
    return found
