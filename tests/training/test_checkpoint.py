import errno
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from spikewise.errors import SpikewiseError
from spikewise.training import checkpoint
from spikewise.training.checkpoint import Checkpoint, RunState
from tests.training.toys import TINY, bright_halves, fit_toy, same_run

EVERYTHING = {
    "max_shift": 1,
    "contrast_jitter": 0.1,
    "rand_augment_ops": 1,
    "erasing": 0.5,
    "mixup": 0.5,
    "average_epochs": 1,
    "keep_epoch": "best",
}


@pytest.fixture
def saves_every_epoch(monkeypatch):
    monkeypatch.setattr(checkpoint, "_TRAINING_PER_SAVE", 0)


def interrupt(epoch):
    raise KeyboardInterrupt


@pytest.mark.parametrize(("model", "settings"), [("vt-snn-xnor", TINY), ("sfcn", {"width": 2})])
def test_a_run_interrupted_after_every_epoch_equals_an_unbroken_one(tmp_path, model, settings):
    options = {"model": model, "settings": settings, **EVERYTHING}
    for stop in (1, 2):
        with pytest.raises(KeyboardInterrupt):
            fit_toy(tmp_path / "a", on_epoch=lambda e, stop=stop: e.number < stop or interrupt(e), **options)
    assert same_run(fit_toy(tmp_path / "a", **options), fit_toy(tmp_path / "b", **options))


def test_a_finished_run_returns_without_reading_a_sample(tmp_path):
    first, heard, data = fit_toy(tmp_path / "c"), [], bright_halves()
    assert same_run(first, fit_toy(tmp_path / "c", data=data, on_epoch=heard.append))
    assert not data[0].read
    assert tuple(heard) == first.history


def test_another_runs_checkpoint_is_refused_and_kept(tmp_path):
    fit_toy(tmp_path / "c", epochs=1)
    saved = (tmp_path / "c").read_bytes()
    samples, labels = bright_halves()
    for change in (
        {"seed": 1},
        {"learning_rate": 0.1},
        {"train": 30},
        {"settings": TINY | {"alpha": 0.5}},
        {"data": (samples, 1 - labels)},
        {"data": bright_halves(count=50)},
    ):
        with pytest.raises(SpikewiseError, match="other data or settings"):
            fit_toy(tmp_path / "c", epochs=1, **change)
    assert (tmp_path / "c").read_bytes() == saved


def test_a_damaged_checkpoint_is_refused(tmp_path):
    fit_toy(tmp_path / "c", epochs=1)
    (tmp_path / "c").write_bytes((tmp_path / "c").read_bytes()[:-100])
    with pytest.raises(SpikewiseError, match=r"cut short.*Delete it"):
        fit_toy(tmp_path / "c", epochs=1)


def test_running_out_of_space_during_a_save_loses_nothing(tmp_path, saves_every_epoch):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_disk(epoch):
        resource.setrlimit(resource.RLIMIT_FSIZE, ((tmp_path / "a").stat().st_size // 2, limits[1]))

    try:
        with pytest.raises(OSError) as caught:
            fit_toy(tmp_path / "a", on_epoch=fill_disk, **EVERYTHING)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert [path.name for path in tmp_path.iterdir()] == ["a"]
    assert same_run(fit_toy(tmp_path / "a", **EVERYTHING), fit_toy(tmp_path / "b", **EVERYTHING))


def test_a_slow_save_puts_off_the_next(tmp_path, monkeypatch):
    clock = iter([0, 100, 102, 110, 150])  # the save takes two seconds
    monkeypatch.setattr(checkpoint, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    store = Checkpoint(tmp_path / "c", identity="run")
    assert store.is_due()
    store.save(RunState())
    assert [store.is_due(), store.is_due()] == [False, True]


CHILD = """
import sys
from pathlib import Path
import torch
from spikewise.training import checkpoint
from tests.training.test_checkpoint import EVERYTHING, fit_toy

checkpoint._TRAINING_PER_SAVE = 0
torch.set_num_threads(int(sys.argv[2]))
fit_toy(Path(sys.argv[1]), epochs=40, on_epoch=lambda epoch: print(epoch.number, flush=True), **EVERYTHING)
"""


@pytest.mark.slow
def test_a_run_killed_at_random_moments_equals_an_unbroken_one(tmp_path):
    moments = random.Random(0)
    command = [sys.executable, "-c", CHILD, tmp_path / "a", str(torch.get_num_threads())]
    for after in (2, 9, 16):
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as child:
            assert any(int(line) >= after for line in child.stdout)
            time.sleep(moments.uniform(0, 0.05))
            child.kill()
        assert child.returncode == -signal.SIGKILL
    options = {"epochs": 40, **EVERYTHING}
    assert same_run(fit_toy(tmp_path / "a", **options), fit_toy(tmp_path / "b", **options))
