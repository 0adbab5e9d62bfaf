"""Run a classifier, segmenter or detector on images.

A classifier writes a CSV file with the columns path, label and confidence, and a class map of each whole slide in a
folder beside it. A detector writes a row for each box, which adds xmin, ymin, xmax and ymax. A segmenter writes a
folder of PNG files of class ids.

Example:
  python -m trainers.predict --run=runs/triplet-labels --data=new_cases/ --out=predictions.csv
"""

from functools import partial

from absl import flags

from export.command import define_inference_precision, import_tensorflow, run_command
from keras_ssl import remote
from keras_ssl.data.sources import read_samples
from keras_ssl.errors import InputError

FLAGS = flags.FlagValues()
_text, _number = partial(flags.DEFINE_string, flag_values=FLAGS), partial(flags.DEFINE_float, flag_values=FLAGS)
_text("run", None, "The folder of a run that learned from labels. Required.")
_text("data", None, "A folder, an image, a slide, a CSV, a COCO file or tfds:NAME. Required.")
_text("out", None, "The .csv file to write, or a segmenter's folder. Default: predictions.csv, or predictions.")
_number("mpp", None, "Microns per pixel at which slides are cut. Default: the run's.", 0.01, 100)
_number("confidence", 0.05, "The least confidence of a box that is written. Default: 0.05.", 0.01, 1)
_text("proposals", None, "The CSV file of regions, for a detector that was trained with one.")
define_inference_precision(FLAGS)


def main() -> None:
    if not FLAGS.run or not FLAGS.data:
        raise InputError("Give --run, the folder of a finished training run, and --data, the images to predict on.")
    import_tensorflow()
    from export.keras_file import load_network, load_tiling
    from keras_ssl.hardware import resolve_precision
    from trainers import predictions

    network, classes = load_network(run := remote.local_run(FLAGS.run))
    if bool(FLAGS.proposals) != (len(network.inputs) > 1):
        raise InputError("Give --proposals for a detector that was trained with them, and for no other run.")
    out = remote.local_path(FLAGS.out or f"predictions{'.csv' * (network.name != 'segmenter')}", "--out")
    if network.name != "segmenter" and out.suffix != ".csv":
        raise InputError(f"--out must end in .csv, and is {out}.")
    samples, precision = read_samples(FLAGS.data, folders_are_labels=False), resolve_precision(FLAGS.precision)
    if network.name == "segmenter":
        predictions.write_masks(network, samples, out, precision)
    elif network.name == "detector":
        predictions.write_boxes(network, classes, samples, out, precision, FLAGS.confidence, FLAGS.proposals)
    else:
        tiling = load_tiling(run)
        predictions.write_classes(
            network, classes, samples, out, precision, tiling._replace(mpp=FLAGS.mpp or tiling.mpp)
        )


if __name__ == "__main__":
    run_command(main, FLAGS, __doc__)
