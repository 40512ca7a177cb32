"""ONNX Runtime against `Predictor`, which runs other code: the kernels, on a batch that shrinks."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import spikewise as sw
from spikewise.data.inputs import Input
from spikewise.data.preprocessing import Preprocessing
from spikewise.inference.calibration import Calibration, lead
from spikewise.inference.familiarity import Familiarity
from spikewise.inference.loop import running_mean
from spikewise.inference.model_file import SavedModel
from tests.exact import make_exact, sixty_fourths

pytestmark = pytest.mark.slow

CONVOLUTIONAL = {"resnet": {"depth": 10}, "sew-resnet": {"depth": 10}, "sfcn": {}}
ONLY_WIDER = {"xnor-vit-8-512": "xnor-vit-8-384", "xnor-swin-512": "xnor-swin-384"}


def between(values):
    """A cut through the middle of `values` that rounding cannot move any of them across."""
    ordered = values.unique().double()
    return float(ordered[len(ordered) // 2 - 1 : len(ordered) // 2 + 1].mean())


def tiny(name, space):
    """A model with exact sums, and images of which some stop early and some lack evidence."""
    torch.manual_seed(0)
    size = {"width": 16} | CONVOLUTIONAL.get(name, {"depth": 1, "heads": 2, "mlp_ratio": 1})
    model = sw.create_model(name, num_classes=3, in_channels=2, input_shape=space, **size)
    images = sixty_fourths(12, 2, *space, limit=128)
    with torch.no_grad():
        early = running_mean(make_exact(model, images)(images))[:3]
    threshold = between(early.softmax(2).amax((0, 2)))
    leads = lead(sw.infer(model, images, sw.Confidence(threshold)).logits)
    return images, SavedModel(
        *(name, model, ("a", "b", "c"), None, Preprocessing(kind="arrays", shape=(2, *space))),
        threshold=threshold,
        digests=frozenset(),
        calibration=Calibration(temperature=1.7, min_lead=between(leads)),
    )


def open_session(graph, profile_into=None):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    if profile_into:
        options.enable_profiling, options.profile_file_prefix = True, str(profile_into)
    return onnxruntime.InferenceSession(graph.SerializeToString(), options)


def run(session, images):
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"images": images.numpy()}), strict=True))


def export(saved):
    import onnx

    from spikewise.inference.onnx_graph import to_onnx

    onnx.checker.check_model(graph := to_onnx(saved), full_check=True)
    return graph


def assert_agrees(outputs, saved, images):
    table = sw.Predictor(saved).answer(Input("", image) for image in images.numpy())
    assert outputs["steps"].tolist() == table["steps"].tolist()
    assert [saved.classes[index] for index in outputs["prediction"]] == table["prediction"].tolist()
    assert outputs["abstain"].tolist() == (table["status"] == "uncertain").tolist()
    np.testing.assert_allclose(outputs["probabilities"], table[["p_a", "p_b", "p_c"]], atol=1e-5)
    np.testing.assert_allclose(outputs["uncertainty"], table["uncertainty"], atol=1e-5)


@pytest.mark.parametrize("name", [name for name in sw.list_models() if name not in ONLY_WIDER])
def test_every_model_answers_as_the_predictor_does(name):
    is_2d = name.startswith("xnor") or name in ("vt-snn-xnor", "spikformer")
    images, saved = tiny(name, (32, 32) if is_2d else (16, 32, 16))
    outputs = run(open_session(export(saved)), images)
    assert_agrees(outputs, saved, images)
    assert len(set(outputs["steps"])) > 1 or saved.model.steps == 1


@pytest.mark.parametrize("names", ONLY_WIDER.items())
def test_the_other_models_are_among_those_once_they_are_tiny(names):
    wide, narrow = (tiny(name, (32, 32))[1].model for name in names)
    assert (wide.settings, repr(wide)) == (narrow.settings, repr(narrow))


@pytest.fixture(scope="module")
def default():
    """The default model, on volumes with odd sides."""
    images, saved = tiny("vt-snn-xnor", (9, 14, 11))
    others = sixty_fourths(64, *images.shape[1:], limit=128)
    saved = replace(saved, familiarity=Familiarity(saved.preprocessing.shape).learn(lambda: [others]))
    return images, saved, export(saved)


def test_it_abstains_on_weak_evidence_and_on_unfamiliar_input(default):
    images, saved, graph = default
    images = torch.cat([images, images * 8])
    outputs = run(open_session(graph), images)
    assert_agrees(outputs, saved, images)
    assert 0 < outputs["abstain"][:12].sum() < 12 and outputs["abstain"][12:].all()


def test_an_answer_does_not_depend_on_the_batch(default):
    images, _, graph = default
    session = open_session(graph)
    together = run(session, images)
    for rows in ([5], [11, 0, 5]):
        for name, values in run(session, images[rows]).items():
            assert np.array_equal(values, together[name][rows]), name


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_value_that_is_not_finite_gets_no_answer_and_harms_no_other(default, value):
    images, _, graph = default
    images = images[:2].clone()
    images[0, 0, 4, 4, 4] = value
    outputs = run(open_session(graph), images)
    assert outputs["abstain"][0] and np.isnan(outputs["probabilities"][0]).all()
    assert np.isfinite(outputs["probabilities"][1]).all()


def test_steps_after_the_exit_are_not_computed(default, tmp_path):
    images, saved, graph = default
    session = open_session(graph, profile_into=tmp_path / "profile")
    steps = run(session, images)["steps"]
    events = json.loads(Path(session.end_profiling()).read_text())
    runs = Counter(event["name"] for event in events if "Conv" in event["args"].get("op_name", ""))
    assert len(images) < steps.sum() < len(images) * saved.model.steps
    assert set(runs.values()) == {len(images), steps.sum()}  # the first stage's, and every other
