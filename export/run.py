"""Export a run's encoder or its task's model again, or quantised. Training writes the float32 files by itself.

Examples:
  python -m export.run --run=runs/byol-photos --format=tflite --out=app/assets
  python -m export.run --run=runs/triplet-labels --quantize=int8
"""

import os
import posixpath
import tempfile
from pathlib import Path

from absl import flags

from export.command import import_tensorflow, run_command, say
from keras_ssl import remote
from keras_ssl.errors import InputError

FORMATS = ("saved_model", "tflite")
_QUANTIZE = "For TFLite: none (default), float16, dynamic for int8 weights, or int8 for weights and activations."
_DATA = "Images to calibrate int8 on and to check on. Default: the run's training and validation images."

FLAGS = flags.FlagValues()
flags.DEFINE_string("run", None, "The run folder. Required.", FLAGS)
flags.DEFINE_enum("format", None, FORMATS, "Default: both, or tflite with --quantize.", FLAGS)
flags.DEFINE_enum("quantize", "none", ("none", "float16", "dynamic", "int8"), _QUANTIZE, FLAGS)
flags.DEFINE_string("data", None, _DATA, FLAGS)
flags.DEFINE_string("out", None, "Where saved_model/ and the TFLite files go. Default: the run folder.", FLAGS)


def main() -> None:
    if not FLAGS.run:
        raise InputError("Give --run, the folder of a finished training run.")
    if FLAGS.quantize != "none" and FLAGS.format == "saved_model":
        raise InputError("--quantize is for TFLite. Use --format=tflite.")
    formats = [FLAGS.format] if FLAGS.format else FORMATS if FLAGS.quantize == "none" else ["tflite"]
    import_tensorflow()
    from export.exporter import Exporter

    name, target = posixpath.basename(remote.absolute(FLAGS.run)), FLAGS.out or FLAGS.run
    exporter = Exporter(remote.local_run(FLAGS.run), name, formats, FLAGS.quantize)
    examples = exporter.read_examples(FLAGS.data)
    mirror = remote.Mirror(target) if remote.is_remote(target) else None
    # To number the new version, and to see whose files would be replaced.
    in_the_way = ["labels.txt", *(f"{file}{ending}" for file in exporter.tflite.values() for ending in ("", ".json"))]
    out = mirror.pull("saved_model", *in_the_way) if mirror else _writable(Path(target).expanduser())
    written = exporter.export(out, *examples)
    if mirror:
        mirror.push()
    for export in written:
        say(f"Wrote {os.path.join(target, export.path.relative_to(out))}: {export.in_words()}")


def _writable(out: Path) -> Path:
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise InputError(f"Cannot write in {out}: {error.strerror}. Give --out another folder.") from None
    return out


if __name__ == "__main__":
    run_command(main, FLAGS, __doc__)
