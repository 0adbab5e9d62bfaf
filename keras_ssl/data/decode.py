"""The one decoder: an image file to the square of pixels that the encoder sees.

`export.preprocessing` does the same in TensorFlow operations for servers, and a test holds the two together.
"""

import functools
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from keras_ssl import remote
from keras_ssl.data.sample import Sample
from keras_ssl.errors import InputError
from keras_ssl.parallel import Result, Task, core_count, in_processes, on_threads

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF")
_ZERO_IS_WHITE = 0  # in a TIFF
_LEAST_FOR_PROCESSES = 2000  # which take half a second to start
# Above a phone's 200 megapixels. Pillow refuses twice its setting, from the header alone.
MOST_PIXELS = 250_000_000
Image.MAX_IMAGE_PIXELS = MOST_PIXELS // 2
# These are no fault of the file, which must not be skipped for them.
NOT_THE_FILES_FAULT = (MemoryError, ConnectionError, InputError)


class Decoded(NamedTuple):
    images: np.ndarray  # uint8 [count, size, size, 3], one for each sample that was not skipped
    samples: list[Sample]
    skipped: dict[str, str]  # name: reason
    files_read: float  # skipped ones too, and a fraction for some of a file's tiles


def decode(source: str | memoryview, size: int, stretch: bool = False) -> np.ndarray:
    """uint8 RGB: the image upright and on white, as a viewer shows it, with its central square resized to `size`.

    With `stretch`, all of it is resized to that square.
    """
    # A JPEG can be decoded at a half, quarter or eighth of its size. With this margin the result hardly differs.
    image = open_upright(source, least_side=3 * size)
    side = min(image.size)
    left, top = (image.width - side) / 2, (image.height - side) / 2
    kept = None if stretch else (left, top, left + side, top + side)
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, kept))


def open_upright(source: str | memoryview, least_side: int | None = None) -> Image.Image:
    with open_image(source) as file:
        if least_side:
            file.draft("RGB", (least_side, least_side))
        ImageOps.exif_transpose(file, in_place=True)
        return to_rgb(file)


def upright_size(source: str | memoryview) -> tuple[int, int]:
    """The width and height that `open_upright` gives, mostly from the header alone."""
    with open_image(source) as file:
        # Pillow turns a TIFF by itself.
        is_on_its_side = file.format != "TIFF" and file.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (file.height, file.width) if is_on_its_side else file.size


def reason_for(error: Exception) -> str:
    """Why a file could not be read, in words."""
    if isinstance(error, UnidentifiedImageError):
        return "not a JPEG, PNG, TIFF, BMP, WebP or GIF that can be read"
    if isinstance(error, Image.DecompressionBombError):
        return f"it has more than {MOST_PIXELS:,} pixels; shrink it, or save it as a pyramidal TIFF"
    return getattr(error, "strerror", None) or str(error)


def decode_all(samples: Sequence[Sample], size: int, stretch: bool = False) -> Iterator[Decoded]:
    """Decode on all cores, and yield the results in order, a few at a time."""
    sources = [sample.source for sample in samples]
    # A small image's time goes in Python, where a second thread only gets in the way.
    are_many = len(sources) >= _LEAST_FOR_PROCESSES
    use_processes = are_many and all(isinstance(source, str) and not remote.is_remote(source) for source in sources)
    length, work = 64 if are_many else 16, functools.partial(_decode_some, size=size, stretch=stretch)
    starts = range(0, len(sources), length)
    tasks = (sources[start : start + length] for start in starts)
    results = in_processes(work, tasks) if use_processes else on_all_cores(work, tasks, remote.is_remote(sources[0]))
    for start, (images, reasons) in zip(starts, results, strict=True):
        some = list(zip(samples[start : start + length], reasons, strict=True))
        skipped = {sample.name: reason for sample, reason in some if reason is not None}
        yield Decoded(images, [sample for sample, reason in some if reason is None], skipped, len(some))


def on_all_cores(read: Callable[[Task], Result], tasks: Iterable[Task], is_remote: bool) -> Iterator[Result]:
    return on_threads(read, tasks, remote.REQUESTS_AT_ONCE if is_remote else core_count())


def require_mostly_readable(skipped: dict[str, str], total: int) -> None:
    """A few bad files are normal. When most are bad, the cause is more likely a wrong path or format."""
    if len(skipped) > total / 2:
        name, reason = next(iter(skipped.items()))
        raise InputError(
            f"{len(skipped)} of {total} images cannot be read. The first is {name}: {reason}. "
            "Correct the paths, or convert or remove such files."
        )


def typical_side(samples: Sequence[Sample]) -> int | None:
    """The median shorter side of some of the images, from their headers. None if none of those opens."""
    sides = []
    for sample in samples[:: max(len(samples) // 100, 1)]:
        try:
            with open_image(sample.source) as file:
                sides.append(min(file.size))
        except Exception:  # reported when it is decoded
            continue
    return sorted(sides)[len(sides) // 2] if sides else None


def _decode_some(sources: Sequence[str | memoryview], size: int, stretch: bool) -> tuple[np.ndarray, list[str | None]]:
    """The readable images, and for each source the reason why it was not one of them."""
    images, reasons = [], list[str | None]()
    for source in sources:
        try:
            images.append(decode(source, size, stretch))
            reasons.append(None)
        except NOT_THE_FILES_FAULT:
            raise
        except Exception as error:  # a damaged file makes Pillow raise errors of many types
            reasons.append(reason_for(error))
    return np.array(images, np.uint8).reshape(-1, size, size, 3), reasons


def open_image(source: str | memoryview) -> Image.Image:
    if remote.is_remote(source):
        source = memoryview(remote.read_bytes(str(source)))
    return Image.open(source if isinstance(source, str) else io.BytesIO(source), formats=_FORMATS)


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode in ("I", "F"):
        raise ValueError("signed or 32-bit pixels have no agreed range; save it with 8 or 16 unsigned bits")
    if image.mode.startswith("I;16"):  # `convert` would clip these at 255
        # In this machine's byte order, since some NumPy releases crash when they compare the other with -1.
        values, tags = np.asarray(image, np.uint16), getattr(image, "tag_v2", {})
        shades = values >> (tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 8)
        shades = 255 - shades if tags.get(ExifTags.Base.PhotometricInterpretation) == _ZERO_IS_WHITE else shades
        image = Image.fromarray(np.where(values == image.info.get("transparency", -1), 255, shades).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
