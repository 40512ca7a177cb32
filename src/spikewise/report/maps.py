"""The report's brain maps: a viewer and static figures of what a study left in its maps folder."""

import re
from base64 import b64encode
from pathlib import Path

import nibabel as nib
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from spikewise.data.grid import Volume, grid_affine, to_grid
from spikewise.data.scans import to_image
from spikewise.data.template import template
from spikewise.files import atomic_path
from spikewise.probes.map_figures import Overlay, draw_maps
from spikewise.study.maps import GROUPS_FILE, MAPS_FOLDER, Groups

_LABELS = {
    "evidence": "Difference in evidence (log-odds per voxel)",
    "spikes": "Difference in spikes per voxel",
}
_TEMPLATE_MM = 2.0
_VIEWER_STYLE = "<style>body { margin: 0; font: 0.83rem system-ui, sans-serif; color: #5b6675 }</style>"
_HIDDEN_SHARE = 0.15  # of the peak: the viewer shows no weaker values


def maps_section(folder: Path) -> Markup | None:
    """The section's inner HTML, or None if the run has no maps. Saves each figure as SVG and PNG."""
    maps = folder / MAPS_FOLDER
    if not (maps / GROUPS_FILE).exists():
        return None
    files = {kind: maps / f"{kind}.nii.gz" for kind in _LABELS}
    volumes = {kind: _on_template(file) for kind, file in files.items() if file.exists()}
    pictures = {kind: _save_figure(maps, kind, values) for kind, values in volumes.items()}
    evidence = volumes["evidence"]
    peak = grid_affine(_TEMPLATE_MM) @ [*np.unravel_index(np.abs(evidence).argmax(), evidence.shape), 1]
    environment = Environment(
        loader=PackageLoader("spikewise.report"), autoescape=True, undefined=StrictUndefined
    )
    html = environment.get_template("maps.html").render(
        groups=Groups.model_validate_json((maps / GROUPS_FILE).read_bytes()),
        pictures=pictures,
        peak=peak[:3].round().astype(int).tolist(),
        viewer=_viewer(evidence, peak[:3]) if evidence.any() else None,
    )
    return Markup(html)


def _on_template(file: Path) -> np.ndarray:
    image = nib.Nifti1Image.from_filename(file)
    return to_grid(Volume(np.asarray(image.dataobj), image.affine), _TEMPLATE_MM)


def _save_figure(maps: Path, kind: str, values: np.ndarray) -> str:
    """Returns the PNG in base64."""
    arguments = (
        template("t1", _TEMPLATE_MM)[None],
        [Overlay(values, _LABELS[kind])],
        grid_affine(_TEMPLATE_MM),
    )
    contents = {extension: draw_maps(*arguments, kind=extension) for extension in ("svg", "png")}
    for extension, content in contents.items():
        with atomic_path(maps / f"{kind}.{extension}") as partial:
            partial.write_bytes(content)
    return b64encode(contents["png"]).decode()


def _viewer(evidence: np.ndarray, peak: np.ndarray) -> str:
    from nilearn.plotting import view_img  # slow to import, and most runs have no maps

    # As percentages of the peak, because the viewer prints only three decimals.
    shares, background = (
        to_image(Volume(voxels, grid_affine(_TEMPLATE_MM)), "mni")
        for voxels in (100 * evidence / np.abs(evidence).max(), template("t1", _TEMPLATE_MM).copy())
    )
    view = view_img(
        shares,
        background,
        cut_coords=peak,
        threshold=100 * _HIDDEN_SHARE,
        black_bg=True,
        cmap="RdBu_r",
        dim=0.5,
        opacity=0.8,
        resampling_interpolation="nearest",
    )
    # nilearn's page links to an icon on the web.
    return re.sub(r"<link\b[^>]*>", "", view.get_standalone()).replace("</head>", f"{_VIEWER_STYLE}</head>")
