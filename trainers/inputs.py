"""Loads a command's images, and says what it found."""

from collections.abc import Sequence

from export.command import progress_bar, say
from keras_ssl.data.cache import Images, load_images
from keras_ssl.data.sample import Sample

_NAMES_SHOWN = 10


def load_parts(parts: dict[str, list[Sample]], size: int, data: str) -> dict[str, Images]:
    with progress_bar("Decoding", sum(map(len, parts.values()))) as bar:
        loaded = {name: load_images(part, size, f"{data} {name}", bar.update) for name, part in parts.items()}
    counts = ", ".join(f"{len(images.samples):,} {name}" for name, images in loaded.items())
    classes = sorted({sample.label for images in loaded.values() for sample in images.samples} - {""})
    labels = f"{len(classes)} classes ({some_of(classes)})" if len(classes) > 1 else "no labels"
    say(f"Data {data}: {counts} images; {labels}.")
    return loaded


def skipped_in(parts: dict[str, Images]) -> dict[str, str]:
    return {name: reason for images in parts.values() for name, reason in images.skipped.items()}


def report_skipped(skipped: dict[str, str], full_list: str) -> None:
    """Count and name the unreadable images. `full_list` says where the names that do not fit can be found."""
    if skipped:
        say(f"Skipped {len(skipped):,} unreadable image{'s' * (len(skipped) > 1)}:")
        for name, reason in list(skipped.items())[:_NAMES_SHOWN]:
            say(f"  {name}: {reason}")
        if len(skipped) > _NAMES_SHOWN:
            say(f"  and {len(skipped) - _NAMES_SHOWN:,} more, listed in {full_list}")


def some_of(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
