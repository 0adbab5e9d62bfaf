"""What `trainers.predict` writes for each kind of network."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import quote

import keras
import numpy as np
from PIL import Image, PngImagePlugin

from export.command import progress_bar, say
from export.keras_file import is_multi_label
from export.postprocessing import label_of, mask_of_size
from keras_ssl.data.decode import decode_all, require_mostly_readable, upright_size
from keras_ssl.data.proposals import CORNERS, read_proposals
from keras_ssl.data.sample import Sample
from keras_ssl.data.slides import Slide, is_slide
from keras_ssl.data.tiles import Tiling
from keras_ssl.errors import InputError
from keras_ssl.evaluation.embedding import Embedder, batches_of
from keras_ssl.files import atomically
from trainers.detections import detect
from trainers.inference import embed_files
from trainers.inputs import report_skipped, some_of
from trainers.tables import require_replaceable, write_table

_HEADER = ("path", "label", "confidence")
_MARK = ("Software", "keras-ssl")


def write_classes(
    classifier: keras.Model, classes: list[str], samples: Sequence[Sample], out: Path, precision: str, tiling: Tiling
) -> None:
    require_replaceable(out, _HEADER)
    encoder = keras.Model(classifier.inputs[0], classifier.output["embedding"])
    head = classifier.get_layer("probabilities")

    def map_slide(sample: Sample, embeddings: np.ndarray) -> None:
        if is_slide(sample.source):
            from trainers.class_map import draw_class_map

            slide = Slide(str(sample.source), tiling.side or encoder.input_shape[1], tiling.mpp)
            path = out.with_suffix(".maps") / f"{quote(sample.name, ' ', errors='surrogateescape')}.png"
            _require_own_picture(path)
            draw_class_map(slide, np.argmax(head(embeddings), axis=1), classes, path, dict([_MARK]))
            say(f"Wrote the class map of {len(embeddings):,} tiles at {tiling.mpp:g} microns per pixel to {path}.")

    embedded, skipped = embed_files(encoder, samples, tiling, "Classifying", precision, map_slide)
    report_skipped(skipped)
    probabilities, is_several = head(embedded.embeddings).numpy(), is_multi_label(classifier)
    # Of several labels, the answer is as sure as its least sure yes or no.
    confidence = np.min(np.abs(probabilities - 0.5) + 0.5, axis=1) if is_several else probabilities.max(axis=1)
    rows = zip(embedded.paths, label_of(probabilities, classes, is_several).numpy(), confidence, strict=True)
    write_table(out, _HEADER, ((path, label.decode(), f"{sure:.4f}") for path, label, sure in rows))
    say(f"Wrote {len(embedded.paths):,} predictions to {out}.")


def write_boxes(
    detector: keras.Model,
    classes: list[str],
    samples: Sequence[Sample],
    out: Path,
    precision: str,
    least: float,
    proposals: str | None,
) -> None:
    require_replaceable(out, _HEADER + CORNERS)
    names = [sample.name for sample in samples]
    regions = dict(zip(names, read_proposals(proposals, samples), strict=True)) if proposals else {}
    network, bare = Embedder(detector, precision, frozen=True), []

    def rows() -> Iterator[tuple[str, ...]]:
        for some, pixels, sizes in _stretched(samples, detector, "Detecting"):
            given = [regions[sample.name] for sample in some] if proposals else []
            for sample, found in zip(some, detect(network, pixels, sizes, np.array(classes), given), strict=True):
                bare.extend([sample.name] * (not np.any(found.scores >= least)))
                for corners, score, label in zip(*(column[found.scores >= least] for column in found), strict=True):
                    yield sample.name, label, f"{score:.4f}", *(f"{corner:.1f}" for corner in corners)

    write_table(out, _HEADER + CORNERS, rows())
    say(f"Wrote the boxes to {out}." + f" None was found in {len(bare):,} images: {some_of(bare)}." * bool(bare))


def write_masks(segmenter: keras.Model, samples: Sequence[Sample], out: Path, precision: str) -> None:
    paths, network = _mask_paths(samples, out), Embedder(segmenter, precision, frozen=True)
    mark, count = PngImagePlugin.PngInfo(), 0
    mark.add_text(*_MARK)
    for some, pixels, sizes in _stretched(samples, segmenter, "Segmenting"):
        for sample, probabilities, size in zip(some, network.on_batch(pixels)["probabilities"], sizes, strict=True):
            with atomically(paths[sample.name]) as draft:
                Image.fromarray(mask_of_size(probabilities, size[::-1]).numpy()).save(draft, pnginfo=mark)
            count += 1
    say(f"Wrote {count:,} masks of class ids to {out}.")


def _mask_paths(samples: Sequence[Sample], out: Path) -> dict[str, Path]:
    """Each keeps its image's folders, within `out`. Only an earlier prediction is written over, never a user's mask."""
    if out.is_file():
        raise InputError(f"--out must be a folder for the masks, and {out} is a file.")
    owners: dict[Path, str] = {}
    for sample in samples:
        path = out.joinpath(*(part for part in PurePosixPath(sample.name).parts if part.strip("/.")))
        path = path.with_name(f"{os.path.splitext(path.name)[0]}.png")
        if (first := owners.setdefault(path, sample.name)) != sample.name:
            raise InputError(f"The masks of {first} and {sample.name} would both be {path}. Rename one.")
        _require_own_picture(path)
    return {name: path for path, name in owners.items()}


def _require_own_picture(path: Path) -> None:
    if path.exists() and not (path.is_file() and "\0".join(_MARK).encode() in path.read_bytes()[:100]):
        raise InputError(f"{path} exists and was not written by this command. Use another --out.")


def _stretched(
    samples: Sequence[Sample], network: keras.Model, title: str
) -> Iterator[tuple[list[Sample], np.ndarray, np.ndarray]]:
    """Batches of the readable samples, with their pixels at the network's size, and their own widths and heights."""
    skipped: dict[str, str] = {}
    with progress_bar(title, len(samples)) as bar:
        for decoded in decode_all(samples, network.inputs[0].shape[1], stretch=True):
            skipped |= decoded.skipped
            for rows in batches_of(decoded.images, np.arange(len(decoded.samples))):
                some = [decoded.samples[row] for row in rows]
                yield some, decoded.images[rows], np.array([upright_size(one.source) for one in some], "int32")
            bar.update(decoded.files_read)
    require_mostly_readable(skipped, len(samples))
    report_skipped(skipped)
