"""Which shard owns an id, and rows in the form in which they travel there."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from bitsieve.errors import InputError
from bitsieve.index.validation import check_id_type, check_new_ids, check_vectors, id_type
from bitsieve.index.writes import NewRows
from bitsieve.readers.buffers import int_array
from bitsieve.store import metadata
from bitsieve.store.ids import keys_of, to_numpy


def places_by_shard(ids: pa.Array, shards: int) -> dict[int, np.ndarray]:
    """For each shard that owns some of `ids`, their positions. The hash is part of the format."""
    # SplitMix64's finaliser, so that ids with a stride still spread evenly.
    keys = keys_of(ids).view(np.uint64)
    keys = (keys ^ keys >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    owners = (keys ^ keys >> np.uint64(31)) % np.uint64(shards)
    order = np.argsort(owners, kind="stable")
    numbers, starts = np.unique(owners[order], return_index=True)
    return dict(zip(numbers.tolist(), np.split(order, starts[1:])))


def checked(
    batches: Iterable[NewRows], metric: str, first_id: int | None, dim: int | None = None
) -> Iterator[NewRows]:
    """Refuse bad rows while their numbers are still the user's. Rows without ids count from `first_id`."""
    row, kind = 0, None
    for vectors, ids, columns in batches:
        dim = dim or vectors.shape[1]
        check_vectors(vectors, dim, metric, row)
        if ids is None:
            if first_id is None or first_id + row + len(vectors) > 2**63:
                raise InputError("these rows need ids; give ids or id_column")
            ids = int_array(first_id + row + np.arange(len(vectors)))
        check_id_type(ids, kind)
        check_new_ids(ids, row)
        row, kind = row + len(vectors), id_type(ids)
        yield NewRows(vectors, ids, columns)


def check_distinct(ids: pa.Array) -> None:
    if len(ids.unique()) < len(ids):
        values, counts = np.unique(to_numpy(ids), return_counts=True)
        raise InputError(f"id {values[counts > 1].tolist()[0]!r} is given twice")


def split(batches: list[NewRows], shards: int) -> Iterator[tuple[int, pa.Buffer, int]]:
    """Each shard's number, its rows packed, and their count."""
    vectors = np.concatenate([batch.vectors for batch in batches])
    ids = pa.concat_arrays([batch.ids for batch in batches])
    columns = metadata.concatenate([(batch.columns, len(batch.vectors)) for batch in batches])
    for number, places in places_by_shard(ids, shards).items():
        chosen, values = int_array(places), pa.array(vectors[places].ravel())
        fields = {
            "vector": pa.FixedSizeListArray.from_arrays(values, vectors.shape[1]),
            "id": ids.take(chosen),
        }
        if columns is not None:  # their names hold a colon, so they cannot clash
            fields |= {name: columns[name].take(chosen) for name in columns.column_names}
        yield number, metadata.to_bytes(pa.table(fields)), len(places)


def unpack(packed: pa.Buffer) -> NewRows:
    table = pa.ipc.open_stream(packed).read_all()
    vectors = table["vector"].chunk(0).flatten().to_numpy().reshape(len(table), -1)
    columns = table.drop_columns(["vector", "id"])
    return NewRows(vectors, table["id"].chunk(0), columns if columns.num_columns else None)
