"""Embedding documents and questions with a model that the index remembers."""

from bitsieve.text.collection import embed_collection
from bitsieve.text.embedder import Embedder, embedder_of
from bitsieve.text.indexing import add, build, search, upsert
from bitsieve.text.migrating import migrate

__all__ = ["Embedder", "add", "build", "embed_collection", "embedder_of", "migrate", "search", "upsert"]
