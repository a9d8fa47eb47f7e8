"""The `bitsieve` command. Commands import the engine inside their bodies, so that `--help` is quick."""

import atexit
import gc
import io
import os
import sys
import warnings

import typer

from bitsieve.cli import clustering, inspecting, migrating, searching, serving, tuning, writing
from bitsieve.errors import Error

app = typer.Typer(
    help="A vector index 32x smaller in RAM, tuned by what your users find.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    tuning.demo,
    tuning.tune,
    writing.build,
    writing.create,
    searching.search,
    writing.add,
    writing.upsert,
    writing.delete,
    inspecting.get,
    inspecting.info,
    inspecting.check,
    writing.compact,
    writing.recompress,
    writing.calibrate,
    serving.serve,
):
    app.command()(command)
app.command("eval")(tuning.evaluate)
app.add_typer(migrating.app, name="migrate")
app.add_typer(clustering.app, name="cluster")


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):  # stored text may lie outside the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    # Loading Numba makes many objects that never become garbage, and scanning them slows every start.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (Error, OSError) as error:
        sys.exit(f"error: {error}")
