import tomllib
from typing import get_args

import pytest

from spikewise.data.prepare import ScanSettings
from spikewise.data.preprocessing import Preprocessing
from spikewise.models.registry import list_models, resolve_settings
from spikewise.report.methods import methods as write_methods
from spikewise.study.summary import Sizes
from spikewise.training.recipe import Recipe
from tests.report.summaries import methods, summary, write_run


@pytest.fixture
def text(tmp_path):
    def write(results=None, **settings):
        results = results or summary()
        config = tomllib.loads((write_run(tmp_path, results, **settings) / "config.toml").read_text())
        return " ".join(write_methods(results, config))

    return write


def test_the_run_s_own_numbers_are_given(text):
    methods = text(epochs=17, batch_size=5, learning_rate=0.0025)
    for fact in (
        "50 scans, labelled by dx: AD (n = 25) and CN (n = 25)",
        "4 mm (48 × 56 × 48 voxels)",
        "3 blocks of width 64, 8 heads) with 12,345 parameters and α-XNOR attention (α = 0.3",
        "17 epochs with AdamW (batch size 5, peak learning rate 0.0025",
        "6 to 7 scans in each fold, not used for fitting, set the exit threshold (0.75 to 0.9)",
        "5-fold cross-validation stratified by class and grouped by subject",
        "4.6 pJ a multiply-add and 0.9 pJ an addition",
    ):
        assert fact in methods


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"loss": "cross-entropy"}, "minimised cross-entropy"),
        ({"loss_steps": "final"}, "after the last step"),
        ({"flip": True, "mixup": 0.5}, "left-right flips and mixup (α = 0.5)"),
        ({"min_crop_area": 0.5}, "random crops"),
        ({"average_epochs": 3}, "moving average over about 3 epochs"),
        ({"exit_threshold": 0.9}, "fixed in advance"),
    ],
)
def test_a_setting_is_described_only_when_it_was_used(text, settings, phrase):
    assert phrase in text(**settings) and phrase not in text()


@pytest.mark.parametrize(
    ("facts", "said", "unsaid"),
    [
        ({"folds_by": "site"}, "left out whole sites", "stratified"),
        ({"folds_by": "column"}, "predefined folds", "stratified"),
        ({"has_subjects": False}, "treated as one person", "grouped by subject"),
        ({"initial": "old.safetensors"}, "fine-tuned from old.safetensors", "from scratch"),
        ({"picks_epoch": True}, "set the epoch (7 to 9)", "last epoch was kept"),
        ({"splits": [Sizes(name="1", train=9, validation=0, test=3)]}, "not calibrated", "temperature"),
        (
            {"preprocessing": Preprocessing(kind="images", shape=(3, 8, 9))},
            "8 × 9 pixels in 3 channels",
            "MNI",
        ),
        (
            {
                "preprocessing": Preprocessing(
                    kind="scans", shape=(1, 9, 9, 9), scans=ScanSettings(space="standard")
                )
            },
            "given in MNI space",
            "registered",
        ),
    ],
)
def test_the_design_is_described_as_it_was(text, facts, said, unsaid):
    assert said in text(summary(methods=methods(**facts))) and said not in text()
    assert unsaid not in text(summary(methods=methods(**facts))) and unsaid in text()


def test_every_loss_has_words_of_its_own(text):
    losses = get_args(Recipe.model_fields["loss"].annotation)
    assert len({text(loss=loss) for loss in losses}) == len(losses) > 1


def test_a_bound_is_claimed_only_when_it_was_certified(text):
    results = summary()
    assert "binomial" not in text(results)
    results.shipped.certificate = results.shipped.certificate.model_copy(update={"status": "certified"})
    assert "90% confidence that stopping at the threshold 0.9 changes the answer for at most 5%" in text(
        results
    )


def test_an_evaluation_claims_no_training(text):
    external = text(summary(part="external", methods=methods(splits=[], already_seen=3)))
    assert "scored as it was saved" in external and "3 were not scored" in external
    assert "AdamW" not in external and "-fold" not in external


@pytest.mark.parametrize("name", list_models())
def test_every_model_is_called_what_it_is(text, name):
    results = summary()
    results.shipped.settings = vars(resolve_settings(name, input_shape=(32, 32)))
    kinds = {"resnet": "a convolutional", "sfcn": "a convolutional", "sew-resnet": "a spiking convolutional"}
    assert kinds.get(name, "a spiking transformer") in text(results)
    assert ("α-XNOR" in text(results)) == ("xnor" in name)


@pytest.mark.parametrize(("folds", "final"), [(0, False), (5, True), (3, False)])
def test_a_validation_part_is_called_unused_only_if_nothing_was_refitted_with_it(text, folds, final):
    results = summary()
    results.shipped.settings["levels"], results.shipped.calibrated_on = True, "out-of-fold"
    results.models["net"].refitted_folds, results.shipped.refitted = folds, final
    written = text(results, token_share=0.14)
    assert "weighted by 0.14" in written
    assert ("not used for fitting" in written) == ("refitted" not in written) == (not folds)
    assert (f"In {folds} of 5 folds" in written) == bool(folds)
    assert ("classifier was refitted with its validation part" in written) == final
