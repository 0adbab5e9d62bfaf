"""From a run's `.keras` files to the exports that were asked for."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from export.check import Checker
from export.command import say
from export.examples import Examples, generated, read_examples, split_for_export
from export.keras_file import is_dense, load_encoder, load_network, load_tiling, network_in, write_labels
from export.record import Export, describe
from export.saved_model import export_saved_model
from export.tflite import converting
from keras_ssl.errors import InputError
from keras_ssl.files import read_json

_FOR_CALIBRATION = 128


def tflite_files(network: str | None, quantize: str = "none") -> dict[str, str]:
    """By the output that each holds. A detector has none, since its suppression of boxes is no builtin operation."""
    ending = ".tflite" if quantize == "none" else f"_{quantize}.tflite"
    answers = {"probabilities": f"{network}{ending}"} if network in ("classifier", "segmenter") else {}
    return {} if network == "detector" else {"embedding": f"encoder{ending}"} | answers


@contextlib.contextmanager
def _without_tensor_float() -> Iterator[None]:
    """With it, a recent GPU rounds float32 products, and Keras itself would be the one that is off."""
    was_on = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_on)


class Exporter:
    def __init__(self, run: Path, name: str, formats: Sequence[str], quantize: str = "none") -> None:
        """`name` is what the records call the run."""
        self.run, self.formats, self.quantize = run, formats, quantize
        self.model, self.classes = load_network(run) if (network := network_in(run)) else (load_encoder(run), [])
        self.tflite = tflite_files(network, quantize) if "tflite" in formats else {}
        if not self.tflite and "saved_model" not in formats:
            raise InputError("A detector has no TFLite form. Use --format=saved_model, without --quantize.")
        self.description = describe(run, name, self.model, self.classes)
        self.tiling = load_tiling(run)._replace(stretch=is_dense(self.model))
        # float32 differs from Keras by rounding alone, or on every image. Each pixel of a mask is an answer.
        self.example_count = ((32, 500), (4, 20))[is_dense(self.model)][quantize != "none"]

    def read_examples(self, data: str | None) -> tuple[Examples, np.ndarray | None]:
        """To check on, and for int8 to calibrate on. A float32 export can do without real images."""
        config, size = read_json(self.run / "config.json"), self.description["image_size"]
        is_optional = not data and self.quantize == "none"
        if is_optional and config.get("data", "").startswith("tfds:"):  # which could start a download
            return generated(size, self.example_count), None
        try:
            if not (source := data or config.get("data")):
                raise InputError(f"{self.run} has no config.json to say where its images are. Give --data some.")
            task = config.get("method") if self.tiling.stretch else None
            known, held, kind = split_for_export(self.run, source, not data, task)
            examples = read_examples(held, kind, self.example_count, size, self.tiling)
        except (InputError, OSError) as error:
            if not is_optional:
                raise
            say(f"Checking on generated images. {error}")
            return generated(size, self.example_count), None
        if self.quantize != "int8":
            return examples, None
        return examples, read_examples(known, "training", _FOR_CALIBRATION, size, self.tiling).pixels

    @_without_tensor_float()
    def export(self, out: Path, examples: Examples, calibration: np.ndarray | None = None) -> list[Export]:
        """Any SavedModel comes first. It is made while the converter works."""
        checker, written = Checker(self.model, self.classes, examples), []
        paths = {output: out / file for output, file in self.tflite.items()}
        self._require_own(out, paths.values())
        with converting(checker, paths, self.quantize, calibration) if paths else contextlib.nullcontext() as finish:
            if "saved_model" in self.formats:
                written.append(export_saved_model(checker, out / "saved_model", self.description, self.tiling.side))
            written += finish(self.description) if finish else []
        if paths and self.classes:
            write_labels(self.classes, out)
        return written

    def _require_own(self, out: Path, files: Collection[Path]) -> None:
        """Outside the run folder, only a file that an export's record vouches for is replaced."""
        if out.resolve() == self.run.resolve():
            return
        foreign = [path for path in files if path.exists() and "source" not in read_json(Path(f"{path}.json"))]
        if files and self.classes and (labels := out / "labels.txt").exists():
            known = [self.classes, *(read_json(record).get("classes") for record in out.glob("*.tflite.json"))]
            foreign += [labels] * (labels.read_text("utf-8", "replace").splitlines() not in known)
        if foreign:
            raise InputError(f"{foreign[0]} exists and was not written by this command. Use another --out.")
