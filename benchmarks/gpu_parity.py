"""The GPU's kernels against the reference, with no test framework. Each check takes a device.

On "cpu" they need TRITON_INTERPRET=1. `python -m benchmarks.gpu` and the test suite both run them.
"""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

import spikewise as sw
from benchmarks.weights import exact_copy, on_grid, set_firing_rates
from spikewise.inference.loop import replay, running_mean
from spikewise.nn import LIF, Sigmoid, reference_path
from spikewise.nn.backends import Fusable
from spikewise.ops.cuda import guard
from spikewise.ops.cuda.parity import compare_attention, compare_leaf, require_close

BF16, F16 = torch.bfloat16, torch.float16
ODD_NEURON = LIF(tau=3.0, threshold=0.7, surrogate=Sigmoid(2.5))
TINY = {"width": 8, "depth": 1, "heads": 2, "steps": 3, "mlp_ratio": 1, "in_channels": 1, "num_classes": 3}
MODELS = {
    "vt-snn": TINY | {"input_shape": (5, 6, 7), "pools": ("max", "max"), "attention_threshold": 0.1},
    "vt-snn-xnor": TINY | {"input_shape": (10, 9)},
    "spike-driven-transformer": TINY | {"input_shape": (7, 6), "pools": ("none", "max")},
}


@contextmanager
def kernels_on(device: str) -> Iterator[None]:
    """A fall back to the reference is an error here, and synapses add up exactly."""
    before, Fusable.interpreted = Fusable.interpreted, device == "cpu"
    try:
        with warnings.catch_warnings(), torch.backends.cudnn.flags(enabled=False):
            warnings.filterwarnings("error", "spikewise runs")
            assert not guard.failures, guard.failures
            yield
    finally:
        Fusable.interpreted = before


def small_model(name: str, device: str, batch: int = 3) -> tuple[nn.Module, Tensor]:
    torch.manual_seed(0)
    model = sw.create_model(name, **MODELS[name]).to(device)
    images = on_grid(torch.randn(batch, 1, *model.settings.input_shape)).to(device)
    set_firing_rates(model, images, 0.3)
    return model, images


def compare_steps(model: nn.Module, images: Tensor, compiler: str | None = None) -> None:
    """Logits, gradients and running statistics after one pass."""
    twin = copy.deepcopy(model)
    found = (torch.compile(model, fullgraph=True, backend=compiler) if compiler else model)(images)
    with reference_path(twin):
        wanted = twin(images)
    assert guard.passed, "no kernel ran"
    require_close("the logits", found, wanted)
    grad = torch.randn_like(wanted)
    found.backward(grad)
    wanted.backward(grad)
    ours, theirs = (torch.cat([p.grad.flatten() for p in each.parameters()]) for each in (model, twin))
    require_close("the gradients", ours, theirs)
    for name, buffer in twin.named_buffers():
        require_close(name, model.get_buffer(name), buffer)


def training(device: str, name: str, compiled: bool = False) -> None:
    compiler = ("aot_eager" if device == "cpu" else "inductor") if compiled else None
    compare_steps(*small_model(name, device), compiler)


def autocast(device: str) -> None:
    """The reference rounds its norm's output to bfloat16, so a few spikes may differ."""
    model, images = small_model("vt-snn", device)
    with torch.autocast(torch.device(device).type, BF16):
        found, logits = model.encode(images), model(images)
        with reference_path(model):
            wanted = model.encode(images)
    logits.square().sum().backward()
    assert found.dtype == BF16 and (found != wanted).float().mean() < 0.02
    assert all(p.grad.dtype == torch.float32 and p.grad.isfinite().all() for p in model.parameters())


@torch.no_grad()
def inference(device: str, name: str) -> None:
    """Frozen, and step by step with early exit. On a GPU, the later calls replay a graph."""
    model, images = small_model(name, device, batch=6)
    model = exact_copy(model)
    frozen = sw.freeze(model)
    for _ in range(1 if device == "cpu" else 5):
        images = images.roll(1, 0)
        with reference_path(model):
            wanted = model(images)
        require_close("the frozen logits", frozen(images), wanted)
    assert device == "cpu" or frozen.recordings.graphs, "no graph was recorded"
    confidences = running_mean(wanted)[0].softmax(-1).amax(-1)
    rule = sw.Confidence(float(confidences.min() + confidences.max()) / 2)
    found, expected = sw.infer(model, images, rule), replay(wanted, rule)
    assert len(expected.steps.unique()) > 1 and torch.equal(found.steps, expected.steps)
    require_close("the logits at the exit", found.logits, expected.logits)


def many_sums(device: str) -> None:
    """More partial sums than one tile holds, of values whose variance float32 would lose."""
    from spikewise.ops.norm.cuda import statistics

    values = 1000 + torch.randn(1, 70_001, 4, generator=torch.Generator().manual_seed(0)) / 10
    mean, variance = statistics(values.to(device), nn.BatchNorm1d(4).to(device))
    require_close("the mean", mean, values.double().mean((0, 1)), 1e-6)
    require_close("the variance", variance, values.double().var((0, 1), correction=0))


def far_offsets(device: str) -> None:
    """On a GPU the last sample lies past 2³¹ values, which takes 10 GB. It must get what it gets alone."""
    from spikewise.ops.cuda.autograd import norm_fire_pool

    batch, side = (2, 4) if device == "cpu" else (257, 64)
    whole = torch.randn(4, batch, side, side, side, 8, dtype=BF16, device=device).add_(1)
    results = []
    for current in (whole[:, -1:].clone().requires_grad_(), whole.requires_grad_()):
        spikes, _ = norm_fire_pool(current, None, LIF(), "max", 4, BF16)
        (grad,) = torch.autograd.grad(spikes, current, torch.ones_like(spikes))
        results.append((spikes[:, -1], grad[:, -1]))
    assert all(map(torch.equal, *results))


def leaf(
    shape: tuple[int, ...], steps: int, pool: str | None, norm: str | None, **options: object
) -> Callable:
    return partial(compare_leaf, shape=shape, steps=steps, pool=pool, norm_mode=norm, **options)


KERNELS = {
    "neuron alone": leaf((4, 3, 130), 4, None, None, neuron=ODD_NEURON),
    "one step, one channel": leaf((1, 2, 9, 1), 1, None, "batch", momentum=None),
    "tokens": leaf((4, 2, 21, 96), 4, None, "batch", neuron=LIF(tau=None)),
    "held current, max pool, 3D": leaf((1, 2, 5, 6, 7, 8), 4, "max", "batch"),
    "max pool, 3D, flat": leaf((2, 3, 4, 1, 2, 3), 2, "max", "stored"),
    "max pool, 2D, long train": leaf((9, 2, 6, 5, 3), 9, "max", "batch"),
    "count pool, 3D": leaf((3, 2, 3, 4, 5, 12), 3, "count", "batch", neuron=ODD_NEURON),
    "held current, count pool, 2D, longest train": leaf((1, 2, 5, 4, 2), 32, "count", "stored"),
    "bfloat16, max pool": leaf((4, 2, 7, 8, 16), 4, "max", "batch", dtype=BF16, spike_dtype=BF16),
    "float16": leaf((4, 2, 9, 24), 4, None, "batch", dtype=F16, spike_dtype=F16),
    "membranes in and out": leaf((2, 2, 4, 5, 70), 2, "max", "stored", purpose="stepwise"),
    "many partial sums": many_sums,
    "far offsets": far_offsets,
    "attention, narrow heads": partial(compare_attention, shape=(2, 2, 3, 4, 5, 48), heads=2),
    "attention, dot product": partial(compare_attention, shape=(1, 2, 1, 15), heads=1, alpha=0.0),
    "attention, bfloat16": partial(compare_attention, shape=(1, 1, 300, 192), heads=2, dtype=BF16),
    "attention, graded input": partial(compare_attention, shape=(1, 1, 33, 192), heads=1, graded=True),
}
CHECKS = (
    KERNELS
    | {f"training {name}": partial(training, name=name) for name in MODELS}
    | {f"inference {name}": partial(inference, name=name) for name in ("vt-snn", "vt-snn-xnor")}
    | {"autocast": autocast, "compiled": partial(training, name="vt-snn-xnor", compiled=True)}
)


def run(name: str, device: str) -> None:
    with kernels_on(device):
        CHECKS[name](device)
