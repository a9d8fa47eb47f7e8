"""`Embedder`: a model or a function that turns texts into vectors, and how an index remembers it."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bitsieve.errors import InputError, ModelError
from bitsieve.readers import read_matrix
from bitsieve.readers.buffers import is_unicode
from bitsieve.text.models import Model, canonical_name, load

if TYPE_CHECKING:
    from bitsieve.index.index import Index

PROPERTY = "embedder"
_PROBE = "The quick brown fox jumps over the lazy dog."
_PROBE_VALUES = 32
_PROBE_TOLERANCE = 0.1  # half precision moves a vector by a few percent, another model by over 100%

Description = Mapping[str, Any]


class Embedder:
    """`model` is a Hugging Face name, a folder, or a function from a list of texts to their vectors.

    Prompts default to the model's own. A model is loaded when it is first needed.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Callable[[list[str]], Any],
        *,
        name: str | None = None,
        query_prompt: str | None = None,
        document_prompt: str | None = None,
    ) -> None:
        self._source = model if callable(model) else canonical_name(model)
        self._location = None if callable(self._source) else self._source
        self.name: str = name or self._location or getattr(model, "__name__", None) or type(model).__name__
        self._prompts = {"query": query_prompt, "document": document_prompt}
        self._expected: Description | None = None

    def queries(self, texts: Iterable[str]) -> np.ndarray:
        """(n, dim) float32."""
        texts = _checked(texts)
        if blank := [row for row, text in enumerate(texts) if not text.strip()]:
            raise InputError(f"query {blank[0]} is empty")
        return self._embed(texts, "query")

    def documents(self, texts: Iterable[str]) -> np.ndarray:
        """(n, dim) float32."""
        return self._embed(_checked(texts), "document")

    @property
    def dim(self) -> int:
        return self.description["dim"]

    @property
    def metric(self) -> str:
        """The similarity that the model was trained for."""
        return self._model.metric

    @functools.cached_property
    def description(self) -> Description:
        """JSON that says how to load this embedder again, and how to tell it from any other."""
        probe = self._run([_PROBE], "document")[0]
        description = {
            "name": self.name,
            "location": self._location,
            "revision": self._model.revision,
            "prompts": {role: self._prompt(role) for role in self._prompts},
            "dim": len(probe),
            "probe": [float(f"{value:.4g}") for value in probe[:_PROBE_VALUES]],
        }
        if self._expected is not None and not same_vectors(description, self._expected):
            raise ModelError(
                f"{self.name!r} does not give the vectors that {self._expected['name']!r} gave when they "
                "were stored; use that model, or move to this one with `migrate`"
            )
        return description

    def continuing(self, stored: Description) -> "Embedder":
        """This model with the stored prompts and revision. It refuses to work if its vectors differ."""
        prompts = {
            f"{role}_prompt": stored["prompts"][role] if prompt is None else prompt
            for role, prompt in self._prompts.items()
        }
        embedder = Embedder(self._source, name=self.name, **prompts)
        embedder._expected = stored
        return embedder

    @functools.cached_property
    def _model(self) -> Model:
        if callable(function := self._source):
            return Model(lambda texts, role, prompt: function([prompt + text for text in texts]))
        stored = self._expected or {}
        revision = stored["revision"] if stored.get("location") == self._location else None
        return load(str(self._location), revision)

    def _prompt(self, role: str) -> str:
        given = self._prompts[role]
        return self._model.prompts.get(role, "") if given is None else given

    def _embed(self, texts: list[str], role: str) -> np.ndarray:
        dim = self.dim
        vectors = self._run(texts, role) if texts else np.empty((0, dim), np.float32)
        if vectors.shape[1] != dim:
            raise InputError(f"{self.name!r} gave vectors of {dim} dimensions, then of {vectors.shape[1]}")
        return vectors

    def _run(self, texts: list[str], role: str) -> np.ndarray:
        result = self._model.encode(texts, role, self._prompt(role))
        if isinstance(result, str) or (isinstance(result, list) and any(isinstance(x, str) for x in result)):
            raise InputError(f"{self.name!r} must return vectors, not text")
        vectors = read_matrix(result)
        if len(vectors) != len(texts):
            raise InputError(f"{self.name!r} gave {len(vectors)} vectors for {len(texts)} texts")
        return vectors

    def __repr__(self) -> str:
        return f"<bitsieve.text.Embedder {self.name!r}>"


def same_vectors(one: Description, other: Description) -> bool:
    """Whether two embedders agree, whatever their names: folders move, and models are overwritten."""
    if one["dim"] != other["dim"] or one["prompts"]["document"] != other["prompts"]["document"]:
        return False
    if one["location"] == other["location"] and one["revision"] != other["revision"]:
        return False  # a little fine-tuning may move the probe no further than rounding does
    distance = np.linalg.norm(np.subtract(one["probe"], other["probe"]))
    return bool(distance <= _PROBE_TOLERANCE * np.linalg.norm(other["probe"]))


def _checked(texts: Iterable[str]) -> list[str]:
    texts = [texts] if isinstance(texts, str) else list(texts)
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"text {row} is {type(text).__name__}, not a string")
        if not is_unicode(text):
            raise InputError(f"text {row} is not valid Unicode")
    return texts


def as_embedder(embed: Any) -> Embedder:
    return embed if isinstance(embed, Embedder) else Embedder(embed)


def embedder_of(index: "Index") -> Embedder | None:
    """The model that the index remembers. None if it was built from vectors or with a function."""
    stored = index.properties.get(PROPERTY)
    return Embedder(stored["location"]).continuing(stored) if stored and stored["location"] else None


def embedder_for(index: "Index", embed: Any = None) -> Embedder:
    """`embed`, if it suits the index, or else the index's own."""
    stored = index.properties.get(PROPERTY)
    if embed is None:
        if embedder := embedder_of(index):
            return embedder
        source = f"with the function {stored['name']!r}" if stored else "from vectors"
        raise InputError(f"{index.path} was built {source}, so say how to embed text with embed (--embed)")
    embedder = as_embedder(embed)
    if stored:
        return embedder.continuing(stored)
    if index.model is not None and _last_part(index.model) != _last_part(embedder.name):
        raise ModelError(f"{index.path} holds vectors of model {index.model!r}, not of {embedder.name!r}")
    if embedder.dim != index.dim:
        raise ModelError(f"{embedder.name!r} gives {embedder.dim} dimensions, but the index has {index.dim}")
    return embedder


def _last_part(name: str) -> str:
    return os.path.basename(name).casefold()
