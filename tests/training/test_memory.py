import re

import pytest
import torch

from spikewise.errors import SpikewiseError
from spikewise.models.registry import create_model
from spikewise.training import memory
from spikewise.training.fit import settings_for_data
from spikewise.training.memory import check_memory, kept_bytes, memory_limit
from spikewise.training.recipe import Recipe
from tests.training.toys import TINY, bright_halves, fit_toy

CPU = torch.device("cpu")


@pytest.fixture
def four_gigabytes(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda device: 4e9)
    monkeypatch.setattr(memory, "_TRIAL_VOXEL_STEPS", 2**14)


def check(batch_size, size=128, runs=1):
    settings = settings_for_data("sfcn", {"width": 4}, (1, size, size, size), 2)
    check_memory("sfcn", settings, Recipe(batch_size=batch_size), 1000, CPU, runs)


@pytest.mark.parametrize("name", ["vt-snn", "sfcn"])
def test_a_small_trial_predicts_what_the_full_size_keeps(monkeypatch, name):
    monkeypatch.setattr(memory, "_TRIAL_VOXEL_STEPS", 2**15)
    settings = settings_for_data(name, TINY if name == "vt-snn" else {"width": 4}, (1, 256, 256), 2)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.untyped_storage()), lambda t: t):
        create_model(name, **settings)(torch.rand(4, 1, 256, 256))
    actual = sum({storage.data_ptr(): storage.nbytes() for storage in kept}.values()) / 4
    assert kept_bytes(name, settings, CPU) == pytest.approx(actual, rel=0.2)


def test_the_refusal_names_the_largest_batch_that_fits(four_gigabytes):
    with pytest.raises(SpikewiseError, match=r"128x128x128 .* has 4\.0 GB") as caught:
        check(500)
    fitting = int(re.search(r"--set batch_size=(\d+)", str(caught.value))[1])
    check(fitting)
    with pytest.raises(SpikewiseError):
        check(fitting + 1)
    with pytest.raises(SpikewiseError, match=r"2 runs at once.*fits with --jobs 1\."):
        check(fitting, runs=2)


def test_input_too_large_for_any_batch_is_refused_without_being_allocated(four_gigabytes):
    with pytest.raises(SpikewiseError, match="fewer voxels"):
        check(2, size=4096)


def test_weights_too_large_are_refused_before_a_sample_is_read(tmp_path):
    samples, _ = data = bright_halves()
    with pytest.raises(SpikewiseError, match="smaller width"):
        fit_toy(tmp_path / "c", data=data, settings={"width": 2**20})
    assert not samples.read


def test_a_cluster_jobs_cap_is_the_limit(tmp_path):
    for name, text in {
        "proc/self/cgroup": "0::/job/step\n",
        "sys/fs/cgroup/job/memory.max": "1000000\n",
        "sys/fs/cgroup/job/step/memory.max": "max\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory_limit(CPU, tmp_path) == 1_000_000
    assert memory_limit(CPU, tmp_path / "no-cgroups") > 1e9


@pytest.mark.parametrize(
    ("side", "given", "remedy"), [(256, {}, "batch_size=2"), (128, {"pools": ["count"] * 4}, "smaller width")]
)
def test_the_level_code_counts_although_it_keeps_nothing_for_gradients(four_gigabytes, side, given, remedy):
    settings = settings_for_data("vt-snn-xnor", given, (1, side, side, side), 2)
    with pytest.raises(SpikewiseError, match=remedy):
        check_memory("vt-snn-xnor", settings, Recipe(), 1000, CPU)
