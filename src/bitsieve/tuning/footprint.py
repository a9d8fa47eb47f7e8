"""The RAM and disk that a plan needs at any number of rows, as `info()` counts them."""

import numpy as np

from bitsieve.codes.codec import Codec
from bitsieve.codes.partitions import Partitions
from bitsieve.codes.registry import resolve
from bitsieve.kernels.layout import BLOCK_ROWS
from bitsieve.plan import Plan
from bitsieve.store.table import Table
from bitsieve.tuning.trial import Footprint

_ROW_NUMBER_BYTES = 4  # in each slot of a partitioned index
_LIST_BYTES = 32  # where a list starts and ends


def footprints(plan: Plan, codec: Codec, table: Table, rows: int) -> tuple[Footprint, Footprint]:
    """RAM and disk. `codec` is the plan's, fitted on `table` with any number of lists."""
    resolved = resolve(plan, table.dim, rows)
    lists = int(resolved.partitions)
    slot = 4 * codec.words + (_ROW_NUMBER_BYTES if lists else 0)
    codes, padding = slot * (1 + (resolved.spill or 0)), slot * (lists + 1) * BLOCK_ROWS // 2
    fitted = sum(array.nbytes for name, array in codec.state.items() if not name.startswith("lists."))

    few = Partitions.around(np.ones((BLOCK_ROWS, codec.transform.width), np.float32))
    centroids = sum(array.nbytes for array in few.state.values()) * lists // BLOCK_ROWS
    router = few.nbytes * lists // BLOCK_ROWS + _LIST_BYTES * (lists + 1)

    searched_ids = sum(segment.ids.searched_bytes for segment in table.stored) / table.rows
    stored_ids = sum(segment.description["ids"]["size"] for segment in table.stored) / table.rows
    originals = table.format.size if plan.rescore else 0
    shared = fitted + centroids + padding
    return Footprint(codes + searched_ids, shared + router), Footprint(codes + stored_ids + originals, shared)
