"""The first scan of a layer, which collects the inputs of its schema and its style."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from shapely import GeometryType
lazy import pyarrow.compute as pc

from geogroup.export.values import convert_values, find_value_types, select_field_type
from geogroup.layers.colors import get_attached_colors
from geogroup.layers.metadata import get_layer_info

_MAX_ROW_COUNT = 2**62


class PartitionedLayer(NamedTuple):
    """A layer to export, which need not fit in memory."""

    meta: pd.DataFrame  # has the layer's columns, CRS and attrs, and need not have rows
    map_partitions: Callable[[Callable[[Any], Any]], Iterable[Any]]  # yields the results in order

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> PartitionedLayer:
        """Return a layer whose only partition is ``frame``."""
        return cls(frame, lambda function: [function(frame)])


class Column(NamedTuple):
    """An index level or a column, other than the active geometry."""

    label: Hashable
    name: str  # the label as text
    values: pd.Series


class Summary(NamedTuple):
    """The statistics of a partition or a layer. Column indices refer to ``split_frame``."""

    row_count: int
    value_types: list[frozenset[str]]
    duplicate_levels: frozenset[int]  # index levels that equal the column of their name
    index_start: int | None  # the first value, if the index is a range with step 1
    geometry_types: frozenset[int]
    dimensions: frozenset[tuple[str, bool]]  # ("z", True) if some geometry has Z, and so on
    style_values: dict[str, Any]  # the distinct values of the styled column, by their text


def split_frame(frame: pd.DataFrame, meta: pd.DataFrame) -> tuple[list[Column], Any]:
    """Return the index levels and the columns, and the active geometry's array or None."""
    active_name = meta.active_geometry_name if isinstance(meta, gpd.GeoDataFrame) else None
    columns = []
    geometries = None
    for level, label in enumerate(meta.index.names):
        default = "index" if meta.index.nlevels == 1 else f"level_{level}"
        name = default if label is None else _format_label(label)
        columns.append(Column(label, name, pd.Series(frame.index.get_level_values(level))))
    # A plain DataFrame has no attrs, which pandas would deep-copy for every column.
    for label, values in pd.DataFrame(frame, copy=False).reset_index(drop=True).items():
        name = _format_label(label)
        # Among MultiIndex columns, the active name "geometry" denotes ("geometry", "").
        is_active = active_name is not None and name == _format_label(active_name)
        if is_active and geometries is None and values.dtype.name == "geometry":
            geometries = np.asarray(values.array)
        else:
            columns.append(Column(label, name, values))
    return columns, geometries


def find_style_column(meta: pd.DataFrame, columns: list[Column]) -> int | None:
    """Return the index of the column that the style depends on: the labels, or a grid's count."""
    target = get_attached_colors(meta)[0]
    if target is None and (info := get_layer_info(meta)) is not None:
        target = info.style_column
    level_count = meta.index.nlevels
    for index in (*range(level_count, len(columns)), *range(level_count)):
        if target in (str(columns[index].label), columns[index].name):
            return index
    return None


def summarize_partition(meta: pd.DataFrame, partition: pd.DataFrame) -> Summary:
    """Scan the values of one partition."""
    columns, geometries = split_frame(partition, meta)
    value_types = [find_value_types(column.values) for column in columns]
    level_count = meta.index.nlevels
    duplicate_levels = frozenset(
        index
        for index, level in enumerate(columns[:level_count])
        for column in columns[level_count:]
        if column.name.lower() == level.name.lower() and level.values.equals(column.values)
    )
    style_values = {}
    if (index := find_style_column(meta, columns)) is not None:
        style_values = _find_distinct_values(
            columns[index].values, select_field_type(value_types[index])
        )
    geometry_types, dimensions = _summarize_geometries(
        np.empty(0, object) if geometries is None else geometries
    )
    return Summary(
        len(partition),
        value_types,
        duplicate_levels,
        _find_index_start(partition.index),
        geometry_types,
        dimensions,
        style_values,
    )


def merge_summaries(first: Summary, second: Summary) -> Summary:
    """Return the summary of two consecutive row ranges of a layer."""
    if first.row_count == 0 or second.row_count == 0:  # empty partitions have unreliable dtypes
        return second if second.row_count else first
    # If files are read without an index, the index restarts at 0 in every partition.
    has_default_index = first.index_start == 0 and second.index_start in (0, first.row_count)
    return Summary(
        first.row_count + second.row_count,
        [left | right for left, right in zip(first.value_types, second.value_types, strict=True)],
        first.duplicate_levels & second.duplicate_levels,
        0 if has_default_index else None,
        first.geometry_types | second.geometry_types,
        first.dimensions | second.dimensions,
        first.style_values | second.style_values,
    )


def _format_label(label: Hashable) -> str:
    levels = map(str, label if isinstance(label, tuple) else (label,))
    return "_".join(filter(None, levels)) or "unnamed"


def _find_index_start(index: pd.Index) -> int | None:
    if len(index) == 0:
        return 0
    start = index[0]
    if not pd.api.types.is_integer(start) or not 0 <= start < _MAX_ROW_COUNT:
        return None
    return int(start) if index.equals(pd.RangeIndex(start, int(start) + len(index))) else None


def _find_distinct_values(values: pd.Series, field_type: str) -> dict[str, Any]:
    """Return, by its text, the first value for each distinct non-null stored value."""
    stored = convert_values(values, field_type)
    first_rows = pc.index_in(pc.unique(stored).drop_null(), stored).to_pylist()
    if isinstance(values.dtype, pd.ArrowDtype):  # Arrow cannot index string views and binary views
        values = pd.Series(values.tolist(), dtype=object)
    return {str(value): value for value in values.take(first_rows).tolist()}


def _summarize_geometries(geometries: Any) -> tuple[frozenset[int], frozenset[tuple[str, bool]]]:
    types = set(pd.unique(shapely.get_type_id(geometries)).tolist()) - {GeometryType.MISSING}
    if GeometryType.LINEARRING in types:  # WKB has no rings
        types = types - {GeometryType.LINEARRING} | {GeometryType.LINESTRING}
    present = geometries[~shapely.is_missing(geometries)]
    flags = {"z": shapely.has_z(present), "m": shapely.has_m(present)}
    dimensions = {(axis, bool(flag)) for axis in flags for flag in pd.unique(flags[axis])}
    return frozenset(types), frozenset(dimensions)
