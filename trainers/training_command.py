"""The flags of `trainers.run` and `trainers.finetune`, and the way from them to a run."""

import math
import os
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

from absl import flags

from export.command import import_tensorflow
from keras_ssl import remote
from keras_ssl.backbones import BACKBONES
from keras_ssl.data.sources import DEMO, is_path
from keras_ssl.errors import InputError, unknown
from keras_ssl.methods import REGISTRY
from keras_ssl.tasks import TASKS
from keras_ssl.views.presets import AUGMENTS
from trainers.cluster import read_cluster
from trainers.remote_folder import RemoteRunFolder
from trainers.run_folder import RunFolder

_TIMEOUT = 600

_CHOICES: dict[str, Collection[str]] = {
    "method": REGISTRY,
    "task": TASKS,
    "backbone": BACKBONES,
    "recipe": ("fast", "paper"),
    "augment": AUGMENTS,
    "strategy": ("auto", "single", "mirrored", "multi_worker", "tpu"),
    "precision": ("auto", "float32", "bfloat16", "float16"),
}


def define_training_flags(values: flags.FlagValues, job: str) -> None:
    """No flag has a default here: an unset one comes from the run being resumed, or else from `trainers.settings`."""
    text, whole, number = (
        partial(define, flag_values=values)
        for define in (flags.DEFINE_string, flags.DEFINE_integer, flags.DEFINE_float)
    )
    text("test_data", None, "Labelled images for the final score only. Default: the test part of --data.")
    text("out", None, f"The run folder, here or at gs://. Default: runs/<{job}>-<data>.")
    whole("epochs", None, "How long to train. Default: a number that suits the data.", lower_bound=1)
    number("minutes", None, "How long to train, in place of --epochs.")
    text("backbone", None, f"{', '.join(BACKBONES)}. Default: one that suits the {job}, the weights and the machine.")
    text(
        "weights",
        None,
        "To start from: none, imagenet, hf://owner/model, a run folder, or a .keras or .safetensors file. "
        "Default: imagenet to learn from labels, and otherwise none.",
    )
    whole("patch_size", None, "A ViT's, in pixels. Default: an eighth of the image size, from 4 to 16.", lower_bound=1)
    number("last_block", None, "A factor on the width of a ResNet's last block. Default: 1.", 0.01, 64)
    whole(
        "image_size", None, "In pixels. Default: the images' own, as far as the machine can afford it.", lower_bound=8
    )
    whole("tile", None, "Cut large images into tiles of this many pixels, and pool each image's tiles.", lower_bound=8)
    number("mpp", None, "Microns per pixel at which slides are cut. Default: 0.5.", 0.01, 100)
    whole("batch_size", None, "Images per step, over all replicas. Default: the recipe's.", lower_bound=2)
    text("recipe", None, "fast (default) learns most in minutes to hours; paper has the published settings.")
    text("augment", None, "natural (default), histology for H&E tissue, text, which must not be mirrored, or noise.")
    flags.DEFINE_multi_string("set", [], "name=value, to change one option of the recipe. Repeatable.", values)
    text("strategy", None, "single, mirrored, multi_worker, tpu, or auto (default): by TF_CONFIG and the hardware.")
    whole("replicas", None, "How many GPUs to mirror over, or logical CPUs where there is no GPU.", lower_bound=1)
    text("tpu", None, "The TPU's name or address. Default: TPU_NAME, or else this machine's own.")
    number("timeout", None, f"Seconds to wait at the start for other workers or a TPU. Default: {_TIMEOUT}.", 1, 1e6)
    number(
        "checkpoint_seconds", None, "Between checkpoints. Default: 30, or longer if they are slow to write.", 0.01, 1e6
    )
    text("precision", None, "float32, bfloat16, float16, or auto (default): bfloat16 where the hardware has it.")
    whole("seed", None, "Decides the first weights, the order and the views. Default: 0.", 0, 2**31 - 1)


def requested_settings(values: flags.FlagValues) -> dict[str, Any]:
    """The flags that were given, checked as far as is possible without TensorFlow."""
    given = {name: value for name, value in values.flag_values_dict().items() if value is not None}
    if empty := [name for name, value in given.items() if value == ""]:
        raise InputError(f"--{empty[0]} is empty. Give it a value, or leave it out.")
    for name, choices in _CHOICES.items():
        if name in given and given[name] not in choices:
            raise unknown(name, given[name], choices)
    if "epochs" in given and "minutes" in given:
        raise InputError("Give --epochs or --minutes, not both.")
    if given.get("folds") == 1:
        raise InputError("--folds must be 2 or more, or 0 for none.")
    if not 0 < given.get("minutes", 1) < math.inf:
        raise InputError("--minutes must be above 0.")
    given = with_absolute_places(given)
    if not 0 < given.get("label_fraction", 1) <= 1:
        raise InputError("--label_fraction must be above 0 and at most 1: 0.01 is 1% of the labels.")
    if "task" in given:
        given["method"] = given.pop("task")
    options = {"batch_size": given.pop("batch_size")} if "batch_size" in given else {}
    for assignment in given.pop("set"):
        name, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes name=value, not '{assignment}'.")
        options[name.strip()] = value
    return given | {"options": options}


def with_absolute_places(given: dict[str, Any]) -> dict[str, Any]:
    """So that what is stored means the same from any folder."""
    places = [name for name in ("data", "test_data", "proposals", "teacher") if name in given and is_path(given[name])]
    is_file = given.get("weights", "none") not in ("none", "imagenet") and not given["weights"].startswith("hf://")
    return given | {name: remote.absolute(given[name]) for name in places + ["weights"] * is_file}


def default_out(requested: dict[str, Any]) -> Path:
    data = requested.get("data", DEMO)
    if data == DEMO:
        name = "demo"
    elif is_path(data):
        name = Path(data).name if os.path.isdir(data) else Path(data).stem
    else:
        name = data.removeprefix("tfds:").replace("/", "-").replace(":", "-")
    return Path("runs", f"{requested.get('method')}-{name}")


def train_from(values: flags.FlagValues) -> None:
    requested = requested_settings(values)
    out, timeout = requested.pop("out", None) or str(default_out(requested)), requested.pop("timeout", _TIMEOUT)
    if remote.is_remote(out):
        import_tensorflow()
    folder = RemoteRunFolder(out) if remote.is_remote(out) else RunFolder(Path(out).expanduser())
    cluster, stored = read_cluster(requested.get("strategy", "auto")), {}
    if not cluster or cluster.is_chief:
        stored = folder.read_config()
        folder.require_same(stored, requested)
        if "method" not in stored | requested:
            if "task" in values:
                raise InputError(f"Give --task, one of: {', '.join(TASKS)}.")
            raise InputError(f"Give --method, one of: {', '.join(REGISTRY)}. Start with byol.")

    import_tensorflow()
    from trainers.strategy import connect
    from trainers.train import train

    train(folder, stored, requested, connect(stored, requested, cluster, timeout))
