"""Image folders: flat, one folder per class, or train/, val/ and test/ of either."""

import os
from collections.abc import Iterator
from pathlib import Path

from keras_ssl.data.sample import SPLIT_NAMES, Sample
from keras_ssl.errors import InputError

_READABLE = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif")
# Listed all the same, so that they are reported as skipped and not passed over in silence.
_UNREADABLE = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".dcm", ".dng", ".cr2", ".nef", ".arw", ".ppm", ".pgm")
_NO_LABEL = ("unlabeled", "unlabelled")


def list_folder(root: Path) -> list[Sample]:
    """Every image below `root`, in order of name, with no label."""
    samples = [Sample(name, os.path.join(root, name)) for name in sorted(_image_names(str(root), "", ()))]
    if not samples:
        raise InputError(f"{root} holds no images. JPEG, PNG, TIFF, BMP, WebP and GIF files are read, at any depth.")
    return samples


def read_folder(root: Path) -> list[Sample]:
    """Every image below `root`, with the split and the label that its folders give it."""
    samples = list_folder(root)
    top_folders = {sample.name.split("/")[0] for sample in samples if "/" in sample.name}
    parts = {folder for folder in top_folders if folder.lower() in SPLIT_NAMES}
    if others := sorted(top_folders - parts):
        if held_out := sorted(folder for folder in parts if SPLIT_NAMES[folder.lower()] != "train"):
            raise InputError(
                f"{root} has both {held_out[0]}/ and {others[0]}/, so its folders could be classes or parts. Put the "
                "classes under train/, or name the parts with --data and --test_data."
            )
        parts = set()  # beside car/ and bus/, train/ is a class

    def place(sample: Sample) -> Sample:
        folders = sample.name.split("/")[:-1]
        is_unlabelled = any(folder.lower() in _NO_LABEL for folder in folders[:2])
        split = SPLIT_NAMES[folders.pop(0).lower()] if folders and folders[0] in parts else "train"
        return sample._replace(split=split, label="" if is_unlabelled or not folders else folders[0])

    return [place(sample) for sample in samples]


def _image_names(folder: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a loop of symbolic links
        return
    for entry in list(os.scandir(folder)):
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if entry.is_dir():
            yield from _image_names(entry.path, f"{prefix}{entry.name}/", (*ancestors, real))
        elif entry.name.lower().endswith(_READABLE + _UNREADABLE):
            yield prefix + entry.name
