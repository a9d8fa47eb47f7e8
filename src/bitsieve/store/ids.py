"""A segment's ids, and the sorted keys that find a row by its id."""

import functools

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from bitsieve.readers.buffers import int_array, numbers
from bitsieve.threads import spans

_HASHED_AT_ONCE = 65536


def text_of(ids: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of string ids, and where each starts in them."""
    offsets = np.frombuffer(ids.buffers()[1], np.int64, len(ids) + 1, 8 * ids.offset)
    return np.frombuffer(ids.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def is_text(ids: pa.Array) -> bool:
    return ids.type != pa.int64()


def to_numpy(ids: pa.Array) -> np.ndarray:
    """int64, or an array of `str` objects."""
    return np.array(ids.to_pylist(), object) if is_text(ids) else numbers(ids)


def keys_of(ids: pa.Array) -> np.ndarray:
    """An integer id is its own key, and text is hashed."""
    if not is_text(ids):
        return to_numpy(ids)
    keys, encoded = np.empty(len(ids), np.uint64), ids.view(pa.large_binary())
    for span in spans(len(ids), _HASHED_AT_ONCE):
        keys[span] = list(map(xxh3_64_intdigest, encoded[span].to_pylist()))
    return keys.view(np.int64)


def index_ids(ids: pa.Array) -> dict[str, np.ndarray]:
    """The arrays that `Ids` reads. Integers that count up need only the first."""
    keys = keys_of(ids)
    if (
        not is_text(ids)
        and len(ids)
        and int(keys[-1]) - int(keys[0]) == len(ids) - 1
        and (np.diff(keys) == 1).all()
    ):
        return {"first": keys[:1].copy()}
    order = np.argsort(keys, kind="stable")
    arrays = {"keys": keys[order], "order": order.astype(np.uint32)}
    if not is_text(ids):
        return {"ids": keys, **arrays}
    text, offsets = text_of(ids)
    return {"ids": offsets, "text": text, **arrays}


class Ids:
    def __init__(self, arrays: dict[str, np.ndarray], count: int) -> None:
        self.arrays, self.count = arrays, count

    def integers(self, rows: np.ndarray) -> np.ndarray:
        return self.arrays["first"][0] + rows if "first" in self.arrays else self.arrays["ids"][rows]

    def take(self, rows: np.ndarray) -> pa.Array:
        if "text" not in self.arrays:
            return int_array(self.integers(rows))
        return self._text.take(int_array(rows))

    @functools.cached_property
    def _text(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.arrays["ids"]), pa.py_buffer(self.arrays["text"])]
        return pa.Array.from_buffers(pa.large_string(), self.count, buffers)

    def find(self, ids: pa.Array, keys: np.ndarray) -> np.ndarray:
        """The last row with each id, or -1."""
        rows, (places, found) = np.full(len(keys), -1), self.matches(ids, keys)
        rows[places] = found
        return rows

    def matches(self, ids: pa.Array, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The places in `ids` of those that are here, and the last row with each."""
        if "first" in self.arrays:
            first = int(self.arrays["first"][0])
            places = ((keys >= first) & (keys <= first + self.count - 1)).nonzero()[0]
            return places, keys[places] - first
        stored, order = self.arrays["keys"], self.arrays["order"]
        lasts = stored.searchsorted(keys, "right") - 1  # -1 leads to the largest key, which cannot match
        places = (stored[lasts] == keys).nonzero()[0]
        rows = order[lasts[places]].astype(np.int64)
        if "text" not in self.arrays or len(places) == 0:
            return places, rows
        wanted = ids if len(places) == len(ids) else ids.take(int_array(places))
        if not self.take(rows).equals(wanted):  # two ids share a hash
            for i in np.flatnonzero(to_numpy(self.take(rows)) != to_numpy(wanted)).tolist():
                others = order[stored.searchsorted(keys[places[i]]) : lasts[places[i]]].astype(np.int64)
                rows[i] = others[to_numpy(self.take(others)) == wanted[i].as_py()].max(initial=-1)
        return places[rows >= 0], rows[rows >= 0]

    @property
    def searched_bytes(self) -> int:
        return sum(self.arrays[name].nbytes for name in ("ids", "text") if name in self.arrays)
