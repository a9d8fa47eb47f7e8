"""Texts to show beside ids in the report."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bitsieve.errors import InputError
from bitsieve.readers.disk import reading
from bitsieve.readers.records import json_values
from bitsieve.relevance.judgments import Ids
from bitsieve.tuning.losses import EXCERPT


def texts_for(ids: Ids, texts: Any, option: str) -> Sequence[str] | None:
    """By row, from a list in that order, a dict by id, or JSON Lines with `_id` (or `id`) and `text`."""
    if texts is None:
        return None
    if isinstance(texts, str | os.PathLike):
        texts = _read(Path(texts).expanduser())
    if isinstance(texts, Mapping):
        named = {str(name): text for name, text in texts.items()}
        return [named.get(str(name), "") for name in ids]
    if len(texts := list(texts)) != len(ids):
        raise InputError(f"{option} has {len(texts)} texts for {len(ids)} vectors")
    return texts


def _read(path: Path) -> dict[Any, str]:
    found = {}
    with reading(path):
        for row, record in enumerate(json_values(path)):
            if not isinstance(record, dict) or "text" not in record:
                raise InputError(f"record {row} has no text field")
            text = ": ".join(str(record[field]) for field in ("title", "text") if record.get(field))
            found[str(record.get("_id", record.get("id", row)))] = text[: EXCERPT + 1]
    return found
