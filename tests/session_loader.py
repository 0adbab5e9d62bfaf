"""Embeds image files the ways that deployments do, in a process that has not imported this project.

Usage: session_loader.py RUN PIXELS.npy OUT.npz FILE...
A classifier's answers go to OUT-answers.npz.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

run, pixels_file, out, *files = map(Path, sys.argv[1:])
pixels = np.load(pixels_file)
found = {"keras": keras.saving.load_model(run / "encoder.keras").predict(pixels, verbose=0)}

# TF Serving loads a model through the session API, which finds faults that `tf.saved_model.load` hides.
with tf.compat.v1.Session(graph=tf.Graph()) as session:
    model = tf.compat.v1.saved_model.load(session, ["serve"], str(run / "saved_model" / "1"))
    assert not any(function.attr["_XlaMustCompile"].b for function in model.graph_def.library.function)
    requests = {"serving_default": ("image_bytes", [file.read_bytes() for file in files]), "pixels": ("images", pixels)}
    for name, (key, value) in requests.items():
        signature = model.signature_def[name]
        wanted = {output: tensor.name for output, tensor in signature.outputs.items()}
        outputs = session.run(wanted, {signature.inputs[key].name: value})
        found[name] = outputs["embedding"]
        if name == "serving_default" and "label" in outputs:
            labels = [label.decode() for label in outputs["label"]]
            np.savez(out.with_stem(f"{out.stem}-answers"), label=labels, probabilities=outputs["probabilities"])

interpreter = Interpreter(str(run / "encoder.tflite"))
interpreter.allocate_tensors()
(source,), (target,) = interpreter.get_input_details(), interpreter.get_output_details()
assert (source["dtype"], tuple(source["shape"])) == (np.uint8, (1, *pixels.shape[1:]))
rows = []
for image in pixels:
    interpreter.set_tensor(source["index"], image[None])
    interpreter.invoke()
    rows.append(interpreter.get_tensor(target["index"])[0])
found["tflite"] = np.array(rows)

assert "keras_ssl" not in sys.modules
np.savez(out, **found)
