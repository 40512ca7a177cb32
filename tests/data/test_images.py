import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from spikewise.data import images
from spikewise.data.images import WHITE, fit_pixels, read_image
from spikewise.errors import SpikewiseError
from tests.data.cohort_builders import pixels, write_image

GREY, COLOUR = pixels(6, 9), pixels(6, 9, 3)


def shown(path, channels=1):
    return fit_pixels(read_image(path), (channels, 6, 9)) / WHITE


@pytest.mark.parametrize("name", ["a.png", "a.TIF"])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "LA", "P", "I;16"])
def test_one_grey_picture_in_every_mode(tmp_path, mode, name):
    image = (
        Image.fromarray(GREY.astype(np.uint16) * 257)
        if mode == "I;16"
        else Image.fromarray(GREY).convert(mode)
    )
    image.save(tmp_path / name)
    assert len(read_image(tmp_path / name)) == 1
    np.testing.assert_allclose(shown(tmp_path / name, 3), [GREY / 255] * 3)


def test_a_palette_gives_its_colours_not_its_indices(tmp_path):
    image = Image.fromarray(GREY % 2, "P")
    image.putpalette([255, 0, 0, 0, 0, 255])
    image.save(tmp_path / "a.png")
    np.testing.assert_array_equal(shown(tmp_path / "a.png", 3), [1 - GREY % 2, 0 * GREY, GREY % 2])


def test_what_is_transparent_is_white(tmp_path):
    path = write_image(tmp_path / "a.png", np.dstack([COLOUR, GREY % 2 * 255]))
    np.testing.assert_allclose(shown(path, 3), np.where(GREY % 2, COLOUR.transpose(2, 0, 1) / 255, 1))


def test_sixteen_bits_keep_their_precision_and_floats_are_stretched(tmp_path):
    deep = np.arange(54, dtype=np.uint16).reshape(6, 9)
    np.testing.assert_allclose(shown(write_image(tmp_path / "a.png", deep))[0], deep / WHITE)
    floats = write_image(tmp_path / "a.tif", deep.astype(np.float32) * 3 - 7)
    np.testing.assert_allclose(shown(floats)[0], deep / 53, atol=1e-4)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, -1)])
def test_exif_rotation_is_applied(tmp_path, orientation, turns, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = write_image(tmp_path / name, np.rot90(GREY, turns), exif=exif)
    np.testing.assert_array_equal(read_image(path)[0], GREY)


def test_resizing_and_grey_agree_with_pillows_own():
    expected = Image.fromarray(COLOUR).convert("L").resize((4, 5), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(fit_pixels(COLOUR.transpose(2, 0, 1), (1, 5, 4))[0] / 257, expected, atol=1.5)


def test_stacks_and_outsized_images_are_refused(tmp_path, monkeypatch):
    stack = write_image(tmp_path / "a.tif", GREY, save_all=True, append_images=[Image.fromarray(GREY)])
    with pytest.raises(SpikewiseError, match="stack"):
        read_image(stack)
    monkeypatch.setattr(images, "MAX_PIXELS", 50)
    with pytest.raises(SpikewiseError, match="limit of 50"):
        read_image(write_image(tmp_path / "a.png", GREY))


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::PIL.Image.DecompressionBombWarning")
@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.sampled_from(["png", "jpg", "tif", "bmp", "gif"]),
    st.floats(0, 1),
    st.none() | st.binary(min_size=1, max_size=1),
)
def test_a_damaged_file_gives_pixels_or_a_refusal(tmp_path_factory, suffix, place, byte):
    path = write_image(tmp_path_factory.getbasetemp() / f"damaged.{suffix}", COLOUR)
    content = path.read_bytes()
    at = int(place * (len(content) - 1))
    path.write_bytes(content[:at] + (byte + content[at + 1 :] if byte else b""))
    try:
        assert len(read_image(path)) in (1, 3)
    except SpikewiseError as error:
        assert str(path) in str(error)
