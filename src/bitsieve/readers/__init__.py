"""Users' files and objects, as batches of vectors, ids and metadata.

Importing this package loads only NumPy and base PyArrow. A format's library loads with its first file.
"""

from bitsieve.readers.batch import Batch, Source
from bitsieve.readers.lists import read_ids
from bitsieve.readers.qrels import read_qrels
from bitsieve.readers.sources import read, read_matrix
from bitsieve.readers.urls import redact

__all__ = ["Batch", "Source", "read", "read_ids", "read_matrix", "read_qrels", "redact"]
