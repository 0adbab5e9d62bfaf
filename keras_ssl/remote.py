"""Files behind a URL such as `gs://bucket/name`, through TensorFlow's file systems."""

import atexit
import contextlib
import errno
import functools
import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_ssl.errors import InputError

_URL = re.compile(r"(?!hf://)[a-z][a-z0-9]+://")
REQUESTS_AT_ONCE = 32
MOST_LISTING_BYTES = 2_000_000_000


def is_remote(place: object) -> bool:
    return isinstance(place, str) and bool(_URL.match(place))


def absolute(place: str) -> str:
    """A URL or a path, in one spelling. An object store does not resolve `..` or a doubled slash by itself."""
    if not is_remote(place):
        return os.path.abspath(os.path.expanduser(place))
    scheme, _, path = place.partition("://")
    return f"{scheme}://{posixpath.normpath(path)}"


@contextlib.contextmanager
def gfile(url: str) -> Iterator[Any]:
    """`tf.io.gfile`, with Python's errors. A `ConnectionError` says nothing of the file: it may be fine."""
    import tensorflow as tf

    try:
        yield tf.io.gfile
    except tf.errors.NotFoundError:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url) from None
    except tf.errors.UnimplementedError:
        raise InputError(f"TensorFlow cannot open {url}. Use a local path, or a gs:// URL.") from None
    except tf.errors.OpError as error:
        raise ConnectionError(f"{url}: {' '.join(error.message.split())[:300]}") from None


def exists(place: str) -> bool:
    if not is_remote(place):
        return os.path.exists(place)
    with gfile(place) as files:
        return files.exists(place)


def is_folder(place: str) -> bool:
    if not is_remote(place):
        return os.path.isdir(place)
    # Not `isdir`, to which a lost connection is a no.
    with contextlib.suppress(FileNotFoundError), gfile(place) as files:
        return files.stat(place).is_directory
    return False


def read_bytes(place: str) -> bytes:
    if not is_remote(place):
        return Path(place).read_bytes()
    with gfile(place) as files, files.GFile(place, "rb") as file:
        return file.read()


def read_listing(place: str) -> bytes:
    """A file that lists images. It is held in memory many times over, so a mistaken one is refused unread."""
    if (size := size_and_time(place)[0] if is_remote(place) else os.path.getsize(place)) > MOST_LISTING_BYTES:
        raise InputError(
            f"{place} has {size / 1e9:.1f} GB, and a manifest or a COCO file may have {MOST_LISTING_BYTES / 1e9:g}. "
            "Leave out the columns or fields that are not read, or list fewer images."
        )
    return read_bytes(place)


def size_and_time(url: str) -> tuple[int, int]:
    with gfile(url) as files:
        status = files.stat(url)
    return status.length, status.mtime_nsec


def entries(place: str) -> list[str]:
    """The names in a folder, if it exists."""
    if not is_folder(place):
        return []
    if not is_remote(place):
        return sorted(os.listdir(place))
    with gfile(place) as files:
        return sorted(filter(None, (name.rstrip("/") for name in files.listdir(place))))


def files_below(url: str, file_suffixes: tuple[str, ...] = ()) -> Iterator[str]:
    """Paths relative to the folder, without hidden ones. A name with one of the suffixes costs no request."""
    for name in entries(url):
        if name.startswith("."):
            continue
        if name.lower().endswith(file_suffixes) or not is_folder(f"{url}/{name}"):
            yield name
        else:
            yield from (f"{name}/{inner}" for inner in files_below(f"{url}/{name}", file_suffixes))


class Mirror:
    """A local copy of a remote folder, for the libraries that need real files. It lasts as long as the process."""

    def __init__(self, url: str) -> None:
        self.url, self.path = absolute(url), Path(tempfile.mkdtemp(prefix="keras-ssl-"))
        atexit.register(shutil.rmtree, self.path, ignore_errors=True)
        self._sent: dict[str, tuple[int, ...]] = {}  # the state of each local file that equals the remote one

    def pull(self, *names: str) -> Path:
        """Fetch these files and folders, where they exist, or else everything."""
        for name in names or entries(self.url):
            url = f"{self.url}/{name}"
            if is_folder(url):
                for inner in files_below(url):
                    self._fetch(f"{name}/{inner}")
            elif exists(url) and not name.startswith("."):
                self._fetch(name)
        return self.path

    def push(self) -> None:
        """Send what has changed, and only then delete what was deleted here."""
        local = (path.relative_to(self.path).as_posix() for path in self.path.rglob("*") if path.is_file())
        states = {name: self._state(name) for name in local if "/." not in f"/{name}"}
        for name in sorted(states, key=_sending_order):
            if states[name] != self._sent.get(name):
                folder, _, file = f"{self.url}/{name}".rpartition("/")
                with gfile(self.url) as files:
                    files.makedirs(folder)
                    files.copy(str(self.path / name), f"{folder}/.partial", overwrite=True)
                    files.rename(f"{folder}/.partial", f"{folder}/{file}", overwrite=True)
                self._sent[name] = states[name]
        for name in self._sent.keys() - states.keys():
            with contextlib.suppress(FileNotFoundError), gfile(self.url) as files:
                files.remove(f"{self.url}/{name}")
            del self._sent[name]

    def _fetch(self, name: str) -> None:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        with gfile(f"{self.url}/{name}") as files:
            files.copy(f"{self.url}/{name}", str(self.path / name), overwrite=True)
        self._sent[name] = self._state(name)

    def _state(self, name: str) -> tuple[int, ...]:
        status = (self.path / name).stat()
        return status.st_ino, status.st_size, status.st_mtime_ns


def _sending_order(name: str) -> tuple[int, str]:
    """The file that marks a run comes first. Those that tell a reader that the others are whole come last."""
    return {"config.json": -1, "saved_model.pb": 1, "result.json": 2}.get(posixpath.basename(name), 0), name


def local_path(place: str, role: str) -> Path:
    """For what cannot be behind a URL."""
    if is_remote(place):
        raise InputError(f"{role} must be a local file, and is {place}. Use a local path, or mount the bucket.")
    return Path(place).expanduser()


@functools.cache
def local_run(place: str) -> Path:
    """A path as it is. For a URL, a copy of the file, or of the files at the top of the run folder."""
    if not is_remote(place):
        return Path(place).expanduser()
    if not exists(place := absolute(place)):
        raise InputError(f"{place} does not exist.")
    if not is_folder(place):
        folder, _, name = place.rpartition("/")
        return Mirror(folder).pull(name) / name
    return Mirror(place).pull(*(name for name in entries(place) if not is_folder(f"{place}/{name}")))
