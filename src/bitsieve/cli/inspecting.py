"""Commands that read an index without searching it."""

from bitsieve.cli import options as o
from bitsieve.cli.output import print_fields, print_json, printable
from bitsieve.errors import InputError


def get(path: o.IndexPath, wanted: o.IdList = None, ids: o.IdsFile = None, as_json: o.Json = False) -> None:
    """Print rows' vectors and metadata.

    Example: bitsieve get docs.idx doc-1 doc-2 --json
    """
    with o.open_index(path) as index:
        if (names := o.ids_from(index, wanted, ids)) is None:
            raise InputError("give ids as arguments or with --ids")
        for id, vector, metadata in zip(names, index.get(names), index.get_metadata(names)):
            if as_json:
                print_json({"id": id, "vector": vector.tolist(), "metadata": metadata})
            else:
                print(printable(id), " ".join(map(str, vector)), printable(metadata or ""), sep="\t")


def info(path: o.IndexPath, as_json: o.Json = False) -> None:
    """Print an index's size, plan and memory."""
    with o.open_index(path) as index:
        print_fields(index.info(), as_json)


def check(path: o.IndexPath, as_json: o.Json = False) -> None:
    """Verify every file, and name any that is damaged."""
    with o.open_index(path) as index:
        print_fields(index.check(), as_json)
