"""The benchmarks run, at sizes that take seconds. No time is judged here."""

from functools import partial

import pytest

import spikewise as sw
from benchmarks import headline, timing, wide
from benchmarks.inputs import synthetic_images

pytestmark = pytest.mark.slow


def table_rows(capsys):
    return [
        line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines() if line.startswith("|")
    ]


def test_the_headline_checks_each_peer_and_staggers_exits_evenly(capsys, monkeypatch):
    monkeypatch.setattr(headline, "race", partial(timing.race, min_seconds=0))
    rows = (
        "--rows scan-inference scan-training early-exit --peers spikingjelly sfcn --voxel-size 12 --rounds 1"
    )
    headline.main(rows.split())
    rows = table_rows(capsys)
    assert [len(row) for row in rows if row[0] == "SpikingJelly"] == [4, 4]
    assert [row[1] for row in rows if row[0] == "a quarter after each step"] == ["2.5"]


def test_the_wide_run_covers_every_spiking_model_at_both_batch_sizes():
    labels = {case.label for case in wide.cases()}
    missing = [name for name in sw.list_models() if not {f"{name}, batch 1", f"{name}, batch 64"} <= labels]
    assert missing == ["resnet", "sfcn"]


def test_a_wide_case_runs_at_its_firing_rate(capsys):
    case = wide.Case("sew-resnet", partial(synthetic_images, 4, (3, 40, 40)), settings={"width": 8}, rate=0.3)
    assert wide.compare(case, seconds=0).keys() == {"frozen", "training"}
    (row,) = table_rows(capsys)
    assert int(row[2].rstrip("%")) == pytest.approx(30, abs=4)


def test_sides_take_turns_and_ratios_pair_their_rounds():
    order = []
    timing.race({name: partial(order.append, name) for name in "ab"}, rounds=2, min_seconds=0)
    assert order == list("aabbaabb")
    assert timing.spread(timing.ratios([10, 40, 3000], [1, 2, 2]), "×") == "20.0× (10.0 to 1,500)"
