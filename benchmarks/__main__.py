"""Benchmarks of bitsieve against its peers. Results print as tables and are saved in CACHE/results."""

import argparse
import importlib
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from benchmarks import folders
from benchmarks.datasets import Dataset
from benchmarks.peers import PEERS

Options = dict[str, dict[str, Any]]


def some_of(names: Iterable[str], default: str | None = None) -> dict[str, Any]:
    """An option that takes a comma-separated subset of `names`, or "none"."""
    known = list(names)

    def parse(text: str) -> list[str]:
        chosen = [] if text == "none" else text.split(",")
        if unknown := set(chosen) - set(known):
            raise argparse.ArgumentTypeError(f"{', '.join(unknown)}: choose from {', '.join(known)}")
        return chosen

    text = f"some of {', '.join(known)}; or none (default: {default or 'all'})"
    return {"type": parse, "default": default or ",".join(known), "help": text}


def value(kind: Callable[[str], Any], default: Any, text: str) -> dict[str, Any]:
    return {"type": kind, "default": default, "help": f"{text} (default: {default})"}


def flag(text: str) -> dict[str, Any]:
    return {"action": "store_true", "help": text}


def data(default: str) -> Options:
    return {
        "--data": value(Dataset.named, default, "dictionary, generated, or a prefix like generated-20000")
    }


OURS = {
    "--plan": value(json.loads, "{}", "Plan fields to override, as JSON"),
    "--rebuild": flag("rebuild our cached indexes; needed after a change to how they are built"),
}
BUDGET = {"--budget": value(float, 0.5, "seconds to spend repeating each timing")}
COMMANDS: dict[str, tuple[str, Options]] = {
    "prepare": (
        "make data, true neighbours and peers' indexes; resumable",
        data("dictionary") | {"--peers": some_of(PEERS), "--also": some_of(["scan", "live"], "none")},
    ),
    "resemblance": ("compare the generated rows with real ones", {}),
    "scan": (
        "full scans and encoding",
        data("generated")
        | OURS
        | BUDGET
        | {
            "--parts": some_of(["int8", "binary", "rabitq", "pq", "encode", "known"]),
            "--batch": value(int, 64, "queries in a batch"),
        },
    ),
    "partitioned": (
        "speed at recall 0.95 and 0.99",
        data("dictionary")
        | OURS
        | BUDGET
        | {
            "--peers": some_of(PEERS),
            "--ours": some_of(["float32", "int8"]),
            "--reuse": flag("take the peers' timings from the last run"),
            "--retune": flag("sweep the peers' search settings again"),
            "--build": flag("time fresh builds: ours and the --builders"),
            "--builders": some_of(PEERS, "rabitq-ivf"),
        },
    ),
    "codes": (
        "recall and nDCG for the bytes",
        {
            "--sets": some_of(["scifact", "squad", "dictionary-1024", "minilm"]),
            "--more": {"type": Path, "nargs": "*", "default": [], "help": "folders laid out like those"},
            "--parts": some_of(["peers", "costs"]),
        },
    ),
    "cold": (
        "rescoring from an evicted page cache",
        data("generated") | OURS | {"--shortlist": value(int, 100, "rows to rescore")},
    ),
    "large": (
        "build and search ten million streamed rows",
        {
            "--plan": OURS["--plan"],
            "--rows": value(int, 10_000_000, "rows to generate"),
            "--truth-only": flag("only cache the true neighbours"),
        },
    ),
    "live": (
        "filters, upserts, string ids and feeding in small batches",
        data("dictionary")
        | OURS
        | BUDGET
        | {
            "--parts": some_of(["filters", "upserts", "ids", "fed"]),
            "--queries": value(int, 500, "queries for each filter"),
            "--fed-rows": value(int, 100_000, "rows to feed"),
            "--fed-batch": value(int, 500, "rows in each batch fed"),
        },
    ),
    "inputs": (
        "file readers and framework adapters",
        BUDGET
        | {
            "--parts": some_of(["readers", "adapters"]),
            "--rows": value(int, 150_000, "rows in each file"),
            "--nodes": value(int, 10_000, "documents behind each adapter"),
        },
    ),
    "cluster": (
        "a cluster on a local Ray against one process, and a sizing table",
        data("generated-200000") | OURS | BUDGET | {"--shards": value(int, 2, "shards")},
    ),
    "serving": (
        "HTTP throughput against FastAPI around faiss; or, with --minutes, a soak",
        data("dictionary")
        | OURS
        | {
            "--seconds": value(float, 2.0, "of load in each round"),
            "--rounds": value(int, 4, "turns that each server gets"),
            "--connections": value(int, 32, "requests in flight"),
            "--minutes": value(float, 0, "instead, mix reads and writes for this long"),
            "--workers": value(int, 1, "of our server in the soak"),
        },
    ),
    "startup": ("time to --help and to a first search", data("dictionary") | OURS),
    "tuning": (
        "the sweep on SciFact and on --data, a loop over faiss, and the demo",
        data("generated") | {"--parts": some_of(["scifact", "faiss", "demo", "large"], "scifact,demo")},
    ),
    "survey": (
        "every feature, interface and shape on untuned data, ranked by its gap to a peer or a limit",
        {
            "--parts": some_of(["shapes", "sizes", "states", "operations", "interfaces", "readers"]),
            "--rows": value(int, 1_000_000, "rows in the large index; states use a tenth, shapes half that"),
            "--budget": value(float, 0.2, "seconds to spend repeating each timing"),
        },
    ),
    "plots": (
        "draw the last results of partitioned and codes",
        {"--out": value(Path, folders.CHECKOUT / "docs" / "img", "folder for the PNG files")},
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (summary, options) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("--cache", help="cache folder (default: $BITSIEVE_BENCH_CACHE or .bench)")
        for option, settings in options.items():
            command.add_argument(option, **settings)
    args = parser.parse_args()
    if args.cache:
        os.environ["BITSIEVE_BENCH_CACHE"] = args.cache
    importlib.import_module(f"benchmarks.{args.command}").run(args)


if __name__ == "__main__":
    main()
