"""Score an encoder on labelled images, beside the same encoder untrained: kNN, a linear probe with 1%, 10% and all of
the labels, retrieval and clustering. Without labels, it gives the effective rank alone.

Examples:
  python -m trainers.evaluate --run=runs/byol-photos --data=labelled/
  python -m trainers.evaluate --backbone=resnet50 --weights=imagenet --data=labelled/
"""

import json
from functools import partial
from pathlib import Path
from typing import Any

from absl import flags

from export.command import import_tensorflow, run_command, say
from keras_ssl import remote
from keras_ssl.backbones import BACKBONES
from keras_ssl.errors import InputError
from keras_ssl.files import atomically
from trainers.inputs import NO_GROUPS, not_scored
from trainers.score_table import EVALUATION_FILE, aligned, measure_rows
from trainers.training_command import with_absolute_places

FLAGS = flags.FlagValues()
_text = partial(flags.DEFINE_string, flag_values=FLAGS)
_text("run", None, "The run folder.")
_text("weights", None, "In place of a run: imagenet, hf://owner/model, or a .keras or .safetensors file.")
flags.DEFINE_enum("backbone", None, list(BACKBONES), "Whose --weights they are. Default: resnet18.", FLAGS)
flags.DEFINE_integer("image_size", None, "With --weights. Default: as trainers.run would choose.", 8, None, FLAGS)
_text("data", None, "A folder, a CSV manifest or tfds:NAME. Default: the run's.")
_text("test_data", None, "The images to score on. Default: the test part of --data, or else its validation data.")
_text("out", None, f"The .json file to write. Default: {EVALUATION_FILE}, in the run folder if that is local.")


def main() -> None:
    given = {name: value for name, value in FLAGS.flag_values_dict().items() if value and name not in ("run", "out")}
    if bool(FLAGS.run) == bool(given.keys() & {"weights", "backbone", "image_size"}):
        raise InputError("Give either --run, the folder of a finished run, or --weights and --backbone.")
    if not FLAGS.run and not FLAGS.data:
        raise InputError("Give --data, the images to score on.")
    home = Path(FLAGS.run).expanduser() if FLAGS.run and not remote.is_remote(FLAGS.run) else Path()
    out = remote.local_path(FLAGS.out, "--out") if FLAGS.out else home / EVALUATION_FILE
    if out.suffix != ".json":
        raise InputError(f"--out must end in .json, and is {out}.")
    if out.exists() and not (out.is_file() and out.read_bytes().startswith(b'{\n  "evaluated": ')):
        raise InputError(f"{out} exists and was not written by this command. Use another --out.")
    given = with_absolute_places(given)

    import_tensorflow()
    from trainers.assessment import assess_run, assess_weights

    evaluation = assess_run(remote.local_run(FLAGS.run), given) if FLAGS.run else assess_weights(given)
    evaluation = {"evaluated": FLAGS.run or FLAGS.weights or FLAGS.backbone} | evaluation
    with atomically(out) as draft:
        draft.write_text(json.dumps(evaluation, indent=2) + "\n")
    say(f"{describe(evaluation)}\nWrote {out}.")


def describe(evaluation: dict[str, Any]) -> str:
    start = "Untrained" if evaluation["untrained_weights"] == "none" else "Starting weights"
    lines = [aligned([["", "Encoder", start], *measure_rows([evaluation["scores"], evaluation["untrained"]])])]
    if "split" not in evaluation:
        return f"{lines[0]}\nThe other scores need labels. Give --data a folder for each class, or a label column."
    lines.append("On {images:,} {split} images, with the labels of {known_images:,} others.".format(**evaluation))
    if seen := evaluation["seen_by_weights"]:
        lines.append(
            f"The scores may be too high: the encoder learned from the labels of {seen:,} of them or their groups."
        )
    elif not evaluation["has_groups"]:
        lines.append(NO_GROUPS)
    if evaluation["unscored_classes"]:
        lines.append(not_scored(evaluation["unscored_classes"]))
    return "\n".join(lines)


if __name__ == "__main__":
    run_command(main, FLAGS, __doc__)
