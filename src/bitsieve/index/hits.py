"""What a search returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(slots=True, eq=False)
class Hits:
    """Best first: 1-D for one query and 2-D for a batch. `metadata` and `vectors` come on request."""

    ids: np.ndarray
    scores: np.ndarray
    metadata: list[Any] | None = None
    vectors: np.ndarray | None = None
