"""Image folders: flat, one folder per class, or train/, val/ and test/ of either."""

import functools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from keras_ssl import remote
from keras_ssl.data import slides
from keras_ssl.data.sample import SPLIT_NAMES, Sample
from keras_ssl.errors import InputError

_READABLE = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif")
# Listed all the same, so that they are reported as skipped and not passed over in silence.
_UNREADABLE = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".dcm", ".dng", ".cr2", ".nef", ".arw", ".ppm", ".pgm")
_LISTED = _READABLE + slides.SUFFIXES + _UNREADABLE
_NO_LABEL = ("unlabeled", "unlabelled")


def list_folder(root: str) -> list[Sample]:
    """Every image below `root`, in order of name, with no label. Those in masks/ go with those in images/."""
    names = _remote_image_names(root) if remote.is_remote(root) else _image_names(root, "", ())
    samples = [Sample(name, os.path.join(root, name)) for name in sorted(names)]
    if not samples:
        raise InputError(f"{root} holds no images. JPEG, PNG, TIFF, BMP, WebP, GIF and slide files are read.")
    return _with_masks(samples)


def read_folder(root: str) -> list[Sample]:
    """Every image below `root`, with the split and the label that its folders give it."""
    samples = list_folder(root)
    paths = [tuple(sample.name.split("/")[:-1]) for sample in samples]
    children = defaultdict(set)
    for folders in set(paths):
        for depth, folder in enumerate(folders):
            children[folders[:depth]].add(folder)
    # A folder that holds everything, as an unpacked archive does, is not a class.
    wrappers = len(os.path.commonprefix(paths))
    parts_in = functools.cache(lambda parent: _parts_among(children[parent], os.path.join(root, *parent)))

    @functools.cache
    def place(folders: tuple[str, ...]) -> dict[str, Any]:
        split, classes = "train", folders[wrappers:]
        for depth, folder in enumerate(folders):
            if folder in parts_in(folders[:depth]):
                split = parts_in(folders[:depth])[folder]
                classes = folders[wrappers:depth] + folders[max(depth + 1, wrappers) :]
                break
        is_unlabelled = not classes or any(folder.lower() in _NO_LABEL for folder in folders)
        # macOS writes an accent as a character of its own, and a class must match its namesake from elsewhere.
        return {"split": split, "label": "" if is_unlabelled else unicodedata.normalize("NFC", classes[0])}

    return [sample._replace(**place(folders)) for sample, folders in zip(samples, paths, strict=True)]


def _with_masks(samples: list[Sample]) -> list[Sample]:
    def found_in(folder: str) -> dict[Sample, tuple[str, str]]:
        """For each file below a folder of this name, what comes before that folder, and after it less the suffix."""
        pattern = re.compile(rf"(|.*?/){folder}s?/(.*?)(_mask)?\.\w+", re.IGNORECASE)
        return {sample: (match[1], match[2]) for sample in samples if (match := pattern.fullmatch(sample.name))}

    masks = found_in("mask")
    images = found_in("image") if masks else {}
    parents = {parent for parent, _ in images.values()}
    paths = {place: str(mask.source) for mask, place in masks.items() if place[0] in parents}
    if not paths:  # without images/ beside it, masks/ is a class
        return samples
    others = (sample for sample in samples if masks.get(sample) not in paths)
    return [sample._replace(mask=paths.get(images.get(sample, ("", "")), "")) for sample in others]


def _parts_among(siblings: set[str], parent: str) -> dict[str, str]:
    """The split of each of these folders if they are the parts of a data set, and nothing if they are classes."""
    splits = {}
    for folder in siblings:
        # By any word in the name, since seg_train/, val2017/ and test1/ are as common as the plain names.
        named = {SPLIT_NAMES[word] for word in re.findall("[a-z]+", folder.lower()) if word in SPLIT_NAMES}
        if len(named) == 1:
            splits[folder] = named.pop()
    held_out = sorted(folder for folder, split in splits.items() if split != "train")
    has_plain_name = any(folder.lower() in SPLIT_NAMES for folder in splits)
    others = sorted(siblings - set(splits))
    if others and held_out and has_plain_name:
        raise InputError(
            f"{parent} has both {held_out[0]}/ and {others[0]}/, so its folders could be classes or parts. Put the "
            "classes under train/, or name the parts with --data and --test_data."
        )
    # Beside car/ and bus/, train/ is a class, and so is test_tube/ on its own.
    return splits if not others and (has_plain_name or len(set(splits.values())) > 1) else {}


def _image_names(folder: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a loop of symbolic links
        return
    for entry in list(os.scandir(folder)):
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if entry.is_dir():
            yield from _image_names(entry.path, f"{prefix}{entry.name}/", (*ancestors, real))
        elif entry.name.lower().endswith(_LISTED):
            yield prefix + entry.name


def _remote_image_names(root: str) -> Iterator[str]:
    names = remote.files_below(root, _LISTED)
    return (name for name in names if name.lower().endswith(_LISTED) and "__MACOSX" not in name.split("/"))
