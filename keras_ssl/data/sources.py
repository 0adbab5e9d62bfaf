"""Reads whatever `--data` names."""

import os
from pathlib import Path

from keras_ssl.data.folders import list_folder, read_folder
from keras_ssl.data.manifest import read_manifest
from keras_ssl.data.sample import Sample
from keras_ssl.errors import InputError

DEMO = "demo:digits"


def is_path(source: str) -> bool:
    return source != DEMO and not source.startswith("tfds:")


def read_samples(source: str, folders_are_labels: bool = True) -> list[Sample]:
    """The samples in a folder, a CSV manifest, one image file, `tfds:NAME` or the demo set."""
    # These two are imported on use: scikit-learn and TFDS each take a second or more.
    if source == DEMO:
        from keras_ssl.data.demo import draw_digits

        return draw_digits()
    if not is_path(source):
        from keras_ssl.data.tfds import read_tfds

        return read_tfds(source.removeprefix("tfds:"))
    path = Path(os.path.abspath(os.path.expanduser(source)))
    if path.is_dir():
        return read_folder(path) if folders_are_labels else list_folder(path)
    if not path.exists():
        raise InputError(f"{source} does not exist. Give a folder of images, a CSV manifest or tfds:NAME.")
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return read_manifest(path)
    if path.suffix.lower() in (".xls", ".xlsx", ".ods", ".numbers"):
        raise InputError(f"{source} is a workbook. Save it as CSV UTF-8.")
    return [Sample(path.name, str(path))]
