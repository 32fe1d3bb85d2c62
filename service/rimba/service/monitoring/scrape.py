"""All workers' numbers as one page of Prometheus text."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.drift import DriftMeter
from rimba.runtime.drift.bins import ABOVE, BELOW, MISSING, UNSEEN_CELL
from rimba.service.monitoring.series import METRICS
from rimba.service.monitoring.store import Reading
from rimba.service.monitoring.window import Window

MAX_BINNED_FEATURES = 100
"""Only a model's most important features have their bins exposed. All have their drift and counts."""

_CELL_NAMES = {BELOW: "below", ABOVE: "above", UNSEEN_CELL: "unseen", MISSING: "missing"}


@dataclass
class _Collected:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return [family for family in self.families if family.samples]


def render(readings: Sequence[Reading], windows: Mapping[str, Window]) -> bytes:
    drift = _DriftFamilies()
    for name, window in sorted(windows.items()):
        drift.add_model(name, window)
    return generate_latest(_Collected([*_counted_families(readings), *vars(drift).values()]))


def _counted_families(readings: Sequence[Reading]) -> Iterator[Metric]:
    found: dict[str, dict[tuple[str, ...], list[Floats]]] = {name: defaultdict(list) for name in METRICS}
    for reading in readings:
        for (name, labels), cells in reading.series.items():
            if reading.alive or METRICS[name].kind != "gauge":
                found[name][labels].append(cells)
    for name, metric in METRICS.items():
        combine: np.ufunc = np.maximum if metric.highest else np.add
        series = {labels: combine.reduce(workers) for labels, workers in sorted(found[name].items())}
        if metric.kind == "histogram":
            histogram = HistogramMetricFamily(name, metric.help, labels=metric.labels)
            bounds = [floatToGoString(bound) for bound in (*metric.buckets, np.inf)]  # type: ignore[no-untyped-call]
            for labels, cells in series.items():
                histogram.add_metric(labels, list(zip(bounds, cells[:-1].cumsum(), strict=True)), cells[-1])
            yield histogram
        else:
            kind = GaugeMetricFamily if metric.kind == "gauge" else CounterMetricFamily
            family = kind(name, metric.help, labels=metric.labels)
            for labels, cells in series.items():
                family.add_metric(labels, cells[0])
            yield family


class _DriftFamilies:
    def __init__(self) -> None:
        model, feature = ["model"], ["model", "feature"]
        feature_bin, prediction_bin = (
            ["model", "version", "feature", "part", "bin"],
            ["model", "version", "bin"],
        )
        self.recent_rows = GaugeMetricFamily("rimba_drift_window_rows", "Rows in the window.", labels=model)
        self.feature_drift = GaugeMetricFamily(
            "rimba_feature_drift",
            "Population stability index of recent rows against training.",
            labels=feature,
        )
        self.prediction_drift = GaugeMetricFamily(
            "rimba_prediction_drift", "The same for predictions, against the held-out ones.", labels=model
        )
        self.missing = CounterMetricFamily("rimba_feature_missing", "Rows with no value.", labels=feature)
        self.unseen = CounterMetricFamily(
            "rimba_feature_unseen", "Rows with a category that training never saw.", labels=feature
        )
        self.out_of_range = CounterMetricFamily(
            "rimba_feature_out_of_range", "Rows beyond the training minimum or maximum.", labels=feature
        )
        self.feature_bins = CounterMetricFamily(
            "rimba_feature_bin_rows", "Rows in a bin.", labels=feature_bin
        )
        self.feature_shares = GaugeMetricFamily(
            "rimba_feature_bin_training_ratio", "The bin's share of the training rows.", labels=feature_bin
        )
        self.prediction_bins = CounterMetricFamily(
            "rimba_prediction_bin_rows", "Predictions in a bin.", labels=prediction_bin
        )
        self.prediction_shares = GaugeMetricFamily(
            "rimba_prediction_bin_training_ratio",
            "The bin's share of the held-out predictions.",
            labels=prediction_bin,
        )

    def add_model(self, name: str, window: Window) -> None:
        all_counts, recent_counts = window.read()
        total, recent = window.meter.report(all_counts), window.meter.report(recent_counts)
        self.recent_rows.add_metric([name], recent.n_rows)
        if recent.prediction is not None:
            self.prediction_drift.add_metric([name], round(recent.prediction, 6))
        for family, values in (
            (self.feature_drift, recent.features),
            (self.missing, total.missing),
            (self.unseen, total.unseen),
            (self.out_of_range, total.out_of_range),
        ):
            for feature, value in values.items():
                family.add_metric([name, feature], round(value, 6))
        self._add_bins([name, str(window.model.version)], window.meter, all_counts)

    def _add_bins(self, labels: list[str], meter: DriftMeter, counts: Array) -> None:
        card, shares = meter.card, meter.training_shares()
        ranked = sorted(card.features, key=lambda feature: -card.importances.get(feature.name, 0))
        exposed = {feature.name for feature in ranked[:MAX_BINNED_FEATURES]} if card.distributions else ()
        for i, (feature, part) in enumerate(meter.columns):
            if feature.name in exposed:
                extra = {"categorical": [UNSEEN_CELL], "numeric": [BELOW, ABOVE]}.get(feature.type, [])
                for cell in sorted({*np.flatnonzero(shares[i] + counts[i]).tolist(), *extra, MISSING}):
                    bin_labels = [*labels, feature.name, part or "", _CELL_NAMES.get(cell, str(cell))]
                    self.feature_bins.add_metric(bin_labels, counts[i, cell])
                    self.feature_shares.add_metric(bin_labels, shares[i, cell])
        if shares[-1].any():
            predicted = counts[len(meter.columns)]
            for cell in np.flatnonzero(shares[-1] + predicted).tolist():
                self.prediction_bins.add_metric([*labels, str(cell)], predicted[cell])
                self.prediction_shares.add_metric([*labels, str(cell)], shares[-1, cell])
