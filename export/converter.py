"""Turns SavedModels into TFLite files, in a process of its own: `python -m export.converter QUANTIZE FOLDER...`.

Each folder is named for its model's one output, and gets a `model.tflite`. For int8 it also holds `examples.npz`.
"""

import json
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.modules["keras"] = None  # type: ignore[assignment]  # TensorFlow would import it, for a third of its start-up

import numpy as np
import tensorflow as tf
from tensorflow.lite.tools import flatbuffer_utils

from export.agreement import agreement, shortfall
from export.interpreter import run_tflite
from export.sensitivity import rounding_noise

# An operation stays in float if int8 would add more than this much noise to a tensor that it reads or writes.
# The first limit that gives a good enough file is kept.
_NOISE_LIMITS = (1.0, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003)


def convert(folder: Path, quantize: str) -> None:
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder), signature_keys=["serving_default"])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    if quantize in ("float16", "dynamic"):
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = [tf.float16] if quantize == "float16" else []
    if quantize == "int8":
        _as_much_int8_as_will_do(converter, folder)
    else:
        (folder / "model.tflite").write_bytes(converter.convert())


def _as_much_int8_as_will_do(converter: tf.lite.TFLiteConverter, folder: Path) -> None:
    file, examples = folder / "model.tflite", dict(np.load(folder / "examples.npz"))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([image[None]] for image in examples["calibration"])
    # TensorFlow's public way to calibrate once, and then quantise with some operations left out.
    quantiser = tf.lite.experimental.QuantizationDebugger(converter=converter)
    quantiser.calibrated_model = _with_plain_names(quantiser.calibrated_model)
    noise = rounding_noise(quantiser.calibrated_model, examples["calibration"][:32])
    choices = (tuple(name for name, value in noise.items() if value > limit) for limit in _NOISE_LIMITS)
    for in_float in dict.fromkeys(choices):
        quantiser.options.denylisted_nodes = list(in_float)
        file.write_bytes(quantiser.get_nondebug_quantized_model())
        (folder / "choice.json").write_text(json.dumps({"share_in_float": len(in_float) / len(noise)}))
        found, expected = ({folder.name: one} for one in (run_tflite(file, examples["pixels"]), examples["expected"]))
        if not shortfall(agreement(found, expected, examples["truth"], examples["is_multi_label"]), True):
            return


def _with_plain_names(model: bytes) -> bytes:
    """The quantiser knows an operation by its output's name, and rewrites some of the names of fused ones."""
    graph = (parsed := flatbuffer_utils.convert_bytearray_to_object(model)).subgraphs[0]
    for index in {operation.outputs[0] for operation in graph.operators} - set(graph.outputs):
        graph.tensors[index].name = f"tensor{index}"
    return bytes(flatbuffer_utils.convert_object_to_bytearray(parsed))


if __name__ == "__main__":
    for job in sys.argv[2:]:
        convert(Path(job), sys.argv[1])
