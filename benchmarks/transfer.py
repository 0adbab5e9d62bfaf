"""Fine-tune from random, self-supervised and ImageNet weights, and print the table. The same command again resumes.

Example:
  python -m benchmarks.transfer --data=data/ --out=runs/transfer

The data is kather/, ebhi/, bccd/ and cifar10/, laid out as docs/benchmarks.md says. Leave the machine idle.
"""

from functools import partial
from pathlib import Path

from absl import flags

from benchmarks.processes import Result, measured, module
from export.command import run_command, say
from keras_ssl.errors import InputError, unknown

# Each part's task, its data and test data, how it is augmented, and the score that is shown.
_PARTS = {
    "kather": ("classify", "kather", None, "histology", "accuracy"),
    "ebhi": ("segment", "ebhi/masks_train.csv", "ebhi/masks_test.csv", "histology", "dice"),
    "bccd": ("detect", "bccd", None, "histology", "ap50"),
}

FLAGS = flags.FlagValues()
_text, _number = partial(flags.DEFINE_string, flag_values=FLAGS), partial(flags.DEFINE_float, flag_values=FLAGS)
_text("data", None, "The folder of the data sets. Required.")
_text("out", "runs/transfer", "The folder for the runs.")
_number("minutes", 1, "For each pretraining and each fine-tuning of the table. Default: 1.")
flags.DEFINE_list("parts", [*_PARTS, "few_labels"], "Some of kather, ebhi, bccd and few_labels.", flag_values=FLAGS)
flags.DEFINE_list("starts", "none,own,imagenet", "Some of none, own and imagenet.", flag_values=FLAGS)


def finished(name: str, command: str, *settings: str) -> Result:
    run = Path(FLAGS.out, name)
    return measured(run, [*module(f"trainers.{command}"), *settings], Path(FLAGS.out, "cache"), out=run)


def table_row(part: str) -> None:
    task, data, test_data, augment, key = _PARTS[part]
    settings = [f"--data={FLAGS.data}/{data}", f"--augment={augment}", f"--minutes={FLAGS.minutes}"]
    settings += [f"--test_data={FLAGS.data}/{test_data}"] * bool(test_data)
    for start in FLAGS.starts:
        if start == "own":
            finished(f"{part}-pretrained", "run", "--method=moco", *settings)
        weights = f"{FLAGS.out}/{part}-pretrained" if start == "own" else start
        result = finished(f"{part}-{start}", "finetune", f"--task={task}", f"--weights={weights}", *settings)
        cost = "{steps} steps, {wall_seconds:.0f} s in all, {peak_gb:.1f} GB".format(**result)
        say(f"{part} from {start}: {key} {result[key]:.1%} ({cost})")


def few_labels() -> None:
    data = f"--data={FLAGS.data}/cifar10"
    say(f"cifar10: kNN {finished('cifar10', 'run', '--method=moco', data, '--minutes=5')['knn_top1']:.1%}")
    run, cache = Path(FLAGS.out, "cifar10"), Path(FLAGS.out, "cache")
    evaluation = measured(
        Path(f"{run}-evaluation"), module("trainers.evaluate"), cache, run / "evaluation.json", run=run
    )
    say("Evaluating took {wall_seconds:.0f} s and {peak_gb:.1f} GB: {scores}".format(**evaluation))
    for start, weights in (("none", "none"), ("own", f"{FLAGS.out}/cifar10")):
        settings = ["--task=classify", data, "--label_fraction=0.01", f"--weights={weights}", "--backbone=resnet_mini"]
        for name, rate in ((start, []), (f"{start}-low-rate", ["--set=learning_rate=0.0001"])):
            result = finished(f"cifar10-{name}", "finetune", *settings, *rate)
            say(f"cifar10 with {result['training_images']} labels, from {name}: accuracy {result['accuracy']:.1%}")


def main() -> None:
    if not FLAGS.data:
        raise InputError("Give --data, the folder of the data sets.")
    if stray := set(FLAGS.parts) - {*_PARTS, "few_labels"}:
        raise unknown("part", min(stray), [*_PARTS, "few_labels"])
    Path(FLAGS.out).mkdir(parents=True, exist_ok=True)
    for part in FLAGS.parts:
        few_labels() if part == "few_labels" else table_row(part)


if __name__ == "__main__":
    run_command(main, FLAGS, __doc__)
