"""An encoder or a classifier as a float32 TFLite file."""

import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from export.check import named_outputs, require_agreement
from export.command import CommandError, native_stderr_hidden
from keras_ssl.files import atomically

_CONVERT = """
import pathlib, sys, tensorflow as tf
converter = tf.lite.TFLiteConverter.from_saved_model(sys.argv[1], signature_keys=["serving_default"])
converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
pathlib.Path(sys.argv[2]).write_bytes(converter.convert())
"""


def export_tflite(model: keras.Model, path: Path, output: str = "embedding") -> Path:
    """Write a model from uint8 `[1, size, size, 3]` to one of its outputs, in builtin operations only."""
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint(
        "serving_default",
        lambda images: {output: named_outputs(model, tf.cast(images, tf.float32))[output]},
        [tf.TensorSpec((1, *model.input_shape[1:]), tf.uint8, "images")],
    )
    with tempfile.TemporaryDirectory() as source, atomically(path) as draft:
        archive.write_out(source, verbose=False)
        # The converter can abort the process that it runs in, and it cannot be made quiet.
        child = subprocess.run([sys.executable, "-c", _CONVERT, source, draft], capture_output=True, text=True)
        if child.returncode:
            last_words = child.stderr.strip().rpartition("\n")[2]
            raise CommandError(f"The TFLite converter failed with status {child.returncode}: {last_words}")
        require_agreement("The TFLite file", lambda images: {output: run_tflite(draft, images)}, model)
    return path


def run_tflite(path: Path, images: np.ndarray) -> np.ndarray:
    with native_stderr_hidden():
        run = Interpreter(model_content=path.read_bytes()).get_signature_runner()
        return np.concatenate([output for image in images for output in run(images=image[None]).values()])
