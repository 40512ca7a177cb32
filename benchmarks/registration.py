"""Accuracy and cost of preparing raw heads.

    python benchmarks/registration.py DATA [--timed 5]

DATA holds t1/NAME_T1.nii.gz and, on the same grid, reference brain masks as masks/NAME_mask.nii.gz.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import nibabel as nib
import niimath
import numpy as np
from nilearn.datasets import MNI152_FILE_PATH

from spikewise.data.export import native_mask
from spikewise.data.prepare import PreparedScan, ScanSettings, prepare_scans


def spread(values) -> str:
    return f"median {np.median(values):.3f}, from {min(values):.3f} to {max(values):.3f}"


def dice(path: Path, prepared: PreparedScan) -> float:
    reference_file = path.parents[1] / "masks" / path.name.replace("_T1", "_mask")
    ours, reference = native_mask(path, prepared).voxels > 0, nib.load(reference_file).get_fdata() > 0
    return 2 * (ours & reference).sum() / (ours.sum() + reference.sum())


def cpu_seconds(work, *arguments, **options) -> float:
    """Of this process and its children, so that other load on the machine does not count."""
    start = sum(os.times()[:4])
    work(*arguments, **options)
    return sum(os.times()[:4]) - start


def compare_cost(heads: list[Path]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(XDG_CACHE_HOME=folder, OMP_NUM_THREADS="1")
        alone, cold, finer = [], [], []
        for head in heads:
            command = [niimath.bin, head, "-allineate", MNI152_FILE_PATH, "-gz", "0", f"{folder}/out.nii"]
            alone.append(cpu_seconds(subprocess.run, command, check=True, capture_output=True))
            cold.append(cpu_seconds(prepare_scans, [(head,)], ScanSettings(voxel_size=4)))
            finer.append(cpu_seconds(prepare_scans, [(head,)], ScanSettings(voxel_size=2)))
    print(f"CPU seconds for each of {len(heads)} heads")
    print(f"  niimath -allineate alone: {spread(alone)}")
    print(f"  preparing at 4 mm:        {spread(cold)}")
    print(f"  ratio:                    {spread(np.divide(cold, alone))}")
    print(f"  then at 2 mm:             {spread(finer)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--timed", type=int, default=5, help="how many heads to time from a cold cache")
    arguments = parser.parse_args()
    heads = sorted((arguments.data / "t1").glob("*_T1.nii.gz"))
    results = prepare_scans([(head,) for head in heads], ScanSettings())
    if errors := [str(result) for result in results if not isinstance(result, PreparedScan)]:
        raise SystemExit("\n".join(errors))
    print(f"{len(heads)} heads, {sum(result.poor_fit for result in results)} flagged")
    print(f"  Dice: {spread(list(map(dice, heads, results)))}")
    print(f"  fit:  {spread([result.fit for result in results])}")
    if arguments.timed:
        compare_cost(heads[: arguments.timed])


if __name__ == "__main__":
    main()
