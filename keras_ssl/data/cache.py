"""Decodes a list of samples once, into shards of uint8 pixels on disk that training streams from."""

import contextlib
import errno
import hashlib
import json
import math
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from keras_ssl import remote
from keras_ssl.data.decode import require_mostly_readable
from keras_ssl.data.sample import Sample
from keras_ssl.data.slides import is_slide
from keras_ssl.data.stored import Pixels, StoredArray
from keras_ssl.data.tiles import Tiling, decode_tiled
from keras_ssl.files import atomically
from keras_ssl.parallel import on_threads

# Raise this when `decode` gives other pixels, or a shard's layout changes, so that old caches are not used.
_VERSION = 3
# Every shard is an open file, and a process may often have only 256.
_LEAST_PER_SHARD, _MOST_SHARDS = 2048, 48


class Images(NamedTuple):
    pixels: Pixels
    samples: list[Sample]  # one for each row, so an image's tiles repeat it
    skipped: dict[str, str]  # name: reason
    digests: np.ndarray  # each row's `digest_of`, as bytes
    folder: Path | None = None  # in the cache; what else is put there goes when the pixels do

    @property
    def fingerprint(self) -> str:
        """Of the pixels alone, so it survives moving or copying the files."""
        return hashlib.sha256(self.digests.tobytes()).hexdigest()[:16]


def digest_of(image: np.ndarray) -> str:
    """The same for copies of an image, whatever their names."""
    return hashlib.sha256(image.data).hexdigest()[:32]


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "keras-ssl")
    return Path(os.environ.get("KERAS_SSL_CACHE") or default)


def load_images(
    samples: Sequence[Sample],
    size: int,
    title: str,
    on_progress: Callable[[float], object] = lambda count: None,
    tiling: Tiling | None = None,
) -> Images:
    """The samples' pixels. When files change, the new cache replaces the old one of the same `title` and size.

    Processes that want the same cache share out its shards, and one that was interrupted keeps those it finished.
    """
    tiling = tiling or Tiling()
    prefix = hashlib.sha256(repr((title, size, tiling.side, tiling.mpp, tiling.stretch)).encode()).hexdigest()[:16]
    is_cut = tiling.side or any(is_slide(sample.source) for sample in samples)
    folder = cache_folder() / f"{prefix}-{_stamp(samples)}-{tiling.most if is_cut else 'whole'}"
    length = max(math.ceil(len(samples) / _MOST_SHARDS), _LEAST_PER_SHARD)
    shards = [
        _Shard(folder / f"{start:09}.uint8", samples[start : start + length], size)
        for start in range(0, len(samples), length)
    ]
    # The pixels are the user's images, which other accounts may have no right to see.
    cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(exist_ok=True)
    summaries = _summaries(shards, tiling, on_progress)

    skipped = {name: reason for summary in summaries for name, reason in summary["skipped"].items()}
    if len(skipped) > len(samples) / 2:  # perhaps for a reason that passes, such as a missing permission
        shutil.rmtree(folder, ignore_errors=True)
    require_mostly_readable(skipped, len(samples))
    for stale in set(cache_folder().glob(f"{prefix}-*")) - {folder}:
        _remove_unless_being_built(stale)
    rows = (count for summary in summaries for count in summary["rows"])
    kept = [sample for sample, count in zip(samples, rows, strict=True) for _ in range(count)]
    digests = np.frombuffer("".join(summary["digests"] for summary in summaries).encode(), "S32")
    pixels = StoredArray([shard.path.open("rb", buffering=0) for shard in shards], (size, size, 3))
    return Images(pixels, kept, skipped, digests, folder)


class _Shard(NamedTuple):
    path: Path
    samples: Sequence[Sample]
    size: int

    def summary(self) -> dict[str, Any] | None:
        """Nothing unless the shard is whole. The summary is written last."""
        try:
            summary = json.loads(self.path.with_suffix(".json").read_bytes())
            return summary if self.path.stat().st_size == sum(summary["rows"]) * self.size**2 * 3 else None
        except (FileNotFoundError, ValueError):
            return None

    def build(self, tiling: Tiling, on_progress: Callable[[float], object]) -> dict[str, Any]:
        digests: list[str] = []
        skipped: dict[str, str] = {}
        rows: Counter[str] = Counter()
        with self.path.open("wb") as file:
            for decoded in decode_tiled(self.samples, self.size, tiling):
                file.write(decoded.images.data)
                digests += map(digest_of, decoded.images)
                skipped |= decoded.skipped
                rows.update(sample.name for sample in decoded.samples)
                on_progress(decoded.files_read)
            file.flush()
            os.fsync(file.fileno())
        summary = {"rows": [rows[one.name] for one in self.samples], "skipped": skipped, "digests": "".join(digests)}
        with atomically(self.path.with_suffix(".json")) as draft:
            draft.write_text(json.dumps(summary))
        return summary


def _summaries(shards: list[_Shard], tiling: Tiling, on_progress: Callable[[float], object]) -> list[dict[str, Any]]:
    """Build the shards that nobody else is building, and then wait for the rest."""
    found: dict[Path, dict[str, Any]] = {}
    for patience in (0, -1):
        for shard in (shard for shard in shards if shard.path not in found):
            try:
                with filelock.FileLock(shard.path.with_suffix(".lock"), timeout=patience):
                    if summary := shard.summary():
                        on_progress(len(shard.samples))
                    found[shard.path] = summary or shard.build(tiling, on_progress)
            except filelock.Timeout:
                continue
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                gigabytes = sum(len(shard.samples) for shard in shards) * shard.size**2 * 3 / 1e9
                raise OSError(
                    f"The disk of {cache_folder()} is full, and the decoded images take at least {gigabytes:.2g} GB. "
                    "Free some space, or set KERAS_SSL_CACHE to a folder on another disk."
                ) from None
    return [found[shard.path] for shard in shards]


def _remove_unless_being_built(folder: Path) -> None:
    with contextlib.suppress(filelock.Timeout, FileNotFoundError), contextlib.ExitStack() as locks:
        for path in folder.glob("*.lock"):
            locks.enter_context(filelock.FileLock(path, timeout=0))
        shutil.rmtree(folder, ignore_errors=True)


def _stamp(samples: Sequence[Sample]) -> str:
    digest = hashlib.sha256(bytes([_VERSION]))
    for sample, state in zip(samples, _states([sample.source for sample in samples]), strict=True):
        digest.update(repr(sample.name).encode())
        digest.update(state)
    return digest.hexdigest()[:16]


def _states(sources: list[str | memoryview]) -> Iterable[bytes | memoryview]:
    """For each source, something that changes when it does."""

    def state_of(source: str | memoryview) -> bytes | memoryview:
        if not isinstance(source, str):
            return source
        try:
            if remote.is_remote(source):
                return repr(remote.size_and_time(source)).encode()
            status = os.stat(source)
        except ConnectionError:
            raise
        except (OSError, ValueError):  # reported when it is decoded
            return b""
        return repr((status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode()

    is_remote = any(map(remote.is_remote, sources))
    return on_threads(state_of, sources, remote.REQUESTS_AT_ONCE) if is_remote else map(state_of, sources)
