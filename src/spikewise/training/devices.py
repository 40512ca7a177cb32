"""Choosing where to train."""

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
