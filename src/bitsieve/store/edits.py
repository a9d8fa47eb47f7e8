"""Changes to a table. Each writes any files that it needs and returns the table to commit."""

import itertools
import json
from collections.abc import Iterable, Iterator

import numpy as np

from bitsieve.store import metadata
from bitsieve.store.catalog import LogEntry
from bitsieve.store.records import RecordFormat
from bitsieve.store.segment import Description, Piece, Segment, write_segment
from bitsieve.store.table import Table, clear_bits
from bitsieve.threads import row_spans

# A write that fits goes into the catalog's log and costs one sync; a segment costs four or five.
LOG_BYTES = 1 << 20
_LOG_ENTRIES = 128
_MERGE_WIDTH = 6  # how many segments of one size make one of the next


def _pieces(table: Table, segment: Segment, rows: np.ndarray) -> Iterator[Piece]:
    return (segment.piece(rows[span]) for span in row_spans(len(rows), table.dim, chunks=4))


def _entry_bytes(entry: LogEntry) -> int:
    return len(entry.records) + len(entry.metadata) + len(entry.deleted) + len(entry.ids)


def log_write(table: Table, space: str, version: int, piece: Piece | None, deleted: np.ndarray) -> Table:
    """Delete live rows and append a few."""
    added = len(piece.ids) if piece else 0
    entry = LogEntry(
        space,
        len(table.log),
        version,
        deleted.astype("<u4").tobytes(),
        json.dumps(piece.ids.to_pylist() if piece else []).encode(),
        piece.records.tobytes() if piece and piece.records is not None else b"",
        metadata.to_bytes(piece.metadata if piece else None).to_pybytes(),
    )
    log = (*table.log, entry)
    table = table.changed(log, log=len(log), rows=table.rows + added, live=table.live + added - len(deleted))
    return (
        flush(table, version)
        if len(log) >= _LOG_ENTRIES or sum(map(_entry_bytes, log)) > LOG_BYTES
        else table
    )


def flush(
    table: Table, version: int, added: Description | None = None, deleted: np.ndarray | None = None
) -> Table:
    """Move the log into files; then delete live rows and append a written segment, if given."""
    if not table.log and added is None:
        return table
    segments, state = list(table.state["segments"]), {"log": 0, "log_from": version}
    if table.tail.count:
        pieces = _pieces(table, table.tail, np.arange(table.tail.count))
        segments.append(write_segment(table.folder, pieces, table.format))
    gone = 0 if deleted is None else len(deleted)
    if gone or any(entry.deleted for entry in table.log):
        bits = (
            np.full(table.rows // 8 + 1, 255, np.uint8) if table.live_bits is None else table.live_bits.copy()
        )
        if deleted is not None:
            clear_bits(bits, deleted)
        state["dead"] = table.folder.write_arrays("dead", {"live": bits})  # type: ignore[assignment]
    count = added["count"] if added else 0
    segments += [added] if added else []
    return table.changed(
        (), segments=segments, rows=table.rows + count, live=table.live + count - gone, **state
    )


def _rewrite(
    table: Table, parts: Iterable[tuple[Segment, np.ndarray]], format: RecordFormat | None
) -> Description:
    def converted(segment: Segment, piece: Piece) -> Piece:
        if format and segment.format and piece.records is not None and segment.format.name != format.name:
            return piece._replace(records=format.encode(segment.format.decode(piece.records)))
        return piece

    pieces = (converted(segment, piece) for segment, rows in parts for piece in _pieces(table, segment, rows))
    return write_segment(table.folder, pieces, format)


def merge_small(table: Table) -> Table:
    """Join the newest segments once they are several times their largest. Row numbers stay."""
    stored = list(
        itertools.takewhile(lambda s: bool(s.format) == bool(table.stored[-1].format), table.stored[::-1])
    )
    counts = np.array([segment.count for segment in stored], np.int64)
    worth = (np.cumsum(counts) >= _MERGE_WIDTH * np.maximum.accumulate(counts) * 0.8) & (
        np.arange(len(counts)) > 0
    )
    if not worth.any():
        return table
    joined = stored[: np.flatnonzero(worth)[-1] + 1][::-1]
    merged = _rewrite(table, [(segment, np.arange(segment.count)) for segment in joined], joined[0].format)
    return table.changed(segments=[*table.state["segments"][: -len(joined)], merged])


def purge(table: Table) -> Table:
    """Rewrite a flushed table without its deleted rows, in its plan's format. Rows are renumbered."""
    parts = [(segment, rows) for segment, _, rows in table.by_segment(table.live_rows())]
    groups = itertools.groupby(parts, key=lambda part: bool(part[0].format))
    segments = [_rewrite(table, group, table.format if has_rows else None) for has_rows, group in groups]
    table = table.changed(segments=segments, rows=table.live, dead=None)
    return table.changed(
        keys=sorted({key for each in table.stored for key in metadata.keys_in(each.metadata)})
    )


def drop_originals(table: Table) -> Table:
    return table.changed(
        segments=[{**segment, "rows": None, "format": None} for segment in table.state["segments"]]
    )
