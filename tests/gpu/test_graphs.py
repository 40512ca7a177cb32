"""When a frozen model records and replays. A stand-in takes the place of CUDA's recording."""

import copy
import subprocess
import sys

import pytest
import torch

import spikewise as sw
from benchmarks.gpu_parity import MODELS, small_model
from spikewise.inference import graphs
from spikewise.nn.backends import Fusable
from spikewise.ops.cuda import guard


@pytest.fixture
def replays(monkeypatch):
    """The inputs of each replay, on a device whose kernels are off."""
    seen = []

    def capture(forward, like):
        return lambda images: seen.append(images) or forward(images)

    monkeypatch.setattr(Fusable, "interpreted", True)
    monkeypatch.setattr(guard, "failures", ["off"])
    monkeypatch.setattr(graphs, "capture", capture)
    return seen


def warmed():
    model, images = small_model("vt-snn-xnor", "cpu")
    frozen = sw.freeze(model)
    for _ in range(graphs.WARM_CALLS + 1):
        frozen(images)
    return model.eval(), frozen, images


def test_only_a_repeated_small_batch_is_replayed(replays):
    model, frozen, images = warmed()
    replays.clear()
    rule = sw.FixedSteps(2)
    torch.testing.assert_close(sw.infer(frozen, images, rule).logits, sw.infer(model, images, rule).logits)
    assert len(replays) == 1
    frozen(images[:2])
    for _ in range(graphs.WARM_CALLS + 2):
        frozen(images.repeat(graphs.LARGEST_BATCH, 1, 1, 1))
    assert len(replays) == 1


def test_a_replay_never_skips_hooks_gradients_or_new_weights(replays):
    _, frozen, images = warmed()
    replays.clear()
    assert frozen(images.clone().requires_grad_()).requires_grad
    with frozen.head.register_forward_hook(lambda layer, inputs, output: output + torch.inf):
        assert frozen(images).isinf().all()
    duplicate = copy.deepcopy(frozen)
    assert not duplicate.recordings.graphs
    assert torch.equal(duplicate(images), frozen.double().float()(images))
    assert not replays


def test_a_users_neuron_is_never_recorded(replays):
    def neuron(threshold):
        return lambda current, membrane: (current.relu(), membrane)

    frozen = sw.freeze(sw.create_model("vt-snn-xnor", **MODELS["vt-snn-xnor"], neuron=neuron))
    assert not isinstance(frozen, graphs.GraphedNetwork)


def stale(forward, like):
    logits = forward(torch.zeros_like(like))
    return lambda images: logits


def refused(forward, like):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(("capture", "cause"), [(stale, "logits differ"), (refused, "not permitted")])
def test_a_bad_graph_is_dropped_with_one_message(replays, monkeypatch, capture, cause):
    monkeypatch.setattr(graphs, "capture", capture)
    with pytest.warns(RuntimeWarning, match=cause) as caught:
        model, frozen, images = warmed()
        logits = frozen(images)
    assert len(caught) == 1
    torch.testing.assert_close(logits, model(images))


@pytest.mark.slow
def test_without_triton_one_message_names_the_extra():
    program = """
import sys; sys.modules["triton"] = None
import torch, spikewise as sw
sw.nn.backends.Fusable.interpreted = True
for width in (3, 4):
    assert sw.nn.Fire()(torch.full((1, 2, width), 2.0)).all()
"""
    result = subprocess.run(
        [sys.executable, "-Walways", "-c", program], capture_output=True, text=True, check=True
    )
    assert result.stderr.count('pip install ".[gpu]"') == 1
