"""Our models against builds of them from other libraries' layers."""

from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from spikingjelly.activation_based import op_counter

import spikewise as sw
from benchmarks.inputs import synthetic_images
from benchmarks.peers.sides import inference, peer_side
from benchmarks.peers.spikformer import DESIGNS, build_peer, layers_of
from benchmarks.peers.swapped import swap_layers
from benchmarks.peers.unit import Unit, for_inference
from benchmarks.weights import exact_copy, require_agreement, set_firing_rates

pytestmark = pytest.mark.slow

NARROW = {"width": 32, "depth": 2, "heads": 2}
# So high that attention fires even with few tokens.
RATE = 0.4


def active(name, shape, batch=2, **settings):
    """A model in which every layer fires, with weights on a grid, and images for it."""
    torch.manual_seed(0)
    images = synthetic_images(batch, shape)
    model = sw.create_model(name, in_channels=shape[0], input_shape=shape[1:], **settings)
    set_firing_rates(model, images, RATE)
    return exact_copy(model), images


def with_design(name):
    """`vt-snn` as published, or a narrow 2D model."""
    settings, shape = ({}, (1, 33, 34, 18)) if name == "vt-snn" else (NARROW, (3, 16, 20))
    model, images = active(name, shape, **settings)
    assert min(sw.probes.firing_rates(model, [images]).values()) > 0.005
    return model, replace(DESIGNS[name], **settings), images


def logits_and_gradients(network, images):
    logits = network(images := images.clone().requires_grad_())
    weights = torch.linspace(-1, 2, logits.numel()).view_as(logits)
    return logits, torch.autograd.grad((logits * weights).sum(), [images, *network.parameters()])


def assert_same_gradients(ours, theirs):
    # Batch norm cancels a bias's gradient, and leaves rounding on the scale of its weight's.
    for at, (our, their) in enumerate(zip(ours, theirs, strict=True)):
        scale = max(gradient.norm() for gradient in theirs[max(0, at - 1) : at + 1])
        assert scale > 0 and (our - their).norm() <= 1e-3 * (scale if our.ndim == 1 else their.norm()), at


@pytest.mark.parametrize("path", ["reference", "fused"])
@pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
@pytest.mark.parametrize("name", DESIGNS)
def test_logits_and_gradients_match_spikingjelly(name, training, path):
    model, design, images = with_design(name)
    if training:
        # Batch statistics are on no grid. A spike flips only if a membrane is within rounding of its
        # threshold, which is unlikely among this few neurons.
        images = images[..., ::2, ::2]
        set_firing_rates(model, images, RATE)
    peer = build_peer(design, model.train(training))
    with sw.nn.reference_path(model) if path == "reference" else nullcontext():
        logits, gradients = logits_and_gradients(model, images)
    their_logits, their_gradients = logits_and_gradients(peer, images)
    torch.testing.assert_close(logits, their_logits, rtol=0, atol=1e-5)
    assert_same_gradients(gradients, their_gradients)


@pytest.mark.parametrize("peer", ["spikingjelly", "snntorch", "onnx"])
@pytest.mark.parametrize("name", ["vt-snn", "xnor-vit-4-384"])
def test_the_frozen_model_matches_each_peer(name, peer):
    model, design, images = with_design(name)
    theirs = peer_side(peer, design, model, images, training=False)
    for _ in range(2):  # The second call finds no membrane left over.
        torch.testing.assert_close(sw.freeze(model)(images), theirs(), rtol=0, atol=1e-5)


def test_the_benchmarks_check_notices_one_wrong_setting():
    model, design, images = with_design("vt-snn")
    wrong = peer_side("spikingjelly", replace(design, attention_threshold=0.9), model, images, training=False)
    with pytest.raises(SystemExit, match="nothing is timed"):
        require_agreement("peer", sw.freeze(model)(images), wrong())


@pytest.mark.parametrize(
    ("name", "shape", "settings"),
    [
        ("vt-snn-xnor", (1, 11, 13, 9), NARROW | {"pools": ("count", "max", "none")}),
        ("vt-snn", (3, 21, 19), NARROW | {"wiring": "printed"}),
        ("spike-driven-transformer", (3, 21, 19), NARROW),
        ("xnor-swin-384", (3, 65, 47), NARROW),
        ("sew-resnet", (1, 17, 19, 18), {"width": 6}),
    ],
)
def test_every_family_matches_its_swapped_copy(name, shape, settings):
    model, images = active(name, shape, **settings)
    peer = swap_layers(model)
    assert not layers_of(peer, sw.nn.Leaf) and not layers_of(peer, sw.nn.Fire)
    logits = sw.freeze(model)(images)
    assert not torch.equal(logits[:, 0], logits[:, 1])
    torch.testing.assert_close(logits, inference(for_inference(peer), images)(), rtol=0, atol=1e-5)


def test_operation_counts_match_spikingjellys_counters():
    model, design, images = with_design("vt-snn")
    peer = for_inference(build_peer(design, model))
    ours = [row for row in sw.probes.profile_layers(model, [images]).layers if row["kind"] == "Leaf"]
    compared = 0
    for unit, row, inputs in zip(layers_of(peer, Unit), ours, inputs_of_units(peer, images), strict=True):
        # Its counters know only zeros and ones, so counts go in as that many layers of spikes.
        is_counts = row["additions"] > 0
        parts = [(inputs > level).float() for level in range(int(inputs.max()))] if is_counts else [inputs]
        counters = [op_counter.SynOpCounter(), op_counter.MACCounter()]
        with op_counter.DispatchCounterMode(counters):
            for part in parts:
                unit.synapse(part)
        theirs = [counter.get_total() / len(images) for counter in counters]
        assert [row["additions"], row["multiply_adds"]] == theirs, row["layer"]
        compared += is_counts
    assert compared == len(ours) - 2  # The first stage and the head take real values.


def inputs_of_units(peer, images):
    seen = []
    hooks = [
        unit.synapse.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
        for unit in layers_of(peer, Unit)
    ]
    peer(images)
    for hook in hooks:
        hook.remove()
    return seen


def test_attention_counts_match_spikingjellys_counters():
    model, design, images = with_design("spikformer")
    peer, counter = for_inference(build_peer(design, model)), op_counter.SynOpCounter()
    with op_counter.DispatchCounterMode([counter]):
        peer(images)
    theirs = sum(
        count for operation, count in counter.get_counts()["Global"].items() if "bmm" in str(operation)
    )
    ours = sum(row["additions"] for row in sw.probes.profile_layers(model, [images]).layers if "k" in row)
    assert ours * len(images) == theirs > 0
