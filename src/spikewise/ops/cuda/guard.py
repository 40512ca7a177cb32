"""The way into the Triton kernels: none runs on a user's data before it has matched the reference here.

Each function returns None where the caller must run the reference. This file does not need Triton.
"""

import warnings
from concurrent.futures import ThreadPoolExecutor
from operator import index
from typing import Any

import torch
from torch import Tensor

from spikewise.ops.cuda import parity
from spikewise.ops.pool.reference import Pool

MOST_STEPS = 32
"""A train is packed into one integer, and its charges are kept in registers."""
WIDEST_HEAD = 64
SMALL_SPACE = (3, 6, 7)

passed: set[tuple[Any, ...]] = set()
failures: list[str] = []


def try_leaf(
    current: Tensor, norm: Any, neuron: Any, pool: Pool | None, steps: int, membrane: Tensor | None
) -> tuple[Tensor, Tensor | None] | None:
    """Batch norm, the built-in neuron and a pool. With a `membrane`, it gives the next one too."""
    dims = 1 if pool is None else current.ndim - 3
    if steps > MOST_STEPS or len(current) not in (1, steps) or current.ndim < 2 or not 1 <= dims <= 3:
        return None
    if current.numel() <= current.shape[-1] and norm is not None and norm.training:
        return None  # Batch norm has its own error for a single value.
    if membrane is not None and (membrane.shape != current.shape[1:] or torch.is_grad_enabled()):
        return None
    device = current.device
    autocast = torch.is_autocast_enabled(device.type)
    dtype = torch.get_autocast_dtype(device.type) if autocast else current.dtype
    shape = index(len(current)), 3, *SMALL_SPACE[-dims:], index(current.shape[-1])
    mode = None if norm is None else "batch" if norm.training else "stored"
    purpose = "stepwise" if membrane is not None else _purpose()
    if not _sound("leaf", device, shape, index(steps), pool, mode, purpose, current.dtype, dtype):
        return None
    from spikewise.ops.cuda.autograd import norm_fire_pool

    return norm_fire_pool(current, norm, neuron, pool, steps, dtype, membrane)


def try_attention(
    qkv: Tensor, heads: int, alpha: float, gain: float | Tensor, shift: float | Tensor
) -> Tensor | None:
    shape = 1, 2, 41, index(qkv.shape[-1])
    if shape[-1] > 3 * heads * WIDEST_HEAD:
        return None
    if not _sound("attention", qkv.device, shape, index(heads), _purpose(), qkv.dtype):
        return None
    from spikewise.ops.cuda.autograd import attention

    return attention(qkv, heads, alpha, gain, shift)


def _purpose() -> str:
    return "backward" if torch.is_grad_enabled() else "forward"


def _sound(operation: str, device: torch.device, *case: Any) -> bool:
    """Whether this variant of the kernels works on this device. One failure stops all of them."""
    if failures or torch.compiler.is_exporting():
        return False
    if (operation, device, case) not in passed:
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return False
        try:
            # A new thread has none of the caller's autocast, inference mode or hooks on saved tensors.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(_compare, operation, device, case).result()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            _give_up(operation, device, error)
            return False
        passed.add((operation, device, case))
    return True


# What `torch.compiler.assume_constant_result` does, without its second of importing the compiler.
_sound._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _compare(operation: str, device: torch.device, case: tuple[Any, ...]) -> None:
    # Autograd's own thread may be the one that is waiting for this.
    with torch.autograd.set_multithreading_enabled(False):
        getattr(parity, f"compare_{operation}")(str(device), *case)


def _give_up(operation: str, device: torch.device, error: Exception) -> None:
    if isinstance(error, ModuleNotFoundError) and error.name == "triton":
        cause = 'Triton is not installed (run `pip install ".[gpu]"` in the clone)'
    else:
        cause = f"its {operation} kernel failed a check on {device} ({summarise(error)})"
    failures.append(cause)
    warnings.warn(
        f"spikewise runs plain PyTorch in place of its GPU kernels, because {cause}. "
        "Results are right, but take more time and memory.",
        RuntimeWarning,
        stacklevel=1,
    )


def summarise(error: Exception) -> str:
    """One line. A compiler's message ends with its cause."""
    last_line = str(error).strip().rpartition("\n")[2]
    return f"{type(error).__name__}: {last_line[:200]}"
