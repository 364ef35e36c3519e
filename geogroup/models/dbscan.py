"""DBSCAN, in space or in space and time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from geogroup.algorithms.arrays.types import IntArray
from geogroup.algorithms.density.time_encoding import compute_window_fraction, encode_times
from geogroup.algorithms.neighbors.tree import Times
from geogroup.distance.dataset import IndexedRows
from geogroup.distance.index_types import select_index_type
from geogroup.distance.search import NeighborSearch
from geogroup.distance.size_limits import InputSize
from geogroup.errors import InputError, emit_warning, format_count
from geogroup.inputs.lengths import Length
from geogroup.inputs.rows import RowSelection
from geogroup.models.assignment import ClusterAssignment, create_assignment
from geogroup.models.base import LabeledRows, Model, PerSubset, get_subset_value, omit_unset
from geogroup.models.density_parameters import (
    DEFAULT_MIN_SAMPLES,
    DbscanParameters,
    describe_selection,
    resolve_parameter,
    select_dbscan_parameters,
)
from geogroup.models.subsets import CombinedLabels, SubsetLabels, format_per_value, label_subsets


@dataclass(frozen=True, kw_only=True, eq=False)
class DbscanModel(Model):
    """A new row joins the cluster of its nearest core point within ``eps``."""

    name = "dbscan"
    row_columns: ClassVar[Mapping[str, type]] = {"is_core": bool}
    default_score = None
    length_options = ("eps",)
    default_hull_kind = "concave"
    uses_minimum_distance = True

    eps: PerSubset[float]
    min_samples: PerSubset[float]
    border: bool
    # These are set by test_significance().
    null_model: str | None = None
    alpha: float | None = None
    n_simulations: int | None = None
    random_state: int | None = None

    @property
    def cluster_columns(self) -> tuple[str, ...]:
        return () if self.null_model is None else ("p_value",)

    def report_options(self) -> dict[str, Any]:
        return omit_unset(
            super().report_options(), "null_model", "alpha", "n_simulations", "random_state"
        )

    def predict_codes(self, fitted: LabeledRows, queries: NeighborSearch) -> IntArray:
        subset, core_rows = fitted.indexed, np.flatnonzero(fitted.row_values["is_core"])
        if len(core_rows) == 0:
            return np.full(queries.row_count, -1)
        radius = subset.metric.to_chord(get_subset_value(self.eps, subset))
        nearest = subset.search.select_rows(core_rows).find_nearest(queries, radius, 2)
        return np.append(fitted.codes[core_rows], -1)[nearest]


def check_space_time_size(size: InputSize) -> None:
    """Reject ``time`` where the neighbour search does not support it."""
    if not select_index_type(size.dimension_count).supports_times:
        raise InputError(
            f"time supports location or up to three columns, but columns gives "
            f"{size.dimension_count}. "
            "Use fewer columns, or make the time one more column of numbers."
        )


def fit_dbscan(
    indexed: IndexedRows, length: Length | None, min_samples: float | None, border: bool
) -> ClusterAssignment:
    """Cluster the rows. Without ``length``, select eps, and ``min_samples`` too if that is None."""
    rows, timeline = indexed.dataset.rows, indexed.dataset.rows.timeline
    eps = None if length is None else indexed.metric.convert_length(length)
    if min_samples is None and (eps is not None or timeline is not None):
        min_samples = DEFAULT_MIN_SAMPLES
    ticks = np.empty(0) if timeline is None else rows.select_valid(timeline.ticks)
    dominant_fractions: dict[int, float] = {}

    def label_subset(subset: IndexedRows) -> SubsetLabels:
        times = None if timeline is None else encode_times(ticks[subset.members], timeline.window)
        if eps is not None and min_samples:
            return _label_rows(subset, eps, min_samples, border, times)
        # Only the fraction of neighbours that is also near in time counts.
        fraction = compute_window_fraction(times, subset.effective_weights) if times else 1
        selected = select_eps(subset, min_samples and min_samples / fraction)
        labels = _label_rows(
            subset, selected.eps, min_samples or selected.min_samples, border, times
        )
        if selected.is_single_cluster:
            sizes = np.bincount(labels.codes + 1, subset.effective_weights)
            if (largest_fraction := sizes[1:].max(initial=0) / sizes.sum()) > 0.5:
                dominant_fractions[subset.per_code] = largest_fraction
        return labels

    can_search_at_once = timeline is None and indexed.row_count and indexed.search.supports_times
    codes = rows.get_per_codes() if can_search_at_once else None
    if eps is not None and min_samples and codes is not None:
        # As times with a window of 0, the codes keep the values of per separate in one search.
        result = _label_rows(
            indexed, eps, min_samples, border, Times(codes.astype(np.float64), 0.0)
        )
        labels = CombinedLabels(result.codes, result.row_values)
    else:
        labels = label_subsets(indexed, label_subset)
    _warn_about_single_clusters(rows, dominant_fractions)
    model = DbscanModel(
        eps=resolve_parameter(rows, labels, "eps", eps, default=1.0),
        min_samples=resolve_parameter(rows, labels, "min_samples", min_samples),
        border=border,
        automatic=describe_selection(eps=eps, min_samples=min_samples),
    )
    return create_assignment(indexed.dataset, model, labels)


def select_eps(indexed: IndexedRows, min_samples: float | None) -> DbscanParameters:
    """Return the automatic parameters, with ``eps`` to three digits in the metric's unit."""
    if indexed.row_count == 0:
        return DbscanParameters(1.0, min_samples or DEFAULT_MIN_SAMPLES, False)
    selected = select_dbscan_parameters(indexed.merge_duplicates(), min_samples)
    (eps,) = indexed.coordinate_metric.from_chord(np.array([selected.eps]))
    return selected._replace(eps=float(f"{eps:.3g}") if eps >= 1e-99 else 0.0)


def _label_rows(
    indexed: IndexedRows, eps: float, min_samples: float, border: bool, times: Times | None
) -> SubsetLabels:
    codes, is_core = indexed.search.label_dense_components(
        indexed.metric.to_chord(eps), min_samples, indexed.weights, border, times
    )
    options = {"eps": eps, "min_samples": min_samples}
    return SubsetLabels(codes, row_values={"is_core": is_core}, options=options)


def _warn_about_single_clusters(rows: RowSelection, fractions: dict[int, float]) -> None:
    if not fractions:
        return
    per_code, fraction = next(iter(fractions.items()))
    example = scope = ""
    if rows.per is not None:
        example = f" of {format_per_value(rows, per_code)}"
        scope = f" in {format_count(len(fractions), 'value')} of per"
    emit_warning(
        f"With the automatic eps, one cluster contains {fraction:.0%} of the rows{example}: no "
        f"separate dense areas persist{scope}. For the peaks within it, use "
        'hdbscan(min_cluster_size, selection="leaf"), or sweep("dbscan", eps=[...]).'
    )
