import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch

from spikewise.data.cohort import survey_cohort
from spikewise.data.findings import Findings
from spikewise.data.prepare import ScanSettings
from spikewise.data.samples import load_samples
from spikewise.models.registry import create_model
from spikewise.nn import refresh_statistics
from spikewise.probes.maps import Mapper
from spikewise.study.dataset import Dataset
from spikewise.study.maps import Groups, sum_fold_maps, write_group_maps
from spikewise.study.splits import Split
from tests.data.scan_builders import write_standard_scan
from tests.inference.saved_models import TINY_VT_SNN

SETTINGS = ScanSettings(space="standard", voxel_size=16)


def mapped_study(folder, labels):
    """Two folds with a model each. Returns the cohort, and each scan's mapper and voxels."""
    paths = [f"{row}.nii.gz" for row in range(len(labels))]
    for row, path in enumerate(paths):
        write_standard_scan(folder / path, seed=row, atrophy=0.5 * (labels[row] == "sick"))
    pd.DataFrame({"path": paths, "subject": paths, "dx": labels}).to_csv(folder / "table.csv", index=False)
    cohort = survey_cohort(folder / "table.csv", Findings(), label="dx")
    rows = np.arange(len(labels))
    dataset = Dataset(cohort, load_samples(cohort, SETTINGS, jobs=1), rows, ())
    scans, mappers = torch.from_numpy(dataset.samples.batch(rows)), []
    for fold, (test, train) in enumerate([(rows[:3], rows[3:]), (rows[3:], rows[:3])]):
        torch.manual_seed(fold)
        model = create_model("vt-snn", num_classes=len(cohort.classes), **TINY_VT_SNN)
        refresh_statistics(model, [scans[train]])
        sum_fold_maps(folder / str(fold), model, dataset, Split(train, rows[:0], test))
        mappers += [Mapper(model, scans[train].double().mean(0).float())] * len(test)
    write_group_maps(folder, [folder / name for name in ("0", "1", "linear")], dataset)
    return cohort, list(zip(mappers, scans[:, None], strict=True))


def assert_holds(file, expected):
    image = nib.load(file)
    np.testing.assert_allclose(image.affine, SETTINGS.affine)
    np.testing.assert_allclose(image.get_fdata(), expected, atol=1e-3 * np.abs(expected).max())
    assert image.get_fdata().any()


@pytest.mark.parametrize("control", ["control", "unaffected"])
def test_the_maps_are_the_positive_class_s_mean_minus_the_other_s(tmp_path, control):
    cohort, scans = mapped_study(tmp_path, [control, "sick", control, control, "sick", control, control])
    sick, positive = cohort.labels == cohort.classes.index("sick"), torch.tensor([cohort.positive])
    evidence = np.concatenate([mapper.evidence(scan, positive, 1) for mapper, scan in scans])
    spikes = np.concatenate([mapper.spikes(scan) for mapper, scan in scans])
    assert_holds(tmp_path / "maps/evidence.nii.gz", evidence[sick].mean(0) - evidence[~sick].mean(0))
    assert_holds(tmp_path / "maps/spikes.nii.gz", spikes[sick].mean(0) - spikes[~sick].mean(0))
    groups = Groups.model_validate_json((tmp_path / "maps/groups.json").read_bytes())
    assert dict(zip(groups.classes, groups.scans, strict=True)) == {control: 5, "sick": 2}


def test_with_three_classes_each_has_the_mean_evidence_for_itself(tmp_path):
    cohort, scans = mapped_study(tmp_path, ["mild", "sick", "well"] * 2)
    labels = torch.as_tensor(cohort.labels)[:, None]
    own = np.concatenate(
        [mapper.evidence(scan, k, 1) for (mapper, scan), k in zip(scans, labels, strict=True)]
    )
    assert_holds(tmp_path / "maps/evidence_by_class.nii.gz", np.moveaxis(own[:3] + own[3:], 0, -1) / 2)
