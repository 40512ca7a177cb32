"""2D images, read as a viewer shows them."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from spikewise.data.limits import MAX_PIXELS
from spikewise.errors import SpikewiseError

_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".ppm", ".pgm"}
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM")
WHITE = 2**16 - 1


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def read_image(path: Path) -> np.ndarray:
    """Upright pixels `[C, H, W]` of 8 or 16 bits, with one channel unless the picture has colour."""
    if not path.is_file():  # opening a pipe would wait for ever
        raise SpikewiseError(f"{path} does not exist or is not a file. Check the path.")
    try:
        # Given a name instead of a stream, Pillow maps the file and scrambles rotated TIFFs.
        with path.open("rb") as stream, Image.open(stream, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            # Phones save JPEG as MPO, whose further frames are only previews.
            if image.format != "MPO" and getattr(image, "is_animated", False):
                raise SpikewiseError(f"{path} is a stack of images. Save one page, or the stack as NIfTI.")
            ImageOps.exif_transpose(image, in_place=True)
            return _shown_pixels(image)
    except SpikewiseError:
        raise
    except Image.DecompressionBombError:
        raise SpikewiseError(
            f"{path} has more than the limit of {MAX_PIXELS:,} pixels. Scale it down or cut it into tiles."
        ) from None
    except UnidentifiedImageError:
        raise SpikewiseError(f"{path} is empty or not an image. Replace or remove it.") from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError) as error:
        raise SpikewiseError(f"{path} is not a readable image ({error}). Replace or remove it.") from None


def fit_pixels(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Bring 8- or 16-bit `[C, H, W]` pixels to `shape`, as 16 bits. Nothing is cropped."""
    channels, height, width = shape
    planes = pixels.astype(np.float32) * np.float32(WHITE / np.iinfo(pixels.dtype).max)
    if pixels.shape[1:] != (height, width):
        resized = (
            Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR) for plane in planes
        )
        planes = np.array([np.asarray(plane) for plane in resized])
    if len(planes) > channels:
        planes = np.tensordot([0.299, 0.587, 0.114], planes, axes=1)[None]  # ITU-R 601 luma
    return np.broadcast_to(planes.round().astype(np.uint16), shape)


def _shown_pixels(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        return np.asarray(image).astype(np.uint16)[None]
    if image.mode in ("I", "F"):  # no fixed white, so viewers stretch the values
        values = np.asarray(image, dtype=np.float64)
        if not np.isfinite(values).all():
            raise ValueError("it holds NaN or infinite values")
        return ((values - values.min()) * (WHITE / (np.ptp(values) or 1))).round().astype(np.uint16)[None]
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode == "L":
        return np.asarray(image)[None]
    pixels = np.asarray(image.convert("RGB")).transpose(2, 0, 1)
    return pixels[:1] if (pixels[1:] == pixels[0]).all() else pixels
