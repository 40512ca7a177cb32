from dataclasses import replace

import numpy as np
import pandas as pd
from PIL import Image

from spikewise.data import samples
from spikewise.data.prepare import prepare_scans
from tests.data.scan_builders import write_standard_scan
from tests.study.cohorts import read_report, run


def test_a_study_leaves_each_scan_s_fit_and_picture_and_names_the_poor_ones(tmp_path, monkeypatch):
    def prepare(*arguments):
        scans = [replace(scan, fit=0.8 - row / 100) for row, scan in enumerate(prepare_scans(*arguments))]
        scans[1] = replace(scans[1], poor_fit=True, notes=("shows only half of the brain",))
        return scans

    monkeypatch.setattr(samples, "prepare_scans", prepare)
    names = [f"{'ab'[row // 7]}/sub-{row}.nii" for row in range(14)]
    for row, name in enumerate(names):
        write_standard_scan(tmp_path / "data" / name, row, atrophy=0.8 * (row == 1))
    out = tmp_path / "out"
    run(
        "study",
        tmp_path / "data",
        "--models",
        "linear",
        "--space",
        "standard",
        "--voxel-size",
        8,
        "--out",
        out,
    )

    table = pd.read_csv(out / "fits.csv")
    assert list(table.path) == [names[1], *names[:1:-1], names[0]]
    assert (table.fit[1], table.poor_fit.sum()) == (0.67, 1)
    assert list(table.picture) == ["fits/001.jpg"] * 12 + ["fits/002.jpg"] * 2
    assert "lowest 0.67, 1 poor (a/sub-1.nii)" in read_report(out)

    sheet = np.asarray(Image.open(out / "fits/001.jpg"))
    first, second = (half[:, -96:-48].mean() for half in np.hsplit(np.vsplit(sheet, 6)[0], 2))
    assert first < 0.8 * second  # the left of the first picture's last slice
    assert (out / "fits/001.jpg").stat().st_size < 12 * 25_000
