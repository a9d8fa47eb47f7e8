"""From a path, folder or glob to its files, and from a file to its reader."""

import glob
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from bitsieve.errors import InputError
from bitsieve.readers import archives, binary, delimited, faiss_index, records, tables, words
from bitsieve.readers.batch import Batch, Request, Source
from bitsieve.readers.disk import reading, suffix
from bitsieve.readers.layout import by_number, listed
from bitsieve.readers.urls import redact

PARQUET = (".parquet", ".pq")
ARROW = (".arrow", ".feather", ".ipc", ".arrows")
JSON = (".jsonl", ".ndjson", ".json")
DELIMITED = (".csv", ".tsv")

Reader = Callable[[Path, Request], Source]
_FORMATS: list[tuple[tuple[str, ...], Reader]] = [
    ((".npy",), binary.read_npy),
    ((".npz",), archives.read_npz),
    (PARQUET, tables.read_parquet),
    (ARROW, tables.read_arrow),
    (JSON, records.read_json),
    (DELIMITED, delimited.read_delimited),
    ((".txt", ".vec"), words.read_words),
    ((".safetensors",), archives.read_safetensors),
    ((".hdf5", ".h5"), archives.read_hdf5),
    ((".faiss", ".index"), faiss_index.read_faiss),
    (tuple(binary.VECS), binary.read_vecs),
    (tuple(binary.BINS), binary.read_bin),
]
READERS = {extension: reader for extensions, reader in _FORMATS for extension in extensions}
_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")


def find_files(location: str) -> list[Path]:
    """The file, or the shards in a folder or glob, with part-2 before part-10."""
    path = Path(location).expanduser()
    if path.is_dir():
        files = _shards(path)
    elif path.exists():
        return [path]
    else:
        files = [Path(name) for name in glob.glob(str(path), recursive=True) if Path(name).is_file()]
    if not files:
        raise InputError(
            f"{redact(location)}: {'no vector files in it' if path.is_dir() else 'no such file'}"
        )
    return sorted(files, key=by_number)


def _shards(folder: Path) -> list[Path]:
    if (folder / "_delta_log").is_dir() or any(folder.glob("metadata/*.metadata.json")):
        raise InputError(f"{folder}: a Delta or Iceberg table's files include deleted rows; export it first")
    files = [
        file
        for file in folder.rglob("*")
        if suffix(file) in READERS
        and file.is_file()
        and not any(part.startswith((".", "_")) for part in file.relative_to(folder).parts)
    ]
    # Beside shards of another format, these are notes and manifests.
    files = [file for file in files if suffix(file) not in (".json", ".txt")] or files
    # Shards differ by number or hash. base.npy beside queries.npy must not become one corpus.
    families = {re.sub(r"[0-9a-f-]{8,}|\d+", "", file.name.lower()).replace("-", "") for file in files}
    unnumbered = any(not re.search(r"\d", file.stem) or suffix(file) != suffix(files[0]) for file in files)
    # Nor must train-0 and test-0, or train/0 and test/0. A word of only a to f may be the start of a hash.
    words = {re.split("[^a-z]", str(file.relative_to(folder)).lower())[0] for file in files}
    if (len(families) > 1 and unnumbered) or sum(bool(word.strip("abcdef")) for word in words) > 1:
        names = listed(sorted(str(file.relative_to(folder)) for file in files))
        raise InputError(f"{folder}: {names} do not look like shards of one table; name a file or a glob")
    return files


def read_file(path: Path, request: Request) -> Source:
    with reading(path):
        if suffix(path) in _PICKLES:
            raise InputError("pickles can run code and are never loaded; save the vectors as .npy or Parquet")
        if suffix(path) not in READERS:
            raise InputError(f"the extension does not name a known format: {' '.join(READERS)}")
        source = READERS[suffix(path)](path, request)

    def batches() -> Iterator[Batch]:
        with reading(path):
            for batch in source:
                if request.id_column and batch.ids is None:
                    raise InputError(
                        f"there is no column {request.id_column!r}; give the ids with ids (--ids)"
                    )
                yield batch

    return replace(source, batches=batches)
