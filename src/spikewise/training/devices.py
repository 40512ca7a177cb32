"""Choosing where to run, and in which precision."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from spikewise.errors import SpikewiseError


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    """The device called `name`: auto (CUDA if there is one, else the CPU), cpu, cuda, cuda:N or mps."""
    name = str(name)
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name == "auto":
        return torch.device("cuda" if gpus else "cpu")
    present = ["cpu", *(["cuda", *gpus] if gpus else [])]
    if torch.backends.mps.is_available():
        present.append("mps")
    if name not in present:
        raise SpikewiseError(
            f"--device {name}: PyTorch {torch.__version__} finds no such device here. "
            f"Use one of auto, {', '.join(present)}; a GPU needs its driver and a PyTorch build for it."
        )
    return torch.device(name)


def resolve_devices(name: str, count: int) -> list[torch.device]:
    """A device for each of `count` processes: the first GPUs, or the CPU for all."""
    device = resolve_device(name)
    if count == 1 or device.type == "cpu":
        return [device] * count
    if device != torch.device("cuda"):
        raise SpikewiseError(
            f"--device {name} is one device, but --devices asks for {count}. "
            "Use --device cuda, and choose GPUs with CUDA_VISIBLE_DEVICES."
        )
    if count > (present := torch.cuda.device_count()):
        raise SpikewiseError(
            f"--devices {count}: PyTorch finds only {present} here. Ask for fewer, or give the job more GPUs."
        )
    return [torch.device("cuda", index) for index in range(count)]


def current_device(device: torch.device) -> AbstractContextManager[Any]:
    """Kernels, streams and pinned memory go to the thread's current GPU, wherever their tensors are."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def uses_bf16(precision: str, device: torch.device) -> bool:
    """`auto` takes bf16 on a GPU that has it in hardware: Ampere or later."""
    with current_device(device):
        native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return precision == "bf16" or (precision == "auto" and native)
