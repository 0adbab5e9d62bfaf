"""Embed images with a run's encoder. Writes the arrays `embeddings` (float32) and `paths`, row for row.

Example:
  python -m trainers.embed --run=runs/byol-photos --data=photos/ --out=photos.npz
"""

import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from export.command import define_inference_precision, import_tensorflow, run_command, say
from keras_ssl import remote
from keras_ssl.data.sources import read_samples
from keras_ssl.errors import InputError
from keras_ssl.files import atomically
from trainers.inputs import report_skipped
from trainers.neighbours import TRAINING_FILE, Embedded, nearest
from trainers.run_folder import RunFolder
from trainers.tables import require_replaceable, write_table

_NEIGHBOUR_HEADER = ("path", "rank", "neighbour", "label", "similarity")

FLAGS = flags.FlagValues()
_text, _whole = partial(flags.DEFINE_string, flag_values=FLAGS), partial(flags.DEFINE_integer, flag_values=FLAGS)
_text("run", None, "The run folder. Required.")
_text("data", None, "A folder, an image, a CSV or tfds:NAME. Default: the run's.")
_text("out", "embeddings.npz", "The .npz file to write. Default: embeddings.npz.")
_whole("neighbours", 0, "Also list this many of each image's most similar training images, in a CSV beside --out.", 0)
define_inference_precision(FLAGS)


def main() -> None:
    if not FLAGS.run:
        raise InputError("Give --run, the folder of a finished training run.")
    out = remote.local_path(FLAGS.out, "--out")
    if out.suffix != ".npz":
        raise InputError(f"--out must end in .npz, and is {out}.")
    if out.exists() and not _holds_embeddings(out):
        raise InputError(f"{out} exists and holds something else than embeddings. Use another --out.")
    table = out.with_suffix(".neighbours.csv")
    if FLAGS.neighbours:
        require_replaceable(table, _NEIGHBOUR_HEADER)
    import_tensorflow()
    from export.keras_file import load_encoder, load_tiling
    from keras_ssl.hardware import resolve_precision
    from trainers.inference import embed_files

    encoder, precision = load_encoder(run := remote.local_run(FLAGS.run)), resolve_precision(FLAGS.precision)
    training_data = RunFolder(run).read_json("config.json").get("data")
    if not (data := FLAGS.data or training_data):
        raise InputError("Give --data, the images to embed.")
    bank = _training_images(run, encoder, training_data, precision) if FLAGS.neighbours else None
    embedded, skipped = embed_files(
        encoder, read_samples(data, folders_are_labels=False), load_tiling(run), "Embedding", precision
    )
    report_skipped(skipped, f"the array `skipped` in {out}")

    arrays: dict[str, Any] = {"embeddings": embedded.embeddings, "paths": embedded.paths}
    if bank:
        found = nearest(embedded, bank, FLAGS.neighbours)
        arrays |= found
        _write_neighbours(table, embedded.paths, found)
    with atomically(out) as draft:
        np.savez(draft, **arrays, skipped=np.array(list(skipped), str))
    say("Wrote {:,} embeddings of {} numbers to {}.".format(*embedded.embeddings.shape, out))


def _training_images(run: Path, encoder: Any, training_data: str | None, precision: str) -> Embedded:
    """A classifier's run keeps their embeddings. Other runs may have too many for that, so theirs are made now."""
    from export.keras_file import load_tiling
    from trainers.inference import embed_files

    if (run / TRAINING_FILE).exists():
        return Embedded(**np.load(run / TRAINING_FILE))
    if not training_data:
        raise InputError(f"{run} has no config.json to say where its training images are. Leave out --neighbours.")
    samples = [sample for sample in read_samples(training_data) if sample.split == "train"]
    return embed_files(encoder, samples, load_tiling(run), "Embedding the training images", precision)[0]


def _write_neighbours(table: Path, paths: np.ndarray, found: dict[str, np.ndarray]) -> None:
    names, labels, similarities = found.values()
    places = zip(*np.nonzero(names != ""), strict=True)
    rows = (
        (paths[row], rank + 1, names[row, rank], labels[row, rank], f"{similarities[row, rank]:.4f}")
        for row, rank in places
    )
    write_table(table, _NEIGHBOUR_HEADER, rows)
    say(f"Wrote each image's most similar training images to {table}.")


def _holds_embeddings(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        names = sorted(name for name in archive.namelist() if not name.startswith("neighbour_"))
    return names == ["embeddings.npy", "paths.npy", "skipped.npy"]


if __name__ == "__main__":
    run_command(main, FLAGS, __doc__)
