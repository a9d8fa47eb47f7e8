"""Make the data, the true neighbours and the peers' indexes. Finished steps are skipped."""

from argparse import Namespace

from benchmarks import peers, sweep
from benchmarks.datasets import Dataset
from benchmarks.measure import isolated
from benchmarks.report import note


def _truth(data: Dataset) -> int:
    return len(data.truth)


def _extra(benchmark: str, data: Dataset) -> None:
    if benchmark == "scan":
        from benchmarks import scan_peers

        for name in scan_peers.FACTORIES:
            scan_peers.faiss_index(name, data)
    else:
        from benchmarks import lance, metadata

        lance.table_path(data, **metadata.columns(data))


def run(args: Namespace) -> None:
    data, failed = args.data, []
    isolated(_truth, data)
    for benchmark in args.also:
        isolated(_extra, benchmark, data)
        note(f"{data.name}: peers of {benchmark} built")
    for name in args.peers:
        try:
            record = peers.built(name, data) or isolated(peers.build_and_save, name, data)
            note(f"{data.name} {name}: built {record}")
            isolated(sweep.settings, name, data)
            note(f"{data.name} {name}: tuned")
        except Exception as error:  # one broken peer must not cost the hour that the others take
            note(f"{data.name} {name}: failed with {error!r}")
            failed.append(name)
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}")
