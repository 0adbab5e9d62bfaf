"""Large images and whole slides, from tiles to one answer."""

import csv
import io
import json

import keras
import numpy as np
import pytest
import tensorflow as tf
import tifffile
from PIL import Image

from export.keras_file import save_encoder
from export.preprocessing import decode_tiles
from keras_ssl import backbones
from keras_ssl.data.cache import load_images
from keras_ssl.data.sample import Sample
from keras_ssl.data.tiles import Tiling, decode_tiled
from tests.helpers import picture, run, textured


def cut(source, size, tiling):
    results = list(decode_tiled([Sample("image", source)], size, tiling))
    assert sum(result.files_read for result in results) == pytest.approx(1)
    return np.concatenate([result.images for result in results]), results[0].skipped


def encoded(pixels, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", **options)
    return file.getbuffer()


def save_slide(path, pixels, mpp=0.25):
    """A two-level pyramid that OpenSlide reads as a generic TIFF."""
    with tifffile.TiffWriter(path) as file:
        resolution = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "CENTIMETER"} if mpp else {}
        file.write(pixels, tile=(64, 64), metadata=None, **resolution)
        file.write(np.asarray(Image.fromarray(pixels).reduce(2)), tile=(64, 64), metadata=None, subfiletype=1)
    return str(path)


def test_tiles_cover_the_image_at_full_resolution_without_the_glass():
    pixels = np.array(picture(0, 70, 64))
    pixels[32:, 38:] = 250
    expected = [pixels[top : top + 32, left : left + 32] for top in (0, 32) for left in (0, 19, 38)][:-1]
    np.testing.assert_array_equal(cut(encoded(pixels), 32, Tiling(32))[0], expected)


def test_a_sample_of_tiles_starts_with_the_first_and_is_not_one_column():
    rows, columns = np.mgrid[:72, :96] // 8
    pixels = np.stack([rows, columns, rows * 0 + 200], axis=-1).astype(np.uint8)
    places = cut(encoded(pixels), 8, Tiling(8, most=9))[0][:, 0, 0, :2]
    assert len(np.unique(places, axis=0)) == 9 and places[0].tolist() == [0, 0]
    assert min(len(set(axis)) for axis in places.T) > 3


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_server_cuts_as_training_does(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    half_glass = np.array(picture(0, 100, 45))
    half_glass[:, 55:] = 255
    for pixels in (half_glass, half_glass[:10, :40], np.full((40, 40, 3), 255, np.uint8)):
        file = encoded(pixels, exif=exif)
        expected = cut(file, 32, Tiling(32))[0]
        assert len(expected)
        np.testing.assert_array_equal(decode_tiles(tf.constant(bytes(file)), 32), expected)


@pytest.mark.parametrize(("mpp", "span"), [(0.25, 32), (0.5, 64), (1.0, 128)])
def test_a_slide_is_cut_at_the_chosen_scale_and_its_glass_is_skipped(tmp_path, mpp, span):
    pixels = np.full((256, 384, 3), 245, np.uint8)
    pixels[128:, 128:] = np.asarray(picture(0, 256, 128)) // 4 + [180, 0, 100]
    tiles, _ = cut(save_slide(tmp_path / "slide.tif", pixels), 32, Tiling(mpp=mpp))
    squares = [
        pixels[top : top + span, left : left + span] for top in range(128, 256, span) for left in range(128, 384, span)
    ]
    np.testing.assert_allclose(tiles, [Image.fromarray(square).reduce(span // 32) for square in squares], atol=4)


def test_slides_that_cannot_be_used_are_named(tmp_path):
    white = np.full((128, 128, 3), 255, np.uint8)
    (tmp_path / "cut.svs").write_bytes(b"cut short")
    assert "no stained tissue" in cut(save_slide(tmp_path / "white.svs", white), 32, Tiling())[1]["image"]
    assert "microns per pixel" in cut(save_slide(tmp_path / "bare.svs", white, None), 32, Tiling())[1]["image"]
    assert "Unsupported" in cut(str(tmp_path / "cut.svs"), 32, Tiling())[1]["image"]


def test_cached_tiles_keep_their_images_in_step():
    sources = [encoded(np.asarray(picture(0, 64, 32))), memoryview(b"broken"), encoded(np.asarray(picture(1, 96, 32)))]
    images = load_images([Sample(*pair) for pair in zip("abc", sources, strict=True)], 16, "tiles", tiling=Tiling(32))
    assert [sample.name for sample in images.samples] == [*"aaccc"] and list(images.skipped) == ["b"]
    assert images.pixels.shape == (5, 16, 16, 3)


@pytest.mark.slow
def test_a_tiled_run_gives_one_answer_for_an_image_or_a_slide(tmp_path):
    def mosaic(kind, seed):
        tiles = np.array([textured(kind, 10 * seed + number) for number in range(6)])
        return tiles.reshape(2, 3, 32, 32, 3).swapaxes(1, 2).reshape(64, 96, 3), tiles

    for number in range(16):
        folder = tmp_path / "data" / ("train" if number < 12 else "test") / "ab"[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(mosaic(number % 2, number)[0]).save(folder / f"{number}.png")
    save_encoder(backbones.create("resnet_mini", 32, width=8), 32, tmp_path / "earlier")
    flags = ("--data=data", "--weights=earlier", "--tile=32", "--epochs=40", "--out=run")
    assert "12 train, 4 test images in 96 tiles" in run("trainers.run", "--method=supcon", *flags, cwd=tmp_path)
    result = json.loads((tmp_path / "run" / "result.json").read_text())
    assert (result["images"], result["accuracy"]) == (4, 1.0)

    (tmp_path / "new").mkdir()
    image, tiles = mosaic(1, 99)
    Image.fromarray(image).save(tmp_path / "new" / "image.png")
    save_slide(tmp_path / "new" / "slide.svs", np.pad(image, [(64, 0), (32, 0), (0, 0)], constant_values=255), 0.5)
    run("trainers.predict", "--run=run", "--data=new", cwd=tmp_path)
    with (tmp_path / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    # Pooling is the normalised geometric mean of the tiles' probabilities.
    classifier = keras.saving.load_model(tmp_path / "run" / "classifier.keras")
    per_tile = classifier(tiles)["probabilities"]
    pooled = np.exp(np.log(per_tile).mean(axis=0))
    assert [(row["path"], row["label"]) for row in rows] == [("image.png", "b"), ("slide.svs", "b")]
    assert [float(row["confidence"]) for row in rows] == pytest.approx([pooled[1] / pooled.sum()] * 2, abs=1e-3)
    assert Image.open(tmp_path / "predictions.maps" / "slide.svs.png").width > 1000
    run("trainers.predict", "--run=run", "--data=new", cwd=tmp_path)
    Image.new("L", (4, 4)).save(tmp_path / "predictions.maps" / "slide.svs.png")
    assert "not written by this command" in run("trainers.predict", "--run=run", "--data=new", status=2, cwd=tmp_path)
    server = tf.saved_model.load(tmp_path / "run" / "saved_model" / "1")
    served = server.signatures["serving_default"](tf.constant([bytes(encoded(image))]))
    np.testing.assert_allclose(served["probabilities"][0], pooled / pooled.sum(), atol=1e-4)
    odd = server.signatures["serving_default"](tf.constant([bytes(encoded(image[:32]))]))["embedding"][0]
    np.testing.assert_allclose(odd, np.mean(classifier(tiles[:3])["embedding"], axis=0), atol=1e-4)
