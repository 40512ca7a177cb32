"""A picture by which to judge a registration. It shows the masked brain only, and so no face."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from spikewise.data.grid import Volume, grid_affine, to_grid
from spikewise.data.template import template

# For each panel: the axis that is cut, and where, in MNI millimetres.
_CUTS = ((0, -6), (1, -20), (2, -14), (2, 12), (2, 40))
_OUTLINE = (255, 140, 0)
_CAPTION_HEIGHT = 26


def draw_scan(voxels: np.ndarray, voxel_size: float, caption: str) -> Image.Image:
    """Five slices of a volume on the standard grid, under the outline of the template's tissue."""
    fine = to_grid(Volume(voxels, grid_affine(voxel_size)), 1.0)
    low, high = np.percentile(voxels[voxels != 0], (0.5, 99.5)) if voxels.any() else (0, 1)
    low = min(low, 0)
    tissue = template("gm", 1.0) + template("wm", 1.0) > 0.35
    panels = []
    for axis, place in _CUTS:
        index = int(place - grid_affine(1.0)[axis, 3])
        grey, inside = (np.rot90(volume.take(index, axis)) for volume in (fine, tissue))
        panel = np.repeat(np.clip((grey - low) / (max(high, 0) - low), 0, 1)[..., None] * 255, 3, axis=2)
        edge = (inside != np.roll(inside, 1, 0)) | (inside != np.roll(inside, 1, 1))
        panel[edge] = 0.4 * panel[edge] + 0.6 * np.array(_OUTLINE)
        panels.append(np.pad(panel, ((max(fine.shape) - len(panel) + _CAPTION_HEIGHT, 0), (0, 0), (0, 0))))
    picture = Image.fromarray(np.hstack(panels).astype(np.uint8))
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(14)
    pen.text((6, 5), caption, font=font, fill="white")
    for left in np.cumsum([panel.shape[1] for panel in panels[:-1]]):
        pen.text((int(left) + 6, picture.height - 22), "L", font=font, fill="white")
    return picture
