"""Prometheus's view: the same whichever worker is asked."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from bitsieve.server.counters import BOUNDS, KINDS, STEPS

_GAUGES = {  # a figure's name: the gauge's, and its help
    "recall": ("recall", "Recall of sampled live queries against exact search."),
    "shortlist_recall": ("shortlist_recall", "Share of their true neighbours that reached the shortlist."),
    "recall_error": ("recall_standard_error", "Standard error of bitsieve_recall."),
    "recall_queries": ("recall_queries", "Queries behind bitsieve_recall."),
    "recall_exact": ("recall_exact", "0 while a deep search stands in for the first exact pass."),
    "recall_time": ("recall_timestamp_seconds", "When bitsieve_recall was last measured."),
    "ndcg": ("ndcg", "nDCG@10 of the judged queries."),
    "drift": ("drift", "Share of the rows written since the fit that lie outside what it saw."),
    "unfitted": ("unfitted", "Share of the rows that were written since the fit."),
    "rows": ("rows", "Live rows."),
    "ram_bytes": ("ram_bytes", "What searches keep resident."),
    "disk_bytes": ("disk_bytes", "Size of the index's files."),
    "done": ("migration_done", "Rows that have a vector of both models."),
    "pending": ("migration_pending", "Rows that lack one."),
}
_COUNTERS = {
    "queries": ("queries", "Queries searched."),
    "batches": ("batches", "Calls that took them into the engine."),
    "cpu_seconds": ("monitor_cpu_seconds", "CPU time of the quality monitor."),
    "bytes_read": ("monitor_read_bytes", "Stored rows that the quality monitor has read."),
}


@dataclass
class Reading(Collector):
    totals: Any
    figures: dict[str, Any]
    info: dict[str, Any]

    def collect(self) -> Iterator[Metric]:
        totals = self.totals
        values = self.figures | self.info | (self.info.get("migration") or {})
        values |= {name: totals[name] for name in ("queries", "batches")}
        for family, table in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS)):
            for key, (name, text) in table.items():
                if values.get(key) is not None:
                    yield family(f"bitsieve_{name}", text, float(values[key]))
        requests = CounterMetricFamily("bitsieve_requests", "Requests answered.", labels=["kind", "status"])
        for kind, status in np.argwhere(totals["statuses"]):
            requests.add_metric([KINDS[kind], str(status)], totals["statuses"][kind, status])
        yield requests
        below = np.cumsum(totals["latencies"])
        buckets = [(f"{bound:.6g}", count) for bound, count in list(zip(BOUNDS, below))[::STEPS]]
        yield HistogramMetricFamily(
            "bitsieve_search_seconds",
            "Time to answer a search request.",
            buckets=[*buckets, ("+Inf", below[-1])],
            sum_value=totals["seconds"],
        )
