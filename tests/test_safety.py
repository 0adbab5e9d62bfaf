"""Files from others run no code, and the user's own files are not written over."""

import json

import keras
import numpy as np
import pytest

from export.exporter import Exporter
from export.keras_file import load_encoder
from keras_ssl import backbones
from keras_ssl.errors import InputError
from tests.runs import write_classifier


def test_a_keras_file_that_holds_code_is_refused(tmp_path):
    layers = [keras.Input((8, 8, 3)), keras.layers.Lambda(lambda x: x), keras.layers.GlobalAveragePooling2D()]
    keras.Sequential(layers).save(tmp_path / "encoder.keras")
    for load in (load_encoder, lambda folder: backbones.pretrained(weights=str(folder))):
        with pytest.raises(InputError, match="Lambda"):
            load(tmp_path)


def test_a_pickled_checkpoint_is_refused(tmp_path):
    for name in ("model.pth", "model.safetensors"):
        np.array([{}]).dump(tmp_path / name)
        with pytest.raises(InputError, match=name):
            backbones.pretrained("resnet18", str(tmp_path / name))


@pytest.mark.parametrize("name", ["labels.txt", "classifier.tflite"])
def test_an_export_replaces_only_an_earlier_export(tmp_path, name):
    (run := tmp_path / "run").mkdir(), (out := tmp_path / "app").mkdir()
    exporter = Exporter(write_classifier(run), "a run", ["tflite"])
    (out / name).write_text("mine\n")
    with pytest.raises(InputError, match=f"{name} exists and was not written by this command"):
        exporter.export(out, *exporter.read_examples(None))
    assert {path.name: path.read_text() for path in out.iterdir()} == {name: "mine\n"}

    if name == "labels.txt":
        (out / "classifier.tflite.json").write_text(json.dumps({"classes": ["mine"], "source": {}}))
        exporter.export(out, *exporter.read_examples(None))
        assert (out / name).read_bytes() == (run / name).read_bytes()
