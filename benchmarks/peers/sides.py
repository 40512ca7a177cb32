"""Each library's way to run a batch, for inference and for training."""

import io
import warnings
from collections.abc import Callable
from functools import partial

import torch
from spikingjelly.activation_based.base import MemoryModule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from benchmarks.peers.neurons import PlainNeuron, SnnTorchNeuron
from benchmarks.peers.spikformer import Design, build_peer, layers_of
from benchmarks.peers.unit import for_inference

Side = Callable[[], Tensor]
"""Does the work once and returns the logits [T, B, classes]."""

OURS = "spikewise"
PEERS = {
    "spikingjelly": "SpikingJelly",
    "compiled": "SpikingJelly, torch.compile",
    "snntorch": "snnTorch",
    "onnx": "ONNX Runtime",
    "sfcn": "SFCN in PyTorch",
}


def inference(network: nn.Module, images: Tensor) -> Side:
    return torch.no_grad()(_from_rest(network, images))


def training_step(network: nn.Module, images: Tensor) -> Side:
    """Forward, backward and AdamW. The rate is zero, so that the firing rates stay as they were measured."""
    forward = _from_rest(network.train(), images)
    optimizer = torch.optim.AdamW(network.parameters(), lr=0, fused=True)
    labels = torch.arange(len(images)) % 2

    def step() -> Tensor:
        optimizer.zero_grad()
        logits = forward()
        cross_entropy(logits.mean(0), labels).backward()
        optimizer.step()
        return logits.detach()

    return step


def peer_side(peer: str, design: Design, ours: nn.Module, images: Tensor, training: bool) -> Side:
    """Our model in another library."""
    if peer == "onnx":
        return _onnx_inference(for_inference(build_peer(design, ours, PlainNeuron, step_mode="s")), images)
    network = build_peer(design, ours, SnnTorchNeuron) if peer == "snntorch" else build_peer(design, ours)
    if peer == "compiled":
        # Freezing lets the compiler lay out the weights ahead of time.
        network.compile(dynamic=False, options={"freezing": not training})
    return training_step(network, images) if training else inference(for_inference(network), images)


def _from_rest(network: nn.Module, images: Tensor) -> Side:
    stateful = layers_of(network, MemoryModule)

    def forward() -> Tensor:
        logits = network(images)
        for neurons in stateful:
            neurons.reset()
        return logits

    return forward


def _onnx_inference(network: nn.Module, images: Tensor) -> Side:
    import onnxruntime

    exported = io.BytesIO()
    # Tracing takes seconds where the newer exporter takes minutes, and the shapes are fixed anyway.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, (images,), exported, input_names=["images"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads would otherwise keep spinning into the next side's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(exported.getvalue(), options, providers=["CPUExecutionProvider"])
    run = partial(session.run, None, {"images": images.numpy()})
    return lambda: torch.from_numpy(run()[0])
