"""CSV manifests: a `path` column, and optionally `label`, `group`, `split` and `mask`."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterator

from keras_ssl import remote
from keras_ssl.data.sample import SPLIT_NAMES, Sample, spelling_key
from keras_ssl.errors import InputError, unknown

_COLUMNS = ("path", "label", "group", "split", "mask")
LABEL_SEPARATOR = re.compile(r"\s*[;|]\s*")  # between an image's several labels


def read_manifest(manifest: str) -> list[Sample]:
    """One sample per image, in the file's order. Paths are relative to the manifest, and labels stay text."""
    samples: dict[str, tuple[int, Sample]] = {}
    spellings: dict[tuple[str, str], str] = {}
    for line, row in manifest_rows(manifest):
        where = f"{manifest}, line {line}"
        name = row.get("path", "").replace("\\", "/")
        if not name:
            raise InputError(f"{where} has no path. Fill it in, or delete the row.")
        label, group = (unicodedata.normalize("NFC", row.get(column, "")) for column in ("label", "group"))
        for column, value in (("label", label), ("group", group)):
            first = spellings.setdefault((column, spelling_key(value)), value)
            if first != value:
                raise InputError(f"{where}: {column} '{value}' is also written '{first}'. Use one spelling.")
        split = row.get("split", "").lower() or "train"
        if split not in SPLIT_NAMES:
            raise InputError(f"{where}: {unknown('split', split, ('train', 'val', 'test'))}")
        path, mask = source_of(name, manifest), row.get("mask", "").replace("\\", "/")
        sample = Sample(name, path, label, group, SPLIT_NAMES[split], mask and source_of(mask, manifest))
        first_line, earlier = samples.setdefault(os.path.normpath(path), (line, sample))
        if earlier._replace(name=name, source=path) != sample:
            raise InputError(
                f"{where}: {name} has another label, group, split or mask on line {first_line}. Keep one row."
            )
    if not samples:
        raise InputError(f"{manifest} lists no images.")
    return [sample for _, sample in samples.values()]


def source_of(name: str, manifest: str) -> str:
    path = name if remote.is_remote(name) else os.path.join(os.path.dirname(manifest), name)
    return remote.absolute(path) if remote.is_remote(path) else path


def manifest_rows(manifest: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row that holds anything, with its line's number."""
    try:
        lines = io.StringIO(remote.read_listing(manifest).decode("utf-8-sig"), newline=None).readlines()
    except UnicodeDecodeError:
        raise InputError(f"{manifest} is not UTF-8 text. Save it as CSV UTF-8.") from None
    header_line, delimiter, header = _find_header(manifest, lines)
    if repeated := [column for column in _COLUMNS if header.count(column) > 1]:
        raise InputError(f"{manifest} has two columns named {repeated[0]}. Keep one.")
    reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True)
    try:
        for raw_cells in reader:
            line, cells = header_line + reader.line_num, [cell.strip() for cell in raw_cells]
            row = dict(zip(header, cells, strict=False))
            if any(cells[len(header) :]):
                raise InputError(f"{manifest}, line {line} has more cells than the header. Quote any '{delimiter}'.")
            if any("\n" in row.get(column, "") for column in _COLUMNS):
                raise InputError(f"{manifest}: a cell that ends on line {line} spans lines. Look for an open quote.")
            if any(cells) and [cell.lower() for cell in cells] != header:
                yield line, row
    except csv.Error as error:
        raise InputError(f"{manifest}, line {header_line + reader.line_num}: {error}.") from None


def _find_header(manifest: str, lines: list[str]) -> tuple[int, str, list[str]]:
    """The first line with a cell named `path`, below any title. It also shows which delimiter the file uses."""
    for number, line in enumerate(lines[:50], start=1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            header = [cell.strip().lower() for cell in cells]
            if "path" in header:
                return number, delimiter, header
    raise InputError(f"{manifest} has no column named path. Give it a header such as: path,label")
