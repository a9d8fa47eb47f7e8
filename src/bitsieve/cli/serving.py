"""The `serve` command."""

import functools
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from bitsieve.cli import options as o
from bitsieve.errors import InputError
from bitsieve.extras import require
from bitsieve.units import parse_bytes

_NEEDED = ("fastapi", "fastapi_swagger", "msgspec", "prometheus_client", "uvicorn")


def serve(
    path: o.IndexPath,
    host: Annotated[
        str, Option(help="The address to listen on. Any but loopback needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    workers: Annotated[int, Option(min=1, max=256, help="Processes, which share one copy of the codes.")] = 1,
    token: Annotated[str | None, Option(envvar="BITSIEVE_TOKEN", help="Require this bearer token.")] = None,
    allow_host: Annotated[list[str] | None, Option(help="A name that clients reach the server by.")] = None,
    read_only: Annotated[bool, Option("--read-only", help="Refuse every write.")] = False,
    max_pending: Annotated[int, Option(help="Searches that a worker holds before it answers 429.")] = 256,
    monitor_cpu: Annotated[float, Option(help="The monitor's share of one core; 0 turns it off.")] = 0.02,
    monitor_disk: Annotated[str, Option(help="What the monitor may read a second.")] = "50MB",
    queries: Annotated[Path | None, Option(help="Vectors of judged queries, to track nDCG.")] = None,
    qrels: Annotated[Path | None, Option(help="Their judgments.")] = None,
    query_ids: Annotated[Path | None, Option(help="Their ids, one a row.")] = None,
    address: Annotated[str | None, Option(help="For a sharded index, the Ray cluster's address.")] = None,
    model: o.Model = None,
    threads: o.Threads = None,
) -> None:
    """Answer searches and writes over HTTP, with a dashboard of recall, latency and size.

    Example: bitsieve serve docs.idx --port 8000
    """
    for module in _NEEDED:
        require(module, "server")
    from bitsieve.server import running
    from bitsieve.server.settings import Settings
    from bitsieve.threads import available

    settings = Settings(
        host=host,
        token=token,
        allowed_hosts=tuple(allow_host or ()),
        read_only=read_only,
        max_pending=max_pending,
        monitor_cpu=monitor_cpu,
        monitor_disk=parse_bytes(monitor_disk),
        queries=queries,
        qrels=qrels,
        query_ids=query_ids,
    )
    if (path / "cluster.json").exists():
        if workers > 1:
            raise InputError("a sharded index already runs in several processes; leave --workers at 1")
        opener = functools.partial(_open_cluster, path, address=address, model=model, threads=threads)
    elif address:
        raise InputError(f"--address is for a sharded index, and {path} has no cluster.json")
    else:
        share = max(1, available() // workers) if threads is None else threads
        opener = functools.partial(_open_index, path, model=model, threads=share)
    running.serve(opener, settings, port, workers)


def _open_index(path: Path, **options: Any) -> Any:
    import bitsieve

    return bitsieve.open(path, progress=False, **options)


def _open_cluster(path: Path, **options: Any) -> Any:
    from bitsieve import cluster

    return cluster.open(path, **options)
