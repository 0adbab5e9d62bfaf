import io

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from export import tflite
from export.check import require_agreement
from export.command import CommandError
from export.keras_file import save_encoder
from export.preprocessing import decode_square, fit_square
from export.run import export_run
from export.saved_model import export_saved_model
from keras_ssl import backbones
from keras_ssl.data.decode import decode
from tests.helpers import picture, pictures, small_encoder

serve_decode = tf.function(lambda encoded: decode_square(encoded, 24), autograph=False)


def assert_decoders_agree(image, file_type, tolerance=1, **options):
    file = io.BytesIO()
    image.save(file, file_type, **options)
    served = serve_decode(tf.constant(file.getvalue()))
    np.testing.assert_allclose(served, decode(file.getbuffer(), 24), atol=tolerance)


@pytest.mark.parametrize("file_type", ["JPEG", "PNG"])
@pytest.mark.parametrize("endian", ["<", ">"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_server_follows_exif_orientation(file_type, endian, orientation):
    exif = Image.Exif()
    exif.endian = endian
    exif.update({0x010F: "A camera", 0x0112: orientation})
    assert_decoders_agree(picture(0, 61, 40), file_type, exif=exif)


@pytest.mark.parametrize(
    ("mode", "file_type"),
    [("L", "JPEG"), ("CMYK", "JPEG"), ("1", "PNG"), ("P", "PNG"), ("LA", "PNG"), ("RGBA", "PNG")],
)
def test_server_decodes_every_colour_mode_as_training_does(mode, file_type):
    image = picture(0, 30, 50)
    if "A" in mode:
        image.putalpha(picture(1, 30, 50).convert("L"))
    assert_decoders_agree(image.convert(mode), file_type)


@pytest.mark.parametrize("mode", ["L", "P", "RGB"])
def test_server_honours_a_transparent_colour(mode):
    image = picture(0, 4, 4).convert(mode).resize((24, 24), Image.Resampling.NEAREST)
    assert_decoders_agree(image, "PNG", transparency=image.getpixel((0, 0)))


@pytest.mark.parametrize(("size", "tolerance"), [((24, 24), 0), ((9, 14), 1), ((4000, 3000), 3)])
def test_server_resizes_as_training_does(size, tolerance):
    assert_decoders_agree(picture(0, *size), "JPEG", tolerance)


def test_pixels_of_the_right_size_are_untouched():
    np.testing.assert_array_equal(fit_square(pictures(3), 16), pictures(3))


@pytest.mark.parametrize(("name", "size"), [("resnet18", 64), ("resnet50", 96)])
def test_other_backbones_export(name, size, tmp_path):
    encoder, images = backbones.create(name, size, width=8), pictures(2, size)
    save_encoder(encoder, size, tmp_path)
    (path,) = export_run(tmp_path, tmp_path, ["tflite"])
    np.testing.assert_allclose(tflite.run_tflite(path, images), encoder(images), atol=1e-4)


def sized_encoder():
    return keras.Sequential([keras.Input((16, 16, 3)), small_encoder()])


def test_saved_model_versions_are_added_and_never_rewritten(tmp_path):
    (tmp_path / "9").mkdir()
    assert export_saved_model(sized_encoder(), tmp_path) == tmp_path / "10"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["10", "9"]
    assert not list((tmp_path / "9").iterdir())


@pytest.mark.parametrize("factor", [1.1, np.nan])
def test_an_export_that_differs_is_caught(factor):
    encoder = sized_encoder()
    with pytest.raises(CommandError, match="differs from the Keras model"):
        require_agreement("It", lambda images: {"embedding": encoder(images) * factor}, encoder)


def test_a_converter_crash_is_reported_and_keeps_the_old_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tflite, "_CONVERT", "import os; os.kill(os.getpid(), 9)")
    (tmp_path / "encoder.tflite").write_text("good")
    exporting = tflite.exporting_tflite(sized_encoder(), {"embedding": tmp_path / "encoder.tflite"})
    with pytest.raises(CommandError, match="converter failed"), exporting:
        pass
    assert [path.read_text() for path in tmp_path.iterdir()] == ["good"]
