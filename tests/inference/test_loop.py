import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import spikewise as sw
from spikewise.inference.loop import replay, running_mean
from spikewise.nn import refresh_statistics


def by_hand(step_logits, threshold):
    """Each sample's exit step and read-out, one sample and one step at a time."""
    for logits in step_logits.unbind(1):
        for step in range(1, len(logits) + 1):
            mean = logits[:step].mean(0)
            if mean.softmax(0).max() > threshold:
                break
        yield step, mean


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 6), st.integers(1, 9), st.integers(2, 5), st.floats(0, 1))
def test_replay_stops_each_sample_at_its_first_confident_step(seed, steps, batch, classes, threshold):
    logits = 2 * torch.randn(steps, batch, classes, generator=torch.Generator().manual_seed(seed))
    untouched, result = logits.clone(), replay(logits, sw.Confidence(threshold))
    exits, means = zip(*by_hand(logits, threshold), strict=True)
    assert result.steps.tolist() == list(exits)
    assert_close(result.logits, torch.stack(means))
    assert_close(result.logits, running_mean(logits)[result.steps - 1, range(batch)])
    assert torch.equal(logits, untouched)


@pytest.fixture(scope="module")
def case():
    """A model, images, and a rule that spreads them over the exit steps."""
    torch.manual_seed(0)
    model, images = sw.create_model("vt-snn-xnor", input_shape=(12, 14, 12)), torch.randn(24, 1, 12, 14, 12)
    refresh_statistics(model, [images])
    rule = sw.Confidence(float(running_mean(sw.freeze(model)(images))[1].softmax(-1).amax(-1).median()))
    return model.eval(), images, rule


@pytest.mark.parametrize("prepare", [sw.freeze, lambda model: model], ids=["frozen", "plain"])
def test_a_shrinking_batch_equals_the_full_run_cut_at_each_exit(case, prepare):
    model, images, rule = prepare(case[0]), *case[1:]
    result, expected = sw.infer(model, images, exit=rule), replay(model(images).detach(), rule)
    assert len(result.steps.unique()) >= 3
    assert torch.equal(result.steps, expected.steps)
    assert_close(result.probabilities, expected.probabilities)
    assert_close(result.uncertainty, 2 / (torch.nn.functional.softplus(result.logits) + 1).sum(-1))


def test_a_result_does_not_depend_on_its_batch(case):
    frozen, images, rule = sw.freeze(case[0]), *case[1:]
    whole, order = sw.infer(frozen, images, rule), torch.randperm(len(images))
    for chosen in order.split([16, 7, 1]):
        part = sw.infer(frozen, images[chosen], rule)
        assert torch.equal(part.logits, whole.logits[chosen])
        assert torch.equal(part.steps, whole.steps[chosen])


def test_a_finished_sample_costs_nothing_more(case):
    frozen, batches = sw.freeze(case[0]), []
    frozen.stem[1].register_forward_pre_hook(lambda layer, inputs: batches.append(inputs[0].shape[1]))
    steps = sw.infer(frozen, *case[1:]).steps
    assert batches == [(steps >= step).sum() for step in (1, 2, 3, 4)]
    batches.clear()
    sw.infer(frozen, case[1], sw.FixedSteps(2))
    assert batches == [24, 24]


def test_a_users_rule_decides(case):
    result = sw.infer(sw.freeze(case[0]), case[1][:3], lambda logits, step: torch.arange(len(logits)) == 0)
    assert result.steps.tolist() == [1, 2, 3]


def test_inference_leaves_a_training_model_as_it_was():
    model = sw.create_model("sfcn", width=4)
    before = {name: value.clone() for name, value in model.state_dict().items()}
    assert sw.infer(model, torch.randn(2, 1, 8, 8, 8), sw.Confidence(0.9)).steps.tolist() == [1, 1]
    assert model.training
    assert_close(model.state_dict(), before)


def test_nan_is_refused_because_it_would_never_fire(case):
    images = case[1].clone()
    images[3, 0, 1, 1, 1] = torch.nan
    with pytest.raises(sw.SpikewiseError, match="NaN"):
        sw.infer(case[0], images)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.float64])
def test_a_frozen_model_reads_images_of_any_type_as_numbers(case, dtype):
    frozen, images = sw.freeze(case[0]), torch.randint(0, 4, case[1].shape)
    assert torch.equal(frozen(images.to(dtype)), frozen(images.float()))
