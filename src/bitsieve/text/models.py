"""Loading sentence-transformers models from the Hugging Face hub or a folder: weights only, never code."""

import functools
import hashlib
import os
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xxhash

from bitsieve.errors import InputError
from bitsieve.extras import require

_MODEL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.safetensors"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*"]
_METRICS = {"dot": "dot", "euclidean": "l2"}

# Prompts that these models were trained with, but that only their model cards state.
_UNDECLARED_PROMPTS = {
    r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?": {
        "query": "query: ",
        "document": "passage: ",
    },
    r"bge-(small|base|large)-en(-v1\.5)?|mxbai-embed-large-v1": {
        "query": "Represent this sentence for searching relevant passages: "
    },
}


@dataclass(frozen=True)
class Model:
    encode: Callable[[list[str], str, str], Any]  # texts, "query" or "document", prompt
    prompts: dict[str, str] = field(default_factory=dict)
    revision: str | None = None  # the hub's commit, or a digest of a folder's weights
    metric: str = "cosine"


def canonical_name(model: Any) -> str:
    """A hub name as given, or a folder's absolute path, which still holds from another directory."""
    if not isinstance(model, str | os.PathLike) or not os.fspath(model):
        raise InputError(f"embed takes a model's name, its folder or a function, not {model!r:.60}")
    folder = Path(model).expanduser()
    if isinstance(model, os.PathLike) or model.startswith((".", "~")) or folder.is_dir():
        return str(folder.resolve())
    return model


_loading = threading.Lock()


def load(location: str, revision: str | None) -> Model:
    with _loading:
        try:
            folder = _download(location, revision)
            return _load(
                folder, location, max(file.stat().st_mtime_ns for file in [folder, *folder.iterdir()])
            )
        except (OSError, ValueError) as error:
            raise InputError(f"the model {location!r} cannot be loaded: {error}") from error


def _download(location: str, revision: str | None) -> Path:
    if os.path.isabs(location):
        return Path(location)
    require("sentence_transformers", "text")
    return _snapshot(location if "/" in location else f"sentence-transformers/{location}", revision)


@functools.cache
def _snapshot(repository: str, revision: str | None) -> Path:
    download = require("huggingface_hub", "text").snapshot_download
    return Path(
        download(repository, revision=revision, allow_patterns=_MODEL_FILES, ignore_patterns=_OTHER_RUNTIMES)
    )


@functools.lru_cache(maxsize=2)  # the two models of a migration
def _load(folder: Path, location: str, modified: int) -> Model:
    for weights in folder.rglob("pytorch_model*.bin"):
        if not any(weights.parent.glob("model*.safetensors")):
            raise InputError(f"{weights} is a pickle, which can run code; save the model as safetensors")
    model = require("sentence_transformers", "text").SentenceTransformer(
        str(folder), trust_remote_code=False, local_files_only=True, model_kwargs={"use_safetensors": True}
    )
    busy = threading.Lock()  # a fast tokenizer cannot be used by two threads at once

    def encode(texts: list[str], role: str, prompt: str) -> Any:
        with busy:
            return getattr(model, f"encode_{role}")(texts, prompt=prompt, show_progress_bar=False)

    revision = _weights_digest(folder) if os.path.isabs(location) else folder.name
    return Model(
        encode, _prompts(model, location), revision, _METRICS.get(model.similarity_fn_name, "cosine")
    )


def _weights_digest(folder: Path) -> str:
    """Of the model and its modules, but not of the checkpoints that a trainer leaves beside them."""
    digest: Any = xxhash.xxh3_64()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("[0-9]*_*/**/*.safetensors")]):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def _prompts(model: Any, location: str) -> dict[str, str]:
    def declared(*names: str) -> str:
        return next(filter(None, map(model.prompts.get, names)), "")

    prompts = {"query": declared("query"), "document": declared("document", "passage", "corpus")}
    if not any(prompts.values()):  # beside a query prompt, the default may be that prompt again
        prompts = dict.fromkeys(prompts, declared(model.default_prompt_name))
    name = os.path.basename(location).lower()
    known = (stated for pattern, stated in _UNDECLARED_PROMPTS.items() if re.fullmatch(pattern, name))
    return prompts if any(prompts.values()) else next(known, prompts)
