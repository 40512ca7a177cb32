import pytest
import torch

from spikewise.errors import SpikewiseError
from spikewise.training.devices import resolve_device


def pretend(monkeypatch, gpus):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)


@pytest.mark.parametrize(
    ("gpus", "name", "device"),
    [(0, "auto", "cpu"), (2, "auto", "cuda"), (2, "cpu", "cpu"), (2, "cuda:1", "cuda:1")],
)
def test_a_present_device_is_chosen(monkeypatch, gpus, name, device):
    pretend(monkeypatch, gpus)
    assert resolve_device(name) == torch.device(device)


@pytest.mark.parametrize(("gpus", "name"), [(0, "cuda"), (0, "mps"), (1, "cuda:1"), (1, "gpu")])
def test_a_missing_device_is_refused_with_those_present(monkeypatch, gpus, name):
    pretend(monkeypatch, gpus)
    with pytest.raises(SpikewiseError, match=f"--device {name}: .*auto, cpu"):
        resolve_device(name)
