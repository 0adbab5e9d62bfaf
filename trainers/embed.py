"""Embed images with a run's encoder. Writes the arrays `embeddings` (float32) and `paths`, row for row.

Example:
  python -m trainers.embed --run=runs/byol-photos --data=photos/ --out=photos.npz
"""

import zipfile
from pathlib import Path

import numpy as np
from absl import flags

from export.command import import_tensorflow, progress_bar, run_command, say
from keras_ssl.data.decode import decode_all, require_mostly_readable
from keras_ssl.data.sources import read_samples
from keras_ssl.errors import InputError
from keras_ssl.files import atomically
from trainers.inputs import report_skipped
from trainers.run_folder import RunFolder

FLAGS = flags.FlagValues()
flags.DEFINE_string("run", None, "The run folder. Required.", flag_values=FLAGS)
flags.DEFINE_string("data", None, "A folder, an image, a CSV or tfds:NAME. Default: the run's.", flag_values=FLAGS)
flags.DEFINE_string("out", "embeddings.npz", "The .npz file to write. Default: embeddings.npz.", flag_values=FLAGS)


def main() -> None:
    if not FLAGS.run:
        raise InputError("Give --run, the folder of a finished training run.")
    run, out = Path(FLAGS.run).expanduser(), Path(FLAGS.out).expanduser()
    if out.suffix != ".npz":
        raise InputError(f"--out must end in .npz, and is {out}.")
    if out.exists() and not _holds_embeddings(out):
        raise InputError(f"{out} exists and holds something else than embeddings. Use another --out.")
    import_tensorflow()
    from export.keras_file import load_encoder
    from keras_ssl.evaluation.embedding import Embedder

    encoder = load_encoder(run)
    if not (data := FLAGS.data or (RunFolder(run).read_json("config.json") or {}).get("data")):
        raise InputError("Give --data, the images to embed.")
    samples = read_samples(data, folders_are_labels=False)

    embedder, embeddings, paths = Embedder(encoder), [], []
    skipped: dict[str, str] = {}
    with progress_bar("Embedding", len(samples)) as bar:
        for decoded in decode_all(samples, encoder.input_shape[1]):
            if decoded.samples:
                embeddings.append(embedder(decoded.images))
            paths += [sample.name for sample in decoded.samples]
            skipped |= decoded.skipped
            bar.update(len(decoded.samples) + len(decoded.skipped))
    require_mostly_readable(skipped, len(samples))
    report_skipped(skipped, f"the array `skipped` in {out}")
    with atomically(out) as draft:
        np.savez(draft, embeddings=np.concatenate(embeddings), paths=paths, skipped=np.array(list(skipped), str))
    say(f"Wrote {len(paths):,} embeddings of {embeddings[0].shape[1]} numbers to {out}.")


def _holds_embeddings(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return sorted(archive.namelist()) == ["embeddings.npy", "paths.npy", "skipped.npy"]


if __name__ == "__main__":
    run_command(main, FLAGS, __doc__)
