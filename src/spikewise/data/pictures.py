"""A picture by which to judge a registration. It shows the masked brain only, and so no face."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from spikewise.data.grid import Volume, grid_affine, to_grid
from spikewise.data.prepare import PreparedScan
from spikewise.data.template import template

# For each panel: the axis that is cut, and where, in MNI millimetres.
_CUTS = ((0, -6), (1, -20), (2, -14), (2, 12), (2, 40))
_OUTLINE = (255, 140, 0)
_CAPTION_HEIGHT = 26
_CHARACTER_WIDTH = 8


def draw_prepared(scan: PreparedScan, voxel_size: float, name: str, pixel_size: float = 1.0) -> Image.Image:
    fit = "" if scan.fit is None else f"   fit {scan.fit:.2f}" + "   POOR FIT" * scan.poor_fit
    return draw_scan(np.load(scan.file)[0], voxel_size, name + fit, pixel_size)


def draw_scan(voxels: np.ndarray, voxel_size: float, caption: str, pixel_size: float = 1.0) -> Image.Image:
    """Five slices of a volume on the standard grid, under the outline of the template's tissue."""
    fine = to_grid(Volume(voxels, grid_affine(voxel_size)), pixel_size)
    low, high = np.percentile(voxels[voxels != 0], (0.5, 99.5)) if voxels.any() else (0, 1)
    low = min(low, 0)
    panels = []
    for axis, place in _CUTS:
        index = int((place - grid_affine(pixel_size)[axis, 3]) / pixel_size)
        grey, inside = (
            np.rot90(np.moveaxis(volume, axis, 0)[index]) for volume in (fine, _tissue(pixel_size))
        )
        panel = np.repeat(np.clip((grey - low) / (max(high, 0) - low), 0, 1)[..., None] * 255, 3, axis=2)
        edge = (inside != np.roll(inside, 1, 0)) | (inside != np.roll(inside, 1, 1))
        panel[edge] = 0.4 * panel[edge] + 0.6 * np.array(_OUTLINE)
        panels.append(np.pad(panel, ((max(fine.shape) - len(panel) + _CAPTION_HEIGHT, 0), (0, 0), (0, 0))))
    picture = Image.fromarray(np.hstack(panels).astype(np.uint8))
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(14)
    pen.text((6, 5), caption[-(picture.width // _CHARACTER_WIDTH) :], font=font, fill="white")
    for left in np.cumsum([panel.shape[1] for panel in panels[:-1]]):
        pen.text((int(left) + 6, picture.height - 22), "L", font=font, fill="white")
    return picture


@cache
def _tissue(pixel_size: float) -> np.ndarray:
    return template("gm", pixel_size) + template("wm", pixel_size) > 0.35
