import io
import itertools

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from keras_ssl.data.cache import load_images
from keras_ssl.data.decode import decode, open_upright
from keras_ssl.data.sample import Sample
from keras_ssl.data.sources import read_samples
from keras_ssl.errors import InputError
from tests.helpers import picture, save_pictures


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "webp"])
def test_an_image_of_the_right_size_is_untouched(tmp_path, suffix):
    picture(0).save(tmp_path / f"a.{suffix}", lossless=True)
    np.testing.assert_array_equal(decode(str(tmp_path / f"a.{suffix}"), 32), picture(0))


def encoded(image, file_type="PNG", **options):
    file = io.BytesIO()
    image.save(file, file_type, **options)
    return file.getbuffer()


def test_decoding_shows_what_a_viewer_shows():
    grey = np.arange(64, dtype=np.uint16).reshape(8, 8) * 4
    np.testing.assert_array_equal(decode(encoded(Image.fromarray(grey * 257)), 8)[..., 1], grey)
    assert decode(encoded(Image.new("RGBA", (8, 8), (0, 0, 0, 0))), 8).min() == 255
    assert decode(encoded(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG"), 8)[0, 0].tolist() == [255, 0, 0]
    exif = Image.Exif()
    exif[0x0112] = 6
    for file_type in ("PNG", "TIFF"):
        turned = encoded(picture(0).transpose(Image.Transpose.ROTATE_90), file_type, exif=exif)
        np.testing.assert_array_equal(decode(turned, 32), picture(0))


def test_the_central_square_is_kept():
    np.testing.assert_array_equal(decode(encoded(ImageOps.expand(picture(0), (10, 0), "red")), 32), picture(0))


def test_unreadable_files_are_named_and_rows_do_not_shift(tmp_path):
    save_pictures(tmp_path, [f"{number}.png" for number in range(100, 170)])
    (tmp_path / "101.png").write_bytes(b"")
    (tmp_path / "140.png").write_bytes((tmp_path / "140.png").read_bytes()[:200])
    (tmp_path / "phone.heic").write_bytes(b"ftypheic")
    images = load_images(read_samples(str(tmp_path)), 32, str(tmp_path))

    assert set(images.skipped) == {"101.png", "140.png", "phone.heic"}
    assert len(images.samples) == 68
    for sample, pixels in zip(images.samples, images.pixels, strict=True):
        np.testing.assert_array_equal(pixels, picture(int(sample.name[:3]) - 100))


def test_mostly_unreadable_data_is_refused():
    with pytest.raises(InputError, match="1 of 1 images cannot be read. The first is a.png: No such file"):
        load_images([Sample("a.png", "/missing/a.png")], 8, "missing")


@pytest.mark.parametrize(
    ("name", "file_type", "mode", "options", "tolerance"),
    [
        ("a.JPG", "JPEG", "RGB", {"progressive": True, "quality": 98, "subsampling": 0}, 2),
        ("a.jpeg", "JPEG", "CMYK", {"quality": 98}, 2),
        ("a.png", "JPEG", "RGB", {"quality": 98, "subsampling": 0}, 2),
        ("a.jpg", "PNG", "RGB", {}, 0),
        ("a.jpg", "WEBP", "RGBA", {"lossless": True}, 0),
        ("a.WebP", "WEBP", "RGB", {"quality": 100}, 5),
        ("a.TIFF", "TIFF", "RGB", {"compression": "tiff_lzw"}, 0),
        ("a.tif", "TIFF", "CMYK", {}, 0),
    ],
)
def test_a_file_is_read_by_its_contents_whatever_its_extension(tmp_path, name, file_type, mode, options, tolerance):
    picture(0).convert(mode).save(tmp_path / name, file_type, **options)
    images = load_images(read_samples(str(tmp_path)), 32, str(tmp_path))
    assert np.abs(images.pixels[0].astype(int) - picture(0)).mean() <= tolerance


@pytest.mark.parametrize(("kind", "byteorder"), [*itertools.product(["rgb", "minisblack"], "<>"), ("miniswhite", "<")])
def test_a_16_bit_tiff_is_scaled_and_not_clipped(tmp_path, kind, byteorder):
    shown = picture(0) if kind == "rgb" else picture(0).convert("L")
    stored = np.uint16(257) * np.asarray(ImageOps.invert(shown) if kind == "miniswhite" else shown)
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric=kind, byteorder=byteorder)
    np.testing.assert_array_equal(decode(str(tmp_path / "a.tif"), 32), shown.convert("RGB"))


def test_a_large_jpeg_is_decoded_at_a_reduced_size_with_nearly_the_same_result():
    photo = encoded(picture(0, 4000, 3000), "JPEG")
    assert open_upright(photo, least_side=3 * 224).size == (1000, 750)
    whole = ImageOps.fit(Image.open(io.BytesIO(photo)), (224, 224), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(decode(photo, 224), whole, atol=3)
