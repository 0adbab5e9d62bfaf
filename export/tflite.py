"""An encoder or a classifier as float32 TFLite files."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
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
for source, target in zip(sys.argv[1::2], sys.argv[2::2]):
    converter = tf.lite.TFLiteConverter.from_saved_model(source, signature_keys=["serving_default"])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    pathlib.Path(target).write_bytes(converter.convert())
"""


@contextlib.contextmanager
def exporting_tflite(model: keras.Model, paths: Mapping[str, Path]) -> Iterator[None]:
    """Write a file for each named output, from uint8 `[1, size, size, 3]`, in builtin operations only.

    The converter can abort the process that it runs in, and cannot be made quiet. So it has its own, which works
    while the block runs.
    """
    if not paths:
        yield
        return
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        drafts = {output: stack.enter_context(atomically(path)) for output, path in paths.items()}
        command: list[str | Path] = [sys.executable, "-c", _CONVERT]
        for output, draft in drafts.items():
            _write_source(model, output, scratch / output)
            command += [scratch / output, draft]
        log = stack.enter_context((scratch / "log").open("w"))
        child = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        stack.callback(child.kill)
        yield
        if child.wait():
            last_words = (scratch / "log").read_text(errors="replace").strip().rpartition("\n")[2]
            raise CommandError(f"The TFLite converter failed with status {child.returncode}: {last_words}")
        require_agreement(
            "The TFLite file",
            lambda images: {output: run_tflite(draft, images) for output, draft in drafts.items()},
            model,
        )


def _write_source(model: keras.Model, output: str, folder: Path) -> None:
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint(
        "serving_default",
        lambda images: {output: named_outputs(model, tf.cast(images, tf.float32))[output]},
        [tf.TensorSpec((1, *model.input_shape[1:]), tf.uint8, "images")],
    )
    archive.write_out(str(folder), verbose=False)


def run_tflite(path: Path, images: np.ndarray) -> np.ndarray:
    with native_stderr_hidden():
        run = Interpreter(model_content=path.read_bytes()).get_signature_runner()
        return np.concatenate([output for image in images for output in run(images=image[None]).values()])
