"""`spikewise prepare`: scans on the standard grid, with their brain masks and pictures."""

from pathlib import Path
from typing import Annotated

import typer

from spikewise.cli import options


def prepare(
    scans: Annotated[
        list[Path],
        typer.Argument(metavar="SCAN", help="NIfTI or MGZ files, DICOM series, or folders of them."),
    ],
    out: options.Out,
    space: options.Space = None,
    voxel_size: options.VoxelSize = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Register, mask and normalise scans, as `study` and `predict` do.

    Writes NAME.nii.gz on the standard grid, NAME_mask.nii.gz on the scan's own grid, and NAME.png. Exits with
    status 1, after writing the others, if a scan fails or fits the template poorly.

    Example: spikewise prepare scans/*.nii.gz --out prepared --voxel-size 2
    """
    from spikewise.data.cache import cache_folder
    from spikewise.data.export import export_scans, find_scans
    from spikewise.data.prepare import PreparedScan, ScanSettings
    from spikewise.parallel.cluster import use_cluster
    from spikewise.progress import note

    settings = ScanSettings.from_options(space, voxel_size)
    with use_cluster(scheduler, cache_folder()):
        results = list(export_scans(find_scans(scans, out), out, settings, jobs))
    written = [result for _, result in results if isinstance(result, PreparedScan)]
    for path, result in results:
        if not isinstance(result, PreparedScan):
            note(f"Failed: {result}")
        elif result.notes:
            note(f"{'Poor fit' if result.poor_fit else 'Note'}: {path}: {'; '.join(result.notes)}.")
    poor = sum(result.poor_fit for result in written)
    note(
        f"Wrote a volume, a mask and a picture for {len(written)} of {len(results)} scans to {out}."
        + (f" Look at the pictures of the {poor} with a poor fit." if poor else "")
    )
    if poor or len(written) < len(results):
        raise typer.Exit(1)
