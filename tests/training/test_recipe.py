from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError

from spikewise.study.config import gather
from spikewise.study.settings import Settings
from spikewise.training.fit import fit
from spikewise.training.recipe import Recipe, default_recipe
from tests.training.toys import bright_halves

SCAN = (1, 48, 56, 48)
BASELINES = ["resnet", "sfcn", "sew-resnet", "spikformer", "spike-driven-transformer"]
RECIPES = sorted((Path(__file__).parents[2] / "recipes").glob("*.toml"))


def test_models_keep_their_published_loss_and_share_one_schedule():
    recipes = {name: default_recipe(name, SCAN, 100, 2) for name in ["vt-snn", *BASELINES]}
    assert (recipes["vt-snn"].loss, recipes["vt-snn"].loss_steps) == ("evidential", "final")
    assert {recipes[name].loss for name in BASELINES} == {"cross-entropy"}
    assert len({recipe.model_dump_json(exclude={"loss", "loss_steps"}) for recipe in recipes.values()}) == 1


def test_the_evidential_loss_is_for_few_classes():
    losses = [default_recipe("vt-snn-xnor", (3, 32, 32), 5000, classes).loss for classes in (2, 100)]
    assert losses == ["both", "cross-entropy"]


def test_more_data_gets_fewer_epochs_of_larger_batches():
    small, large = (default_recipe("vt-snn-xnor", (1, 28, 28), count, 2) for count in (500, 60_000))
    assert small.epochs > large.epochs and small.batch_size < large.batch_size


def test_a_short_run_is_neither_cropped_nor_averaged_over_its_first_epochs():
    def planned(*settings):
        recipe = Settings(gather(None, settings)).plan("vt-snn-xnor", (1, 28, 28), 500, 2).recipe
        return recipe.epochs, recipe.average_epochs, recipe.min_crop_area

    assert [planned(), planned("epochs=6")] == [(150, 18, 0.6), (6, 0, 1)]


@pytest.mark.parametrize(
    "setting", [{"epoch": 3}, {"batch_size": 1}, {"learning_rate": float("inf")}, {"exit_threshold": 90}]
)
def test_unknown_and_impossible_settings_are_refused(setting):
    with pytest.raises(ValidationError):
        Recipe(**setting)


@pytest.mark.parametrize("file", RECIPES, ids=lambda file: file.stem)
def test_every_experiment_of_the_papers_trains_at_a_small_size(tmp_path, file):
    config = gather(file, ["epochs=1", "batch_size=2", "width=48"], sweeping=True)
    volumes = "voxel_size" in config.values
    samples, labels = bright_halves(6, (1, 8, 8, 8) if volumes else (3, 16, 16))
    runs = [(key, value) for key, values in config.sweep.items() for value in values] or [("seed", 0)]
    for number, assignment in enumerate(runs):
        config.set(*assignment)
        settings = Settings(config)
        for name in settings.models:
            plan = settings.plan(name, samples.shape, len(samples), 2)
            shallow = {"depth": 1} if "heads" in plan.settings else {"width": 4}
            fitted = fit(
                name, plan.settings | shallow, plan.recipe, samples, labels, 2, np.arange(4), np.arange(4, 6),
                seed=0, checkpoint=tmp_path / f"{name}-{number}", device="cpu",
            )  # fmt: skip
            assert np.isfinite([fitted.history[0].loss, fitted.history[0].validation_loss]).all()
