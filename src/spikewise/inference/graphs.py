"""CUDA graphs. At a small batch a GPU waits for launches, so a frozen model replays them as one."""

import functools
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor, nn

from spikewise.models.network import SpikingNetwork
from spikewise.nn import Fire
from spikewise.nn.backends import Fusable
from spikewise.ops.cuda.guard import summarise

LARGEST_BATCH = 16
MOST_VALUES = 2**22
"""About four scans at 2 mm. Beyond that, the kernels take longer than their launches."""
WARM_CALLS = 2
MOST_GRAPHS = 4
"""Each keeps the memory of one forward pass."""

Forward = Callable[[Tensor], Tensor]


_capturing = threading.Lock()


@functools.cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    # PyTorch deals streams out of a small pool for each priority. This one keeps clear of the loaders'.
    return torch.cuda.Stream(device, priority=-1)


def capture(forward: Forward, like: Tensor) -> Forward:
    """Record `forward` for inputs such as `like`."""
    inputs, graph = torch.zeros_like(like), torch.cuda.CUDAGraph()
    with _capturing, torch.cuda.device_of(like):
        stream = _capture_stream(like.device)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            forward(inputs)  # cuBLAS makes its workspace for a stream on first use.
            # Other threads may be loading the next batch meanwhile.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                outputs = forward(inputs)

    def replay(images: Tensor) -> Tensor:
        inputs.copy_(images)
        graph.replay()
        return outputs.clone()

    return replay


def is_replayable(model: nn.Module) -> bool:
    """A replay skips all Python, so it must not stand in for a user's own layers or neurons."""
    return type(model) is SpikingNetwork and all(
        type(layer).__module__.startswith(("spikewise.", "torch.nn."))
        and (not isinstance(layer, Fire) or layer.is_built_in)
        for layer in model.modules()
    )


class Recordings:
    def __init__(self) -> None:
        self.failed, self.lock = False, threading.Lock()
        self.calls: Counter[Hashable] = Counter()
        self.graphs: dict[Hashable, tuple[Forward, list[Tensor]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Recordings, ()  # A copy of the model records its own.


class GraphedNetwork(SpikingNetwork):
    """A network that replays the small batches that it meets often, once a replay has matched a real call."""

    recordings: Recordings
    layers: list[nn.Module]

    @classmethod
    def adopt(cls, network: Any) -> None:
        network.__class__ = cls
        network.recordings, network.layers = Recordings(), list(network.modules())[1:]

    def would_replay(self, images: Tensor) -> bool:
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or self.recordings.failed:
            return False
        if not (Fusable.interpreted or (images.is_cuda and not torch.cuda.is_current_stream_capturing())):
            return False
        if images.requires_grad or images.numel() > MOST_VALUES or images.shape[:1] > (LARGEST_BATCH,):
            return False
        return not any(
            each.training or each._forward_hooks or each._forward_pre_hooks for each in self.layers
        )

    def forward(self, images: Tensor) -> Tensor:
        if not self.would_replay(images):
            return super().forward(images)
        key, recordings = self._situation(images), self.recordings
        with recordings.lock, torch.no_grad():
            if key in recordings.graphs:
                return recordings.graphs[key][0](images)
            logits = super().forward(images)
            recordings.calls[key] += 1
            if recordings.calls[key] > WARM_CALLS and len(recordings.graphs) < MOST_GRAPHS:
                self._record(key, images, logits)
            return logits

    def _situation(self, images: Tensor) -> Hashable:
        """Everything that a recording fixes. The weights' address changes when the model is moved."""
        kind = images.device.type
        return (
            self.steps,
            images.shape,
            images.dtype,
            images.device,
            torch.cuda.current_stream(images.device) if images.is_cuda else None,
            torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind),
            torch.is_inference_mode_enabled(),
            next(self.parameters()).data_ptr(),
        )

    def _record(self, key: Hashable, images: Tensor, logits: Tensor) -> None:
        try:
            replay = capture(super().forward, images)
            torch.testing.assert_close(replay(images), logits, equal_nan=True, msg="its logits differ")
        except Exception as error:
            self.recordings.failed = True
            warnings.warn(
                "spikewise runs this model without CUDA graphs, because one failed its check "
                f"({summarise(error)}). Results are right, but small batches take longer.",
                RuntimeWarning,
                stacklevel=1,
            )
        else:
            # Holding the weights keeps the addresses that the graph reads from being reused.
            self.recordings.graphs[key] = replay, list(self.state_dict().values())
