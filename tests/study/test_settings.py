import re
from pathlib import Path

import pytest

from spikewise.data.prepare import ScanSettings
from spikewise.errors import SpikewiseError
from spikewise.models.registry import list_models, setting_names
from spikewise.study.config import Config, gather, write_config
from spikewise.study.settings import Design, Settings
from spikewise.training.recipe import Recipe


def plans(settings):
    return [settings.plan(name, (1, 48, 56, 48), 100, 2) for name in settings.networks]


def test_no_key_has_two_meanings():
    families = [Design.model_fields, ScanSettings.model_fields, Recipe.model_fields]
    families.append({key for name in list_models() for key in setting_names(name)})
    assert len(set().union(*families)) == sum(map(len, families))


def test_the_manual_names_every_setting_of_the_design():
    manual = (Path(__file__).parents[2] / "docs" / "settings.md").read_text(encoding="utf-8")
    assert set(Design.model_fields) <= set(re.findall(r"`(\w+)`", manual))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"learning_rte": 1}, "Did you mean learning_rate"),
        ({"Alpha": 1}, "Did you mean alpha"),
        ({"models": "vt-snn,lineal"}, "Did you mean linear"),
        ({"models": "sfcn", "alpha": 1}, "No model of this run has the setting alpha"),
        ({"num_classes": 3}, "The data decide num_classes"),
        ({"epochs": 0}, "epochs cannot be 0"),
        ({"alpha": "high"}, "alpha is 'high'"),
        ({"models": "sfcn,vt-snn", "steps": 0}, "steps is 0"),
        ({"folds": 1}, "folds cannot be 1"),
        ({"space": "mni"}, "space cannot be 'mni'"),
    ],
)
def test_a_bad_setting_is_refused_before_any_data_are_read(values, message):
    with pytest.raises(SpikewiseError, match=message):
        Settings(Config(values))


def test_a_value_that_suits_only_images_waits_for_the_data():
    settings = Settings(Config({"models": "spikformer", "width": 36}))
    assert settings.plan("spikformer", (3, 32, 32), 100, 2).settings["heads"] == 12
    with pytest.raises(SpikewiseError, match="multiple of heads"):
        plans(settings)


def test_a_model_setting_goes_to_the_models_that_have_it_and_leaves_baselines_their_attention():
    given = {"models": "vt-snn-xnor,spikformer,sfcn,linear", "alpha": 0.7, "epochs": 3}
    ours, spikformer, sfcn = plans(Settings(Config(given, {"sfcn": {"epochs": 5}})))
    assert (ours.settings["attention"], ours.settings["alpha"]) == ("xnor", 0.7)
    assert spikformer.settings["attention"] == "dot"
    assert "alpha" not in sfcn.settings
    assert [plan.recipe.epochs for plan in (ours, spikformer, sfcn)] == [3, 3, 5]


@pytest.mark.parametrize(
    ("model", "alpha", "attention"), [("vt-snn-xnor", "dot", "dot"), ("spikformer", 0, "xnor")]
)
def test_alpha_decides_a_lone_model_s_attention(model, alpha, attention):
    (plan,) = plans(Settings(Config({"models": model, "alpha": alpha})))
    assert plan.settings["attention"] == attention


@pytest.mark.parametrize("values", [{"models": ",".join(list_models()), "epochs": 7}, {"alpha": "dot"}, {}])
def test_the_resolved_config_gives_the_same_plans_and_resolves_to_itself(tmp_path, values):
    settings = Settings(Config(values, {"vt-snn-xnor": {"epochs": 2}}))
    resolved = settings.resolved(plans(settings), settings.models)
    write_config(resolved, tmp_path / "config.toml")
    again = Settings(gather(tmp_path / "config.toml"))
    assert plans(again) == plans(settings)
    write_config(again.resolved(plans(again), again.models), tmp_path / "again.toml")
    assert gather(tmp_path / "again.toml") == again.config


def test_alpha_set_over_an_earlier_run_s_config_takes_effect(tmp_path):
    settings = Settings(Config({"alpha": "dot"}))
    write_config(settings.resolved(plans(settings), settings.models), tmp_path / "config.toml")
    (plan,) = plans(Settings(gather(tmp_path / "config.toml", ["alpha=1"])))
    assert (plan.settings["attention"], plan.settings["alpha"]) == ("xnor", 1)


def test_the_config_of_a_sweep_over_voxel_sizes_repeats_each_network():
    def networks(settings):
        shapes = [(1, *ScanSettings(voxel_size=size).shape) for size in (2, 4)]
        return [settings.plan("vt-snn-xnor", shape, 100, 2) for shape in shapes]

    settings = Settings(Config())
    first = networks(settings)
    assert [plan.settings["cell"] for plan in first] == [4, 2]
    assert networks(Settings(settings.resolved(first, settings.networks))) == first
