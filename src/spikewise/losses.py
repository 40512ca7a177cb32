"""The Fisher evidential loss (Deng et al., ICML 2023), with which VT-SNN is trained."""

import math
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import one_hot, softplus

from spikewise.errors import SpikewiseError


def concentration(logits: Tensor) -> Tensor:
    """The Dirichlet's parameters, a = softplus(logits) + 1, in at least float32."""
    return softplus(logits.to(torch.promote_types(logits.dtype, torch.float32))) + 1


def uncertainty(logits: Tensor) -> Tensor:
    """classes / sum(a) over the last axis: 1 with no evidence, towards 0 with much."""
    return logits.shape[-1] / concentration(logits).sum(-1)


def fisher_evidential_loss(
    concentration: Tensor,
    target: Tensor,
    fisher_weight: float = 0.01,
    kl_weight: float = 1.0,
    reduction: Literal["mean", "sum", "none"] = "mean",
) -> Tensor:
    """mse - fisher_weight * logdet + kl_weight * kl, for a Dirichlet over the classes.

    `concentration` is [..., B, classes]. `target` holds integer class indices [B], or floating-point class
    probabilities [B, classes] as mixup and label smoothing give. Leading axes, such as time, broadcast.
    """
    if reduction not in ("mean", "sum", "none"):
        raise SpikewiseError(f"reduction is {reduction!r}. Choose 'mean', 'sum' or 'none'.")
    # With much evidence the determinant and the divergence are small differences of huge terms.
    # Apple's GPUs have no float64, so there these few numbers go through the CPU.
    device = concentration.device
    a = (concentration.cpu() if device.type == "mps" else concentration).double()
    y = _class_probabilities(target.to(a.device), classes=a.shape[-1]).to(a.dtype)
    total = a.sum(-1, keepdim=True)
    p = a / total
    information = torch.polygamma(1, a)

    mse = (((y - p) ** 2 + p * (1 - p) / (total + 1)) * information).sum(-1)
    correction = 1 - (torch.polygamma(1, total) / information).sum(-1)
    logdet = information.log().sum(-1) + correction.clamp_min(torch.finfo(a.dtype).eps).log()
    kl = _divergence_from_uniform(y + (1 - y) * a)

    losses = mse - fisher_weight * logdet + kl_weight * kl
    losses = losses.to(torch.promote_types(concentration.dtype, torch.float32)).to(device)
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()


def _class_probabilities(target: Tensor, classes: int) -> Tensor:
    if not target.is_floating_point():
        return one_hot(target.long(), classes)
    if target.shape[-1:] != (classes,):
        raise SpikewiseError(
            f"A floating-point target holds a probability for each of the {classes} classes, but its shape "
            f"is {tuple(target.shape)}. Pass class indices as integers."
        )
    return target


def _divergence_from_uniform(a: Tensor) -> Tensor:
    """KL(Dir(a) || Dir(1)) over the last axis."""
    total = a.sum(-1, keepdim=True)
    per_class = (a - 1) * (a.digamma() - total.digamma()) - a.lgamma()
    return per_class.sum(-1) + total.squeeze(-1).lgamma() - math.lgamma(a.shape[-1])
