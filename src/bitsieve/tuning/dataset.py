"""What was tuned, as a report names it."""

from collections.abc import Sequence
from dataclasses import dataclass

from bitsieve.relevance.judgments import Ids


@dataclass(frozen=True, eq=False)
class Dataset:
    ids: Ids
    query_ids: Ids
    dim: int
    metric: str = "cosine"
    name: str = ""
    synthetic: bool = False
    texts: Sequence[str] | None = None  # by row, shown beside results
    query_texts: Sequence[str] | None = None
    swept_rows: int | None = None
    vectors_path: str = "VECTORS"  # this and the rest go into the command that builds the plan
    ids_path: str | None = None
    plan_path: str | None = None
    vector_column: str | None = None
    id_column: str | None = None
    build_from: Sequence[str] = ()  # words to use in place of the vectors, ids and columns
