"""`spikewise explain`: maps of where a model fires and where it finds its evidence."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spikewise.cli import options
from spikewise.errors import SpikewiseError

if TYPE_CHECKING:
    from spikewise.probes.map_files import Written

_SHOWN_REGIONS = 3


def explain(
    model: options.ModelFile,
    inputs: options.Inputs,
    out: options.Out,
    target: Annotated[
        str | None,
        typer.Option("--class", metavar="CLASS", help="Whose evidence to map. Default: the predicted class."),
    ] = None,
    atlas: Annotated[
        Path | None,
        typer.Option("--atlas", metavar="FILE", help="A label image in MNI space, whose regions are ranked."),
    ] = None,
    atlas_names: Annotated[
        Path | None,
        typer.Option(
            "--atlas-names",
            metavar="TABLE",
            help="The columns index and name. Default: a .tsv or .csv named like the atlas.",
        ),
    ] = None,
    jobs: options.Jobs = None,
) -> None:
    """Map where a model finds its evidence, and where it spikes.

    Writes NAME_evidence.nii.gz, NAME_spikes.nii.gz and NAME_maps.png for each scan, in standard space, and
    NAME_regions.csv with --atlas. 2D images get .npy arrays in place of NIfTI. Exits with status 1, after
    writing the others, if an input fails. Spike activity alone is not evidence of disease.

    Example: spikewise explain study/model.safetensors new.nii.gz --out maps --atlas atlas.nii.gz
    """
    from spikewise.inference.model_file import load_model
    from spikewise.probes.atlas import load_atlas
    from spikewise.probes.explanations import Explainer
    from spikewise.probes.map_files import write_maps
    from spikewise.progress import note

    saved = load_model(model)
    if atlas_names and not atlas:
        raise SpikewiseError("--atlas-names names the regions of an atlas. Give --atlas too.")
    if atlas and saved.preprocessing.kind != "scans":
        raise SpikewiseError(
            f"{model} was trained on {saved.preprocessing.kind}, which are not in standard space, so no "
            "atlas fits its maps. Leave out --atlas."
        )
    regions = load_atlas(atlas, saved.preprocessing.scans.voxel_size, atlas_names) if atlas else None
    lines, failures = [], []
    for result in write_maps(Explainer(saved, target), inputs, out, regions, jobs):
        if isinstance(result, SpikewiseError):
            failures.append(f"Failed: {result}")
        else:
            lines.append(_describe(result))
    for line in lines:  # only now, as they would break up the progress bar
        typer.echo(line)
    for failure in failures:
        note(failure)
    what = "maps, a picture and a table of regions" if atlas else "maps and a picture"
    note(f"Wrote {what} for {len(lines)} of {len(lines) + len(failures)} inputs to {out}.")
    if failures:
        raise typer.Exit(1)


def _describe(written: "Written") -> str:
    found = written.explanation
    peak = f"({', '.join(f'{place:.0f}' for place in found.peak)}){'' if found.affine is None else ' mm'}"
    doubt = f" ({': '.join(filter(None, [found.status, found.message]))})" if found.status != "ok" else ""
    line = f"{written.name}: {found.prediction}{doubt}. Evidence for {found.target} peaks at {peak}"
    if written.regions is not None:
        line += f"; top regions: {', '.join(written.regions['region'][:_SHOWN_REGIONS])}"
    return line + "."
