"""Runs a method on each value of ``per`` separately, or on all rows at once."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from geogroup.algorithms.arrays.types import IntArray
from geogroup.distance.dataset import IndexedRows
from geogroup.errors import InputError, emit_warning, format_count, format_value
from geogroup.inputs.rows import RowSelection
from geogroup.models.base import NamedArrays, PerSubset

LOCATION_NOUN = "distinct location"


@dataclass(frozen=True)
class SubsetLabels:
    """A method's result for some rows."""

    codes: IntArray  # from 0, or -1 for noise
    row_values: NamedArrays = field(default_factory=dict)
    cluster_values: NamedArrays = field(default_factory=dict)
    options: Mapping[str, float] = field(default_factory=dict)  # the values that were used


@dataclass(frozen=True)
class CombinedLabels:
    """A method's result for all rows. The last two dicts are keyed by ``per_code``."""

    codes: IntArray
    row_values: NamedArrays = field(default_factory=dict)
    cluster_values: NamedArrays = field(default_factory=dict)
    options: dict[int, Mapping[str, float]] = field(default_factory=dict)
    cluster_counts: dict[int, int] = field(default_factory=dict)


def label_subsets(
    indexed: IndexedRows, label_subset: Callable[[IndexedRows], SubsetLabels]
) -> CombinedLabels:
    """Call ``label_subset`` for each value of ``per``, and give all clusters distinct codes."""
    codes = np.empty(indexed.row_count, np.int64)
    row_values: dict[str, Any] = {}
    cluster_values: dict[str, list[Any]] = {}
    options, cluster_counts, first_code = {}, {}, 0
    for subset in indexed.split_by_per():
        with name_per_value_in_errors(subset.dataset.rows, subset.per_code):
            labels = label_subset(subset)
        options[subset.per_code] = labels.options
        cluster_counts[subset.per_code] = int(labels.codes.max()) + 1
        if subset is indexed:  # nothing to copy
            return CombinedLabels(
                labels.codes, labels.row_values, labels.cluster_values, options, cluster_counts
            )
        codes[subset.members] = labels.codes + first_code * (labels.codes >= 0)
        first_code += cluster_counts[subset.per_code]
        for name, values in labels.row_values.items():
            if name not in row_values:
                row_values[name] = np.empty(indexed.row_count, values.dtype)
            row_values[name][subset.members] = values
        for name, values in labels.cluster_values.items():
            cluster_values.setdefault(name, []).append(values)
    combined = {name: np.concatenate(arrays) for name, arrays in cluster_values.items()}
    return CombinedLabels(codes, row_values, combined, options, cluster_counts)


@contextmanager
def name_per_value_in_errors(rows: RowSelection, per_code: int) -> Iterator[None]:
    """Add a value of ``per`` to the message of an InputError."""
    try:
        yield
    except InputError as error:
        if rows.per is None:
            raise
        value = format_per_value(rows, per_code)
        raise InputError(f"For the value {value} of per: {error}") from None


def format_per_value(rows: RowSelection, per_code: int) -> str:
    """Return a value of ``per`` for a message."""
    return format_value(rows.list_per_values()[per_code])


def collect_subset_values[Value](
    rows: RowSelection, values: dict[int, Value], default: Value
) -> PerSubset[Value]:
    """Return ``values`` or, without ``per``, the only one. A layer without rows has ``default``."""
    return values.get(0, default) if rows.per is None else values


def collect_cluster_counts(
    rows: RowSelection,
    labels: CombinedLabels,
    requested_count: int | None,
    noun: str = LOCATION_NOUN,
) -> PerSubset[int]:
    """Return ``n_clusters`` as it was used, and warn where there are too few locations for it."""
    counts = labels.cluster_counts
    if requested_count is None:
        return collect_subset_values(rows, counts, 0)
    short_subsets = [per_code for per_code, count in counts.items() if count < requested_count]
    if rows.per is None:
        if short_subsets:
            warn_about_few_locations(rows, requested_count, counts[0], noun)
        return counts.get(0, 0)
    if short_subsets:
        emit_warning(
            f"n_clusters={requested_count}, but there are fewer {noun}s"
            f"{_describe_weights(rows)}, and so fewer clusters, in "
            f"{format_count(len(short_subsets), 'value')} of per, "
            f"such as {format_per_value(rows, short_subsets[0])}."
        )
    return requested_count if max(counts.values(), default=0) <= requested_count else counts


def warn_about_few_locations(
    rows: RowSelection, requested_count: int, cluster_count: int, noun: str = LOCATION_NOUN
) -> None:
    """Warn that there are fewer clusters than ``n_clusters``, since each needs a location."""
    emit_warning(
        f"n_clusters={requested_count}, but the layer has only "
        f"{format_count(cluster_count, noun)}{_describe_weights(rows)}, so the "
        f"result has {format_count(cluster_count, 'cluster')}."
    )


def _describe_weights(rows: RowSelection) -> str:
    return "" if rows.weights_name is None else " with weight"
