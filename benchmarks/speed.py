"""Time keras-ssl beside its peers, and print both sides, their ratio and their peak memory.

Examples:
  python -m benchmarks.speed --data=data/ --out=runs/speed
  python -m benchmarks.speed --data=data/ --out=runs/speed --parts=equal_work,inference

docs/benchmarks.md says what DATA holds. The same command again goes on where it stopped, so give a new --out after a
change to the code or the machine. Leave the machine idle. Linux only.
"""

from functools import partial
from pathlib import Path

from absl import flags

from benchmarks.features import commands, python_api
from benchmarks.inference import classifiers, inference, scores
from benchmarks.processes import apart, our_precision, peer_python
from benchmarks.race import long_run, race
from benchmarks.sitting import Sitting
from benchmarks.steps import equal_work, every_step
from export.command import run_command
from keras_ssl.errors import InputError, unknown

_PARTS = (race, long_run, equal_work, every_step, inference, scores, classifiers, commands, python_api)
PARTS = {part.__name__: part for part in _PARTS}

FLAGS = flags.FlagValues()
_text = partial(flags.DEFINE_string, flag_values=FLAGS)
_text("data", None, "The folder of data sets. Required.")
_text("out", "runs/speed", "The folder for the runs. Default: runs/speed.")
_text("peer_environment", "runs/peers-venv", "Where the peers are, or get, installed. Default: runs/peers-venv.")
flags.DEFINE_list("parts", list(PARTS), f"Some of {', '.join(PARTS)}. Default: all.", flag_values=FLAGS)


def main() -> None:
    if not FLAGS.data or not all(Path(FLAGS.data, name).is_dir() for name in ("cifar10", "kather", "formats")):
        raise InputError("Give --data, a folder that holds cifar10/, kather/ and formats/.")
    if stray := set(FLAGS.parts) - set(PARTS):
        raise unknown("part", min(stray), PARTS)
    python, precision = peer_python(FLAGS.peer_environment), apart(our_precision)
    for name in FLAGS.parts:
        PARTS[name](Sitting(Path(FLAGS.data).resolve(), Path(FLAGS.out, name).resolve(), python, precision))


if __name__ == "__main__":
    run_command(main, FLAGS, __doc__)
