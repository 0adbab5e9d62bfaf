"""Writes CSV files whose text a spreadsheet will not run."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from keras_ssl.errors import InputError
from keras_ssl.files import atomically

_FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]*$)")


def require_replaceable(path: Path, header: Sequence[str]) -> None:
    """Only an earlier table of the same kind is written over, and never, say, the user's labels."""
    if path.exists() and not (path.is_file() and path.read_bytes().startswith(f"{','.join(header)}\r\n".encode())):
        raise InputError(f"{path} exists and was not written by this command. Use another --out.")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A cell that a spreadsheet would take for a formula gets an apostrophe in front."""
    with atomically(path) as draft, draft.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows([f"'{cell}" if _FORMULA.match(str(cell)) else cell for cell in row] for row in rows)
