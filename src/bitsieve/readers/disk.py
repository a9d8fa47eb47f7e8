"""Opening files, and naming them in errors."""

import csv
import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO
from zipfile import BadZipFile

import pyarrow as pa

from bitsieve.errors import InputError
from bitsieve.readers.urls import redact


def suffix(path: Path) -> str:
    """The extension that names the format: `.csv` for `A.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def open_text(path: Path) -> TextIO:
    return (gzip.open if is_gzip(path) else open)(path, "rt", encoding="utf-8-sig", newline="")


def text_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, trimmed, with their numbers."""
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if text := line.strip(" \t\r\n"):
                yield number, text


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a bad file raises into an `InputError` that names it."""
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8 (in Excel, 'CSV UTF-8')") from None
    except OSError as error:
        raise InputError(f"{redact(path)}: {redact(error.strerror or error)}") from None
    except (ValueError, EOFError, BadZipFile, zlib.error, csv.Error, pa.ArrowException) as error:
        raise InputError(f"{path}: {error}") from error
