"""Export a run's encoder again. Training does this by itself when it ends.

Example:
  python -m export.run --run=runs/byol-photos --format=tflite --out=app/assets
"""

from collections.abc import Sequence
from pathlib import Path

from absl import flags

from export.command import import_tensorflow, run_command, say
from keras_ssl.errors import InputError

FORMATS = ("saved_model", "tflite")

FLAGS = flags.FlagValues()
flags.DEFINE_string("run", None, "The run folder. Required.", flag_values=FLAGS)
flags.DEFINE_enum("format", None, FORMATS, "Default: both.", flag_values=FLAGS)
flags.DEFINE_string(
    "out", None, "Where saved_model/ and encoder.tflite go. Default: the run folder.", flag_values=FLAGS
)


def export_run(run: Path, out: Path, formats: Sequence[str] = FORMATS) -> dict[str, Path]:
    """Export the run's `encoder.keras`, and return what was written."""
    from export.keras_file import load_encoder
    from export.saved_model import export_saved_model
    from export.tflite import export_tflite

    encoder, written = load_encoder(run), {}
    if "saved_model" in formats:
        written["saved_model"] = export_saved_model(encoder, out / "saved_model")
    if "tflite" in formats:
        written["tflite"] = export_tflite(encoder, out / "encoder.tflite")
    return written


def main() -> None:
    if not FLAGS.run:
        raise InputError("Give --run, the folder of a finished training run.")
    import_tensorflow()
    run, out = Path(FLAGS.run).expanduser(), Path(FLAGS.out or FLAGS.run).expanduser()
    for path in export_run(run, out, [FLAGS.format] if FLAGS.format else FORMATS).values():
        say(f"Wrote {path}, and checked it against the Keras encoder.")


if __name__ == "__main__":
    run_command(main, FLAGS, __doc__)
