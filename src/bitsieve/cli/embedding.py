"""What the commands do when they are given text."""

import os
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option
from typer.core import TyperGroup

import bitsieve
from bitsieve.cli import options as o
from bitsieve.cli.output import print_fields
from bitsieve.errors import InputError

if TYPE_CHECKING:
    from bitsieve.text import Embedder

Embed = Annotated[
    str | None, Option(metavar="MODEL", help="Embed text with this Hugging Face model or folder.")
]
TextColumn = Annotated[str | None, Option(help="The column that holds the text, or several as title,body.")]
QueryPrompt = Annotated[str | None, Option(help="Put before each query. Default: the model's.")]
DocumentPrompt = Annotated[str | None, Option(help="Put before each document. Default: the model's.")]
Metric = Annotated[str | None, Option(help="cosine, dot or l2. Default: cosine, or the --embed model's.")]
EmbedCache = Annotated[Path | None, Option(help="Keep the embeddings in this file, and reuse those in it.")]


@dataclass(frozen=True)
class TextOptions:
    embed: Embed = None
    text_column: TextColumn = None
    query_prompt: QueryPrompt = None
    document_prompt: DocumentPrompt = None
    embed_cache: EmbedCache = None

    def __post_init__(self) -> None:
        if self.embed is None and (self.query_prompt, self.document_prompt) != (None, None):
            raise InputError("a prompt needs the model that it is for: give --embed")

    def embedder(self) -> "Embedder | None":
        from bitsieve.text import Embedder

        if self.embed is None:
            return None
        return Embedder(self.embed, query_prompt=self.query_prompt, document_prompt=self.document_prompt)

    def arguments(self, vector_column: str | None = None, **others: Any) -> dict[str, Any]:
        """For the functions of `bitsieve.text`."""
        if vector_column is not None:
            raise InputError("--vector-column is for vectors; name the text with --text-column")
        return others | {"embed": self.embedder(), "text_column": self.text_column, "cache": self.embed_cache}

    def applies(self, index: "bitsieve.Index", location: str, vector_column: str | None) -> bool:
        """Whether the file is to be embedded, which an index that was built from text finds out itself."""
        if self.embed is not None or self.text_column is not None:
            return True
        if vector_column is not None or not index.properties:
            return False
        from bitsieve.text.corpus import holds_text

        return holds_text(location, index.dim)

    def build(self, path: Path, source: str, metric: str | None, **options: Any) -> "bitsieve.Index":
        if self.embed is None:
            self._check_unused()
            return bitsieve.build(path, source, metric=metric or "cosine", **options)
        from bitsieve import text

        return text.build(path, source, metric=metric, **self.arguments(**options))

    def _check_unused(self) -> None:
        if self != TextOptions():
            raise InputError("to use text, name the model with --embed")

    def tuning_inputs(self, vectors: str, queries: str | None, **inputs: Any) -> dict[str, Any]:
        """The arguments of `bitsieve.tune` that say what to tune on."""
        if self.embed is None:
            self._check_unused()
            if queries is None:
                raise InputError("give a file of queries too, or --embed for a BEIR folder of text")
            return inputs | {"vectors": vectors, "queries": queries, "metric": inputs["metric"] or "cosine"}
        from bitsieve.text.collection import beir_files, embed_collection

        shown = {name: file for name in ("texts", "query_texts") if (file := inputs.pop(name))}
        found = embed_collection(vectors, queries, progress=True, **self.arguments(**inputs))
        corpus = str(beir_files(vectors)[0]) if queries is None else vectors
        given = asdict(self) | {name: inputs[name] for name in ("ids", "id_column")}
        words = [f"--{name.replace('_', '-')}={value}" for name, value in given.items() if value is not None]
        if inputs["metric"] == "cosine":  # the command names only other metrics, and the model's may be one
            words.append("--metric=cosine")
        return found | shown | {"build_from": [corpus, *words]}

    def write(self, verb: str, index: "bitsieve.Index", source: str, **options: Any) -> Any:
        if not self.applies(index, source, options["vector_column"]):
            return getattr(index, verb)(source, **options)
        from bitsieve import text

        return getattr(text, verb)(index, source, progress=True, **self.arguments(**options))


def quiet_loading() -> None:
    """A model's loading bars would bury the answer to one question."""
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


class EmbedByDefault(TyperGroup):
    """Reads `migrate INDEX --embed MODEL` as the `embed` step."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        bare = any(word.partition("=")[0] == "--embed" for word in args) and args[0] not in self.commands
        return super().parse_args(ctx, ["embed", *args] if bare else args)


@o.takes_plan
def migrate(
    plan: Any,
    path: o.IndexPath,
    embed: Annotated[str, Option(metavar="MODEL", help="The new Hugging Face model or folder.")],
    text_column: TextColumn = None,
    query_prompt: QueryPrompt = None,
    document_prompt: DocumentPrompt = None,
    swap: Annotated[bool, Option("--swap/--no-swap", help="Serve the new model when it is done.")] = True,
    threads: o.Threads = None,
    as_json: o.Json = False,
) -> None:
    """Embed the index's own text with a new model, then swap. Run it again to resume.

    Example: bitsieve migrate docs.idx --embed intfloat/e5-small-v2
    """
    from bitsieve import text

    embedder = text.Embedder(embed, query_prompt=query_prompt, document_prompt=document_prompt)
    with o.open_index(path, threads=threads) as index:
        migration = text.migrate(
            index, embedder, text_column=text_column, plan=plan or None, swap=swap, progress=True
        )
        print_fields(migration.info(), as_json)
    if swap:
        print("The old vectors stay for `migrate rollback`; `migrate finish` drops them", file=sys.stderr)
