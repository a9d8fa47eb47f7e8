"""A pgvector table, read in a read-only transaction: postgresql://user@host/db?table=docs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import numpy as np

from bitsieve.errors import InputError
from bitsieve.extras import require
from bitsieve.readers.arrays import as_matrix
from bitsieve.readers.batch import Batch, Request, Source, grouped
from bitsieve.readers.ids import as_ids
from bitsieve.readers.layout import Kind, choose_layout, listed
from bitsieve.readers.records import unwrapped
from bitsieve.readers.urls import redact

_VECTORS = {"vector": ">f4", "halfvec": ">f2"}  # in binary, after a header of four bytes
_TABLES = """SELECT DISTINCT attrelid::regclass::text FROM pg_attribute
    JOIN pg_type t ON t.oid = atttypid JOIN pg_class c ON c.oid = attrelid
    WHERE typname IN ('vector', 'halfvec') AND relkind IN ('r', 'p', 'v', 'm') AND NOT relispartition"""
_COLUMNS = """SELECT attname, quote_ident(attname), typname, attrelid::regclass::text,
    EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid AND contype = 'p' AND conkey = ARRAY[attnum])
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
    WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum"""


@contextmanager
def _connect(url: str) -> Iterator[Any]:
    psycopg = require("psycopg", "postgres")
    try:
        settings = psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error:
        settings = None
    # libpq's messages quote what it misparsed, which may be part of the password.
    if settings is None or "@" in settings.get("host", "") + settings.get("dbname", ""):
        raise InputError(f"{redact(url)} is not a valid URL; percent-encode any @, / or % in the password")
    try:
        with psycopg.connect(**settings) as connection:
            connection.read_only = True
            yield connection
    except (psycopg.Error, InputError) as error:
        raise InputError(f"{redact(url)}: {error}") from None


def read_pgvector(url: str, request: Request) -> Source:
    tables = [unquote(name) for name in re.findall(r"[?&]table=([^&]*)", url)]
    url = re.sub(r"(?<=[?&])table=[^&]*&?", "", url).rstrip("?&")
    url = re.sub(r"^\w+(\+\w+)?:", "postgresql:", url)  # SQLAlchemy's URLs name a driver
    with _connect(url) as connection:
        tables = tables or sorted(name for (name,) in connection.execute(_TABLES))
        if len(tables) != 1:
            raise InputError(f"add table=NAME to the URL's query; tables with vectors: {listed(tables)}")
        names, identifiers, type_names, relations, keys = zip(*connection.execute(_COLUMNS, tables))
        quoted, types = dict(zip(names, identifiers)), dict(zip(names, type_names))
        kinds = {name: Kind.FLOAT_LIST if types[name] in _VECTORS else Kind.OTHER for name in names}
        layout = choose_layout(kinds, request, names[keys.index(True)] if any(keys) else None)
        vector = layout.vector[0]
        if types[vector] not in _VECTORS:
            raise InputError(f"the column {vector!r} is {types[vector]}, not vector or halfvec")
    fields = [name for name in layout.metadata if types[name] not in _VECTORS]
    key = "NULL::int"
    if layout.id is not None:
        key = quoted[layout.id] + ("" if types[layout.id] in ("int2", "int4", "int8") else "::text")
    columns = [quoted[vector], key, *(f"to_jsonb({quoted[name]})" for name in fields)]
    query = f"SELECT {', '.join(columns)} FROM {relations[0]}" + (" ORDER BY 2" if layout.id else "")

    def batches() -> Iterator[Batch]:
        with _connect(url) as connection, connection.cursor("bitsieve", binary=True) as cursor:
            cursor.itersize = 1000
            for start, rows in grouped(cursor.execute(query), lambda row: len(row[0] or b"")):
                vectors = [
                    row[0] and np.frombuffer(row[0], _VECTORS[types[vector]], offset=4) for row in rows
                ]
                ids = None if layout.id is None else as_ids([row[1] for row in rows], start)
                metadata = [unwrapped(dict(zip(fields, row[2:]))) or None for row in rows]
                yield Batch(as_matrix(vectors, start), ids, metadata if fields else None)

    return Source(batches)
