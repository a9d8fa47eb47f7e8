"""Text in, text out: embedding documents and questions with a model that the index remembers."""

from bitsieve.text.embedder import Embedder, embedder_of

__all__ = ["Embedder", "embedder_of"]
