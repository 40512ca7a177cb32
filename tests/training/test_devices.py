from contextlib import nullcontext

import pytest
import torch

from spikewise.errors import SpikewiseError
from spikewise.training.devices import resolve_device, resolve_devices, uses_bf16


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


def test_one_named_gpu_is_not_several(monkeypatch):
    pretend(monkeypatch, 2)
    assert resolve_devices("cuda:1", 1) == [torch.device("cuda:1")]
    with pytest.raises(SpikewiseError, match="CUDA_VISIBLE_DEVICES"):
        resolve_devices("cuda:1", 2)


@pytest.mark.parametrize("native", [False, True])
def test_auto_precision_is_bf16_only_on_a_gpu_that_has_it(monkeypatch, native):
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: native)
    gpu, cpu = torch.device("cuda"), torch.device("cpu")
    assert [uses_bf16(name, gpu) for name in ("auto", "float32", "bf16")] == [native, False, True]
    assert not uses_bf16("auto", cpu)
