"""Train a tissue classifier and its student, export both in every form, and print the table. The same command resumes.

Example:
  python -m benchmarks.edge --data=data/kather --out=runs/edge

The data has train/ and test/ with a folder for each class. Leave the machine idle.
"""

import json
from pathlib import Path

import numpy as np
from absl import flags

from benchmarks.processes import measured, module
from export.command import CommandError, run_command, say
from export.interpreter import milliseconds_of, run_tflite
from keras_ssl.data.decode import decode
from keras_ssl.data.sources import read_samples
from keras_ssl.errors import InputError

_FILES = {"none": "classifier.tflite"} | {kind: f"classifier_{kind}.tflite" for kind in ("float16", "dynamic", "int8")}

FLAGS = flags.FlagValues()
flags.DEFINE_string("data", None, "The labelled images. Required.", FLAGS)
flags.DEFINE_string("out", "runs/edge", "The folder for the runs.", FLAGS)


def once(name: str, command: str, *settings: str) -> None:
    cost = measured(Path(FLAGS.out, name), [*module(command), *settings], Path(FLAGS.out, "cache"))
    say("{}: {wall_seconds:.0f} s, {peak_gb:.1f} GB".format(name, **cost))


def table_rows(run: Path) -> None:
    record = json.loads((run / "classifier.tflite.json").read_bytes())
    test = [sample for sample in read_samples(FLAGS.data) if sample.split == "test"]
    pixels = np.array([decode(sample.source, record["image_size"]) for sample in test])
    for kind, file in _FILES.items():
        if not (run / file).exists():
            say(f"| {run.name} | {kind} | not written | | |")
            continue
        answers = np.array(record["classes"])[run_tflite(run / file, pixels).argmax(axis=1)]
        accuracy, megabytes = np.mean(answers == [sample.label for sample in test]), (run / file).stat().st_size / 1e6
        latency = milliseconds_of(run / file, pixels[0], seconds=3)
        say(f"| {run.name} | {kind} | {megabytes:.1f} | {latency:.2f} | {accuracy:.1%} |")


def main() -> None:
    if not FLAGS.data:
        raise InputError("Give --data, the labelled images.")
    teacher, student = runs = Path(FLAGS.out, "teacher"), Path(FLAGS.out, "student")
    Path(FLAGS.out).mkdir(parents=True, exist_ok=True)
    data = (f"--data={FLAGS.data}", "--augment=histology")
    once("teacher", "trainers.run", "--method=triplet", *data, f"--out={teacher}")
    once("student", "trainers.finetune", "--task=classify", *data, f"--teacher={teacher}", f"--out={student}")
    for run in runs:
        for kind in _FILES:
            try:
                once(f"{run.name}-{kind}", "export.run", f"--run={run}", f"--quantize={kind}")
            except CommandError as error:  # a form that fails its check is a result too
                say(str(error))
    say("| Model | --quantize | MB | ms | Test accuracy |\n|---|---|---|---|---|")
    for run in runs:
        table_rows(run)


if __name__ == "__main__":
    run_command(main, FLAGS, __doc__)
