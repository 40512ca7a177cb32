"""Each example runs as it is. The ONNX one needs an export, so tests/cli/test_export.py runs it."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import entropy

import spikewise as sw

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_our_attention_learns_inside_another_network():
    assert run("own_network")["accuracy"] > 0.9


def test_a_custom_exit_rule_decides_the_steps():
    names = run("exit_rule")
    logits = names["model"](torch.from_numpy(names["images"][120:]))
    sure = {step: entropy(logits[:step].mean(0).softmax(1), axis=1) < 0.2 for step in (2, 3)}
    expected = np.where(sure[2], 2, np.where(sure[3], 3, 4))
    assert names["results"]["low entropy"].steps.tolist() == expected.tolist() and expected.min() == 2


@pytest.mark.slow
def test_nested_cross_validation_by_subject():
    assert run("scikit_learn")["scores"].min() > 0.9


@pytest.mark.slow
def test_a_monai_data_set_trains_our_model_and_its_tensors_count_as_plain_ones():
    from monai.data import MetaTensor
    from monai.utils import set_determinism

    names = run("monai_loop")
    set_determinism(None)
    images = names["batch"]["image"]
    assert isinstance(images, MetaTensor) and names["accuracy"] > 0.9
    for model in (names["model"].eval(), sw.freeze(names["model"])):
        for rule in (None, sw.Confidence(0.99)):
            meta, plain = (sw.infer(model, batch, rule) for batch in (images, images.as_tensor()))
            assert torch.equal(meta.logits, plain.logits) and torch.equal(meta.steps, plain.steps)
