"""Run folders that are made without training, to export from."""

import json

import keras
import numpy as np
from sklearn.linear_model import LogisticRegression

from export.examples import generated
from export.exporter import Exporter
from export.keras_file import save_encoder, save_network
from export.run import FORMATS
from keras_ssl import backbones
from keras_ssl.tasks.classifier import with_probabilities
from tests.helpers import textured

CLASSES = ["checks", "noise é", "stripes"]
IMAGES = np.array([textured(number % 3, number) for number in range(120)])
VALIDATION = range(75, 120)


def export(folder, formats=FORMATS, quantize="none"):
    """On the run's images if it has any."""
    exporter = Exporter(folder, "a run", formats, quantize)
    if (folder / "config.json").exists():
        return exporter.export(folder, *exporter.read_examples(None))
    return exporter.export(folder, generated(exporter.description["image_size"]))


def settled_encoder():
    """Random weights, with these images' statistics in its norms."""
    keras.utils.set_random_seed(0)
    encoder = keras.models.clone_model(backbones.create("resnet_mini", 32, width=16))  # without its head start
    for layer in encoder.layers:
        layer.momentum = 0.0
    encoder(IMAGES.astype("float32"), training=True)
    return encoder


def write_classifier(folder, encoder=None, activation="softmax", **config):
    encoder = encoder or settled_encoder()
    probe = LogisticRegression(C=0.3).fit(encoder(IMAGES[:75]), np.arange(75) % 3)
    save_encoder(encoder, 32, folder)
    save_network(with_probabilities(encoder, activation, probe.coef_.T, probe.intercept_), CLASSES, 32, folder)
    names = [f"{CLASSES[number % 3]}/{number}.png" for number in range(120)]
    for number, name in enumerate(names):
        (folder / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        textured(number % 3, number).save(folder / "data" / name)
    (folder / "config.json").write_text(json.dumps({"data": f"{folder}/data", "method": "classify"} | config))
    (folder / "validation_images.json").write_text(json.dumps({"paths": [names[row] for row in VALIDATION]}))
    return folder
