import re
from pathlib import Path

import numpy as np

from spikewise.data.export import nifti_bytes
from spikewise.data.grid import Volume, grid_affine, grid_shape
from spikewise.report.maps import maps_section
from spikewise.study.maps import Groups

SCRIPT = "<script>alert(1)</script>"


def write_maps(folder: Path, classes=("control", SCRIPT), kinds=("evidence", "spikes"), height=1e-3):
    """Maps with one peak, at (−36, −14, −6)."""
    values = np.zeros(grid_shape(8), np.float32)
    values[7, 14, 10] = height
    (folder / "maps").mkdir()
    for kind in kinds:
        (folder / f"maps/{kind}.nii.gz").write_bytes(nifti_bytes(Volume(values, grid_affine(8)), "mni"))
    groups = Groups(classes=classes, positive=1 if len(classes) == 2 else None, scans=(5,) * len(classes))
    (folder / "maps/groups.json").write_text(groups.model_dump_json())


def test_a_run_without_maps_has_no_section(tmp_path):
    assert maps_section(tmp_path) is None


def test_the_section_is_small_names_the_peak_and_keeps_a_class_s_name_as_text(tmp_path):
    write_maps(tmp_path)
    html = maps_section(tmp_path)
    peak = re.search(r"strongest at \((.*?)\)", html)[1].split(",")
    np.testing.assert_allclose(np.array(peak, float), (-36, -14, -6), atol=1)
    assert "<script" not in html and "&lt;script&gt;alert(1)" in html and len(html) < 1.5e6
    assert "&lt;link" not in html and not re.search(r"(src|href)=&#34;http", html)
    assert "Spike activity alone is not evidence of disease" in html
    figures = {file.name for file in (tmp_path / "maps").glob("*.??g")}
    assert figures == {"evidence.png", "evidence.svg", "spikes.png", "spikes.svg"}


def test_an_empty_map_of_an_ann_with_three_classes_is_reported_as_such(tmp_path):
    write_maps(tmp_path, ("a", "b", "c"), ["evidence"], height=0)
    html = maps_section(tmp_path)
    assert "zero everywhere" in html and "the 3 classes" in html
    assert "<iframe" not in html and "Spike" not in html
