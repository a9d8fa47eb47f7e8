"""Recall against speed, and quality against bytes, from saved results."""

from argparse import Namespace

from matplotlib.figure import Figure

from benchmarks import peers, report, sweep
from benchmarks.datasets import FULL_ROWS
from benchmarks.report import Row

TICKS = (0.9, 0.95, 0.98, 0.99, 0.995)
SIZES = (16, 32, 64, 128, 256, 512)
TITLES = {"single": "One query a call", "batch": "A batch of 1,000"}


def draw(results: Row, title: str) -> Figure:
    figure = Figure(figsize=(13, 6.5), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for panel, mode in zip(panels, sweep.MODES):
        for name, curve in results["curves"].items():
            points = sweep.frontier(curve["points"], mode)
            if name in peers.PEERS:
                style = {"color": f"C{list(peers.PEERS).index(name)}", "linewidth": 1.2}
            else:
                style = {"color": "black", "linewidth": 2.5, "linestyle": "-" if name == "bitsieve" else "--"}
            ram, total = curve["ram_bytes"] / 1e6, curve["total_bytes"] / 1e6
            label = f"{name}: {ram:,.0f} MB in RAM, {total:,.0f} MB in all"
            recalls = [min(point["recall"], 0.999) for point in points]
            panel.plot(recalls, [point[mode] for point in points], marker=".", label=label, **style)
        panel.set(xscale="logit", yscale="log", xlim=(0.85, 0.997), xlabel="recall@10", title=TITLES[mode])
        panel.set_xticks(TICKS, [str(tick) for tick in TICKS])
        panel.set_xticks([], minor=True)
        panel.grid(which="both", alpha=0.25)
    panels[0].set_ylabel("queries a second")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(f"{title}, {results['rows']:,} x {results['dim']}: one thread, warm page cache")
    return figure


def draw_codes(results: dict[str, list[Row]]) -> Figure:
    charts = [
        (name, measure)
        for measure in ("recall", "nDCG share")
        for name in results
        if measure in results[name][0]
    ]
    figure, lines = Figure(figsize=(13, 3.4 * -(-len(charts) // 4)), layout="constrained"), {}
    codes = list(dict.fromkeys(row["code"] for rows in results.values() for row in rows))
    for number, (name, measure) in enumerate(charts, 1):
        panel = figure.add_subplot(-(-len(charts) // 4), 4, number, xscale="log", xlabel="bytes a row")
        for colour, code in enumerate(codes):
            if points := sorted((row["bytes"], row[measure]) for row in results[name] if row["code"] == code):
                (lines[code],) = panel.plot(*zip(*points), marker="o", markersize=4, color=f"C{colour}")
        panel.set_xticks(SIZES, [str(size) for size in SIZES])
        panel.set_xticks([], minor=True)
        panel.set_title(f"{name}: {measure}")
        panel.grid(alpha=0.25)
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(lines), frameon=False)
    figure.suptitle("Top 10 by the codes alone, on rows that the codes were not fitted on")
    return figure


def run(args: Namespace) -> None:
    found = {source: results for source in FULL_ROWS if (results := report.load(f"partitioned-{source}"))}
    if not found:
        raise SystemExit("Nothing to draw: run `partitioned` on a full data set first.")
    args.out.mkdir(parents=True, exist_ok=True)
    for source, results in found.items():
        path = args.out / f"recall-speed-{source}.png"
        draw(results, f"The {source} set").savefig(path, dpi=100)
        print(path)
    names = sorted(
        path.stem.removeprefix("codes-") for path in report.path_of("codes").parent.glob("codes-*.json")
    )
    if sets := {name: report.load(f"codes-{name}") for name in names if name != "costs"}:
        draw_codes(sets).savefig(args.out / "codes.png", dpi=100)
