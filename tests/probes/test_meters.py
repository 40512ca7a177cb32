import sys
from types import SimpleNamespace

import pytest
import torch

from spikewise.probes import meters

CPU = torch.device("cpu")
RANGE = 10_000_000


@pytest.fixture
def add_zone(tmp_path, monkeypatch):
    """Lay out a RAPL zone as Linux does, and return a function that spends microjoules in it."""
    monkeypatch.setattr(meters, "POWERCAP", tmp_path)

    def add(folder, name, start=0):
        zone = tmp_path / folder
        zone.mkdir()
        for file, content in {"name": name, "energy_uj": start, "max_energy_range_uj": RANGE}.items():
            (zone / file).write_text(f"{content}\n")
        counter = zone / "energy_uj"
        return lambda spent: counter.write_text(f"{(int(counter.read_text()) + spent) % RANGE}\n")

    return add


def test_packages_are_summed_and_overlapping_zones_left_out(add_zone):
    names = {
        "intel-rapl:0": "package-0",
        "intel-rapl:1": "package-1",
        "intel-rapl:0:0": "core",
        "intel-rapl:2": "psys",
        "intel-rapl-mmio:0": "package-0",
    }
    zones = [add_zone(folder, name) for folder, name in names.items()]
    found = meters.measure(lambda: [spend(100) for spend in zones], CPU, min_seconds=0.02)
    assert found.joules == pytest.approx(200e-6)


def test_a_counter_may_wrap(add_zone):
    spend = add_zone("intel-rapl:0", "package-0", start=RANGE - 3_000_000)
    assert meters.measure(lambda: spend(2_000_000), CPU, min_seconds=0).joules == pytest.approx(2)


@pytest.mark.parametrize("fault", ["absent", "stuck", "unreadable", "garbled", "lost while measuring"])
def test_a_useless_counter_gives_no_joules(add_zone, tmp_path, fault):
    counter = tmp_path / "intel-rapl:0" / "energy_uj"
    if fault != "absent":
        add_zone("intel-rapl:0", "package-0", start=5)
    if fault == "unreadable":
        counter.unlink()
        counter.mkdir()
    if fault == "garbled":
        counter.write_text("")
    contents = iter(["7", ""])

    def work():
        if fault == "lost while measuring":
            counter.write_text(next(contents))

    assert meters.measure(work, CPU, min_seconds=0).joules is None


@pytest.mark.parametrize(
    ("counter", "joules"), [("working", 1.5), ("unsupported", None), ("no package", None)]
)
def test_a_gpus_millijoules_are_read_from_the_card_that_torch_uses(monkeypatch, counter, joules):
    millijoules = {"GPU-first": 0, "GPU-second": 10_000}

    def read(card):
        if counter == "unsupported":
            raise LookupError
        return millijoules[card]

    def work():
        millijoules["GPU-second"] += 1500

    nvml = SimpleNamespace(nvmlInit=list, nvmlShutdown=list, NVMLError=LookupError)
    nvml.nvmlDeviceGetHandleByUUID, nvml.nvmlDeviceGetTotalEnergyConsumption = str, read
    monkeypatch.setitem(sys.modules, "pynvml", None if counter == "no package" else nvml)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: SimpleNamespace(uuid="second"))
    monkeypatch.setattr(torch.accelerator, "synchronize", lambda device: None)
    found = meters.measure(work, torch.device("cuda:0"), min_seconds=0)
    assert found.joules == (joules and pytest.approx(joules))
