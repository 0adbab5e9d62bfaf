import functools
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from keras_ssl.backbones.vit import vit
from keras_ssl.data.decode import decode
from tests import forked

ROOT = Path(__file__).parent.parent
# What other libraries compute; see write_peer_numbers.py.
PEER_NUMBERS = json.loads((ROOT / "tests" / "peer_numbers.json").read_text())


def sweep(cases, *quick):
    """Parameters of which `make test` takes the `quick` ones, and `make test-all` all."""
    return [pytest.param(case, marks=[pytest.mark.slow] * (case not in quick)) for case in cases]


def picture(seed, width=32, height=32):
    """Smooth random colours, which survive JPEG and resizing."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def textured(kind, seed):
    """Three kinds, which differ in pattern and not in colour."""
    random = np.random.default_rng(seed)
    rows, columns = (np.mgrid[:32, :32] + random.integers(8, size=(2, 1, 1))) // 4 % 2
    pattern = [random.integers(2, size=(32, 32)), rows ^ columns, rows][kind]
    return Image.fromarray((random.integers(60, size=(32, 32, 3)) + 150 * pattern[..., None]).astype(np.uint8))


def pictures(count, size=16):
    return np.stack([picture(seed, size, size) for seed in range(count)])


def save_pictures(folder, names, width=32, height=32):
    for seed, name in enumerate(names):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        picture(seed, width, height).save(path)
    return folder


def small_encoder():
    keras.utils.set_random_seed(0)
    return keras.Sequential(
        [
            keras.Input((None, None, 3)),
            keras.layers.Rescaling(1 / 255),
            keras.layers.Conv2D(8, 3, 2, use_bias=False),
            keras.layers.BatchNormalization(momentum=0.9),
            keras.layers.ReLU(),
            keras.layers.GlobalAveragePooling2D(),
        ]
    )


def staged_encoder():
    """As small as a backbone with named stages can be."""
    keras.utils.set_random_seed(0)
    x = images = keras.Input((None, None, 3))
    x = keras.layers.Rescaling(1 / 64, -2.0, name="scale")(x)
    for stage in (1, 2):
        x = keras.layers.BatchNormalization(momentum=0.9)(keras.layers.Conv2D(8, 3, 2, "same", use_bias=False)(x))
        # Smooth, so that rounding cannot move a value across a kink and change a gradient.
        x = keras.layers.Activation("silu", name=f"stage{stage}")(x)
    return keras.Model(images, keras.layers.GlobalAveragePooling2D(name="embedding")(x))


def small_transformer():
    keras.utils.set_random_seed(0)
    return vit("small", 24, width=8, depth=1, heads=2, patch_size=6)


@functools.cache
def strategy_of(replicas):
    if replicas == 1:
        return tf.distribute.get_strategy()
    # Strategies in one process number their collectives alike, and would take each other's for their own.
    tf.distribute.MirroredStrategy._collective_key_base = 1000 * replicas
    return tf.distribute.MirroredStrategy([f"CPU:{number}" for number in range(replicas)])


def step_logs(model, data, stop_after=None, callbacks=(), **fit):
    """Train on images, or on a tuple of `fit`'s arguments, and return each step's logs."""
    seen = []

    def note(batch, logs):
        seen.append(dict(logs))
        model.stop_training = model.stop_training or len(seen) == stop_after

    callbacks = [keras.callbacks.LambdaCallback(on_train_batch_end=note), *callbacks]
    model.fit(*data if isinstance(data, tuple) else [data], verbose=0, callbacks=callbacks, **fit)
    return seen


def cosines(first, second):
    return np.sum(first * second, axis=1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


def upload(folder, url):
    for path in filter(Path.is_file, folder.rglob("*")):
        tf.io.gfile.makedirs(os.path.dirname(target := f"{url}/{path.relative_to(folder)}"))
        tf.io.gfile.copy(str(path), target)


def start(module, *arguments, cwd=ROOT, **variables):
    """Start a command as a user would: none of this process's TensorFlow settings are passed on."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("TF_", "TPU_"))}
    command = [sys.executable, "-m", module, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=cwd, env=environment | {"PYTHONPATH": str(ROOT)} | variables, **pipes)


def run(module, *arguments, status=0, cwd=ROOT):
    """Run a command to its end, offline. It is forked from a process that has spent the seconds to import Keras."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.forked"])
    with tempfile.TemporaryDirectory() as folder:
        logs = Path(folder, "out"), Path(folder, "err")
        process = context.Process(target=forked.command, args=(module, arguments, cwd, dict(os.environ), logs))
        process.start()
        process.join()
        return _outcome(process.exitcode, status, *(log.read_text() for log in logs))


def finish(process, status=0):
    """Wait for the end of a command that was started."""
    out, err = process.communicate()
    return _outcome(process.returncode, status, out, err)


def _outcome(found, status, out, err):
    """The output, or for a failure its one line of error."""
    assert found == status, out + err
    noise = [line for line in err.splitlines() if line.strip() and "%|" not in line]
    if status == 0:
        assert not noise
        return out
    assert len(noise) == 1 and noise[0].startswith("Error: "), err
    return noise[0]


def assert_interfaces_agree(run_folder, data, scratch):
    """`trainers.embed` on the images under `data`, against Keras, both SavedModel signatures and TFLite."""
    run("trainers.embed", f"--run={run_folder}", f"--data={data}", f"--out={scratch}/embed.npz")
    embedded = np.load(scratch / "embed.npz")
    files = [str(data / path) for path in embedded["paths"]]
    size = json.loads((run_folder / "config.json").read_text())["image_size"]
    np.save(scratch / "pixels.npy", [decode(file, size) for file in files])
    loader = [ROOT / "tests" / "session_loader.py", run_folder, scratch / "pixels.npy", scratch / "found.npz"]
    subprocess.run([sys.executable, "-I", *loader, *files], check=True)

    expected, found = embedded["embeddings"], np.load(scratch / "found.npz")
    assert sorted(found) == ["keras", "pixels", "serving_default", "tflite"]
    assert cosines(expected, np.roll(expected, len(expected) // 2, axis=0)).min() < 0.99, "all images look alike"
    for name, embeddings in found.items():
        assert embeddings.dtype == expected.dtype == np.float32
        agreement = cosines(embeddings, expected)
        assert agreement.min() >= 0.999, (name, files[agreement.argmin()], agreement.min())
