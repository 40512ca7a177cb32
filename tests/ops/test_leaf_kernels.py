"""Each kernel against the plain PyTorch reference, through the leaf that joins them."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import spikewise as sw
from spikewise.nn import LIF, Fire, Leaf, Residual, Sigmoid, Synapse, reference_path
from spikewise.ops.jit import buffers
from spikewise.ops.synapse import autograd, transpose
from tests.exact import inputs_for, make_exact

CUBE, SQUARE = Synapse((3, 3, 3)), Synapse((3, 3))
CASES = {
    "first stage": (1, 8, CUBE, "values", "max", (9, 10, 21)),
    "first stage, counted": (2, 5, CUBE, "values", "count", (5, 6, 7)),
    "strided stem": (3, 24, Synapse((7, 7), 2), "values", "max", (17, 30)),
    "after a count pool": (16, 24, CUBE, "counts", "count", (4, 5, 19)),
    "byte table": (8, 16, CUBE, "spikes", "max", (6, 7, 20)),
    "byte table, odd widths": (5, 11, SQUARE, "spikes", "count", (9, 13)),
    "nibble table": (20, 40, CUBE, "spikes", "max", (4, 5, 9)),
    "strided table": (16, 16, Synapse((3, 3, 3), 2), "spikes", None, (5, 6, 15)),
    "events, 32 wide": (72, 30, SQUARE, "spikes", None, (5, 6)),
    "events, 64 wide": (256, 64, Synapse(), "spikes", None, (3, 4, 3)),
    "events, pooled": (100, 192, SQUARE, "spikes", "max", (6, 6)),
    "strided projection": (128, 64, Synapse((1, 1), 2), "counts", None, (5, 6)),
    "counted events": (132, 96, Synapse(), "counts", None, (7, 5)),
    "dense counts": (64, 48, Synapse(), "counts", None, (7, 5)),
    "events, a narrower last panel": (70, 150, Synapse(), "spikes", None, (9, 13)),
    "linear, which ignores a stride": (40, 24, Synapse((), 2), "spikes", None, (9, 13)),
    "wide dense": (20, 136, Synapse(), "values", None, (9, 13)),
    "depthwise": (12, 12, Synapse((7, 7), groups=12), "spikes", None, (8, 8)),
}


@pytest.fixture(autouse=True)
def poisoned_buffers(monkeypatch):
    """Whatever a kernel fails to write shows up as NaN."""
    monkeypatch.setattr(buffers, "HUGE", 1 << 62)
    monkeypatch.setattr(autograd, "FEWEST_PRODUCTS", 0)  # or PyTorch would take these small linear maps
    torch.use_deterministic_algorithms(True, warn_only=True)  # Makes torch.empty fill with NaN.
    yield
    torch.use_deterministic_algorithms(False)


def build(in_channels, out_channels, synapse, fed_by, pool, space, steps=3, neuron=LIF(), seed=0):  # noqa: B008
    torch.manual_seed(seed)
    inputs = inputs_for(fed_by, steps, 2, *space, in_channels)
    inputs[:, 0, ..., : space[-1] * 2 // 3, :] = (
        inputs[0, 0].flatten(0, -2)[0].clone()
    )  # A constant background.
    leaf = Leaf(in_channels, out_channels, synapse, fed_by=fed_by, bias=True, neuron=neuron, pool=pool)
    return make_exact(leaf, inputs), inputs


def outputs_and_gradients(leaf, inputs, steps=None):
    inputs = inputs.clone().requires_grad_()
    outputs = leaf(inputs, None, steps)
    weights = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(1))
    return outputs, torch.autograd.grad(outputs, [inputs, *leaf.parameters()], weights)


def assert_matches_reference(leaf, inputs, steps=None):
    twin = copy.deepcopy(leaf)
    outputs, gradients = outputs_and_gradients(leaf, inputs, steps)
    with reference_path(twin):
        expected, expected_gradients = outputs_and_gradients(twin, inputs, steps)
    assert torch.equal(outputs, expected)
    size = max(gradient.abs().max() for gradient in expected_gradients)
    assert_close(gradients, expected_gradients, rtol=1e-4, atol=2e-5 * float(size))
    assert_close(leaf.state_dict(), twin.state_dict())
    if not leaf.training:
        assert torch.equal(sw.freeze(leaf)(inputs, None, steps), expected)
    return expected


@pytest.mark.usefixtures("any_registers")
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_kernels_match_the_reference(case, training):
    leaf, inputs = build(*CASES[case])
    spikes = assert_matches_reference(leaf.train(training), inputs)
    assert 0.02 < (spikes > 0).float().mean() < 0.98


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("steps", [1, 4, 16])
def test_a_constant_input_is_convolved_once(steps, training):
    leaf, inputs = build(*CASES["first stage"], steps=1)
    spikes = assert_matches_reference(leaf.train(training), inputs, steps)
    assert torch.equal(spikes, leaf(inputs.expand(steps, *inputs.shape[1:])))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("case", ["first stage", "byte table", "byte table, odd widths"])
def test_large_tensors_are_made_again_and_in_parts(case, training, monkeypatch):
    monkeypatch.setattr(autograd, "LARGE_CURRENT", 0)
    monkeypatch.setattr(transpose, "PART_BYTES", 1)
    leaf, inputs = build(*CASES[case])
    assert_matches_reference(leaf.train(training), inputs)
    outputs = leaf(inputs)
    assert not any(kept is not None and kept.is_floating_point() for kept in outputs.grad_fn.saved_tensors)
    first, second = (torch.autograd.grad(outputs.sum(), leaf.weight, retain_graph=True) for _ in range(2))
    assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("case", ["first stage", "nibble table", "events, 32 wide"])
def test_a_lone_image(case):
    leaf, inputs = build(*CASES[case])
    assert_matches_reference(leaf.train(), inputs[:1, 1:])


@pytest.mark.parametrize("training", [False, True])
def test_small_linear_maps_are_left_to_pytorch(training, monkeypatch):
    monkeypatch.undo()
    leaf, inputs = build(*CASES["counted events"])
    assert_matches_reference(leaf.train(training), inputs)
    with pytest.raises(sw.SpikewiseError, match="other than 0 and 1"):
        Leaf(8, 8, fed_by="spikes")(torch.full((1, 2, 8), 2.0))


def test_batch_statistics_survive_a_large_mean():
    torch.manual_seed(0)
    leaf, inputs = Leaf(1, 8), 1000 + torch.randn(4, 3, 5000, 1)
    leaf.norm.momentum = 1.0
    leaf(inputs)
    variance, mean = torch.var_mean((inputs.double() @ leaf.weight.double().T).flatten(0, -2), 0)
    assert_close(
        (leaf.norm.running_mean, leaf.norm.running_var), (mean.float(), variance.float()), rtol=1e-4, atol=0
    )


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("change", ["layer norm", "no shift", "no counter"])
def test_a_norm_of_ones_own_is_not_bypassed(change, training):
    leaf, inputs = build(*CASES["nibble table"])
    if change == "layer norm":
        leaf.norm = torch.nn.LayerNorm(40)
    else:
        setattr(leaf.norm, "bias" if change == "no shift" else "num_batches_tracked", None)
    assert assert_matches_reference(leaf.train(training), inputs).any()


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("part", ["norm", "bias", "steps"])
def test_parts_that_do_not_fit_raise_an_error(part, frozen):
    leaf, inputs = build(*CASES["nibble table"])
    if part != "steps":
        setattr(leaf, part, torch.nn.BatchNorm1d(64) if part == "norm" else torch.nn.Parameter(torch.ones(3)))
    with pytest.raises(sw.SpikewiseError if part == "steps" else RuntimeError):
        (sw.freeze(leaf) if frozen else leaf)(inputs, None, 64 if part == "steps" else None)


def test_an_empty_batch_gives_no_gradient_and_a_single_neuron_fires():
    leaf = Leaf(8, 8).eval()
    leaf(torch.zeros(2, 0, 5, 8)).sum().backward()
    assert not leaf.norm.weight.grad.any()
    assert Fire()(torch.full((4,), 1.5)).tolist() == [0, 1, 0, 1]


def test_inputs_that_are_overwritten_do_not_reach_a_repeated_current(monkeypatch):
    monkeypatch.setattr(autograd, "LARGE_CURRENT", 0)
    leaf, inputs = build(*CASES["first stage"])
    (expected,), total = torch.autograd.grad(leaf(inputs).sum(), leaf.norm.weight), leaf(inputs).sum()
    inputs.zero_()
    assert torch.equal(torch.autograd.grad(total, leaf.norm.weight)[0], expected)


@pytest.mark.parametrize("neuron", [LIF(), None])
@pytest.mark.parametrize(("width", "outputs"), [(16, 16), (13, 13), (16, 1)])
def test_a_frozen_residual_adds_as_it_writes(width, outputs, neuron):
    torch.manual_seed(0)
    inputs = inputs_for("counts", 3, 2, 5, 6, width)
    branch = Leaf(width, 24, fed_by="counts"), Leaf(24, outputs, SQUARE, fed_by="spikes", neuron=neuron)
    residual, before = make_exact(Residual(*branch), inputs), inputs.clone()
    with reference_path(residual):
        expected = residual(inputs)
    assert torch.equal(sw.freeze(residual)(inputs), expected)
    assert torch.equal(inputs, before) and not torch.equal(inputs, expected)


@pytest.mark.parametrize("rate", [0.02, 0.5, 0.9])
@pytest.mark.parametrize("fed_by", ["spikes", "counts"])
def test_events_at_any_rate(fed_by, rate):
    torch.manual_seed(0)
    inputs = sum(
        inputs_for("spikes", 3, 2, 5, 6, 150, rate=each) for each in (rate, 0.1 * (fed_by == "counts"))
    )
    assert assert_matches_reference(make_exact(Leaf(150, 72, SQUARE, fed_by=fed_by), inputs), inputs).any()


@pytest.mark.parametrize("neuron", [LIF(None), LIF(4.0, 0.5), LIF(3.0, 0.75, Sigmoid(2.0))])
def test_other_constants_of_the_neuron(neuron):
    assert assert_matches_reference(*build(*CASES["nibble table"], neuron=neuron)).any()


@pytest.mark.parametrize("case", CASES)
def test_frozen_steps_one_at_a_time_equal_the_whole(case):
    leaf, inputs = build(*CASES[case])
    frozen, state = sw.freeze(leaf), {}
    assert torch.equal(torch.cat([frozen(step[None], state) for step in inputs]), leaf(inputs))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    channels=st.tuples(st.sampled_from([1, 3, 8, 9, 33, 64, 65, 130]), st.integers(1, 100)),
    space=st.lists(st.integers(1, 9), min_size=2, max_size=3),
    size=st.sampled_from([1, 2, 3, 5]),
    stride=st.integers(1, 3),
    fed_by=st.sampled_from(["values", "spikes", "counts"]),
    pool=st.sampled_from([None, "max", "count"]),
    steps=st.integers(1, 5),
)
def test_any_geometry(channels, space, size, stride, fed_by, pool, steps):
    synapse = Synapse((size,) * len(space), stride)
    assert_matches_reference(*build(*channels, synapse, fed_by, pool, space, steps))


def test_results_do_not_depend_on_the_thread_count():
    leaf, inputs = build(8, 16, CUBE, "spikes", "max", (12, 14, 24))
    torch.nn.init.normal_(leaf.weight)
    threads, results = torch.get_num_threads(), []
    for count in (1, 2):
        torch.set_num_threads(count)
        outputs, gradients = outputs_and_gradients(leaf.train(), inputs)
        results.append((outputs, gradients[1], *gradients[3:]))
        assert torch.get_num_threads() == count
    torch.set_num_threads(threads)
    assert_close(*results, rtol=0, atol=0)


def test_a_broken_promise_of_spikes_is_refused():
    with pytest.raises(sw.SpikewiseError, match="other than 0 and 1"):
        Leaf(8, 8, fed_by="spikes")(torch.full((1, 2, 8), 2.0))
