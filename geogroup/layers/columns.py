"""The columns that output layers have in common, and the assembly of a layer."""

import itertools
from collections.abc import Container, Hashable, Iterable
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
from geopandas.array import GeometryArray

from geogroup.algorithms.arrays.groups import sum_by_group
from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray, ObjectArray
from geogroup.crs.definitions import get_horizontal_crs, get_unit
from geogroup.inputs.aggregations import Aggregation
from geogroup.inputs.rows import RowSelection
from geogroup.layers.aggregation import aggregate_columns
from geogroup.layers.metadata import LayerInfo, attach_metadata
from geogroup.models.assignment import ClusterAssignment

type Columns = dict[Hashable, Any]


def find_unused_name(name: str, used_names: Container[Hashable]) -> str:
    """Return the first of NAME, NAME2, NAME3, ... that is not in ``used_names``."""
    candidates = itertools.chain([name], (f"{name}{number}" for number in itertools.count(2)))
    return next(candidate for candidate in candidates if candidate not in used_names)


def compute_totals(
    rows: RowSelection, codes: IntArray, group_count: int
) -> tuple[Columns, Columns]:
    """Return the ``count`` column, and the ``weight`` column if rows are weighted."""
    counts: Columns = {"count": sum_by_group(codes, group_count, rows.counts).astype(np.int64)}
    if rows.weights is None:
        return counts, {}
    return counts, {"weight": sum_by_group(codes, group_count, rows.weights)}


def convert_areas(areas: FloatArray, crs: Any) -> tuple[FloatArray, str]:
    """Return square metres as square kilometres if ``crs`` has a unit, and the column's name."""
    unit = get_unit(get_horizontal_crs(crs))
    return (areas / 1e6, "area_km2") if unit.meters or unit.degrees else (areas, "area")


def compute_densities(
    rows: RowSelection,
    counts: Columns,
    weights: Columns,
    areas: FloatArray,
    is_undefined: BoolArray | bool = False,
) -> tuple[Columns, Columns]:
    """Return the area and density columns, and ``weights`` with its density column.

    ``areas`` are in square metres, or in square layer units if the unit is unknown. A density is
    NaN where the area is 0 or ``is_undefined`` is true.
    """
    areas, area_name = convert_areas(areas, rows.frame.crs)
    if area_name == "area":
        density_name, weight_density_name = "density", "weight_density"
    else:
        density_name, weight_density_name = "density_km2", "weight_km2"
    divisors = np.where(is_undefined | (areas == 0), np.nan, areas)
    area_columns: Columns = {area_name: areas, density_name: counts["count"] / divisors}
    if not weights:
        return area_columns, {}
    return area_columns, weights | {weight_density_name: weights["weight"] / divisors}


def build_layer(
    rows: RowSelection,
    columns: Columns,
    aggregates: list[tuple[str, Any]],
    geometries: ObjectArray,
    params: dict[str, Any],
    info: LayerInfo,
) -> gpd.GeoDataFrame:
    """Assemble a layer in the input's CRS. Its attrs store ``params`` for a GeoPackage."""
    columns = columns | {"geometry": GeometryArray(geometries, crs=rows.frame.crs)}
    layer = gpd.GeoDataFrame(pd.DataFrame(columns, copy=False), geometry="geometry", copy=False)
    add_aggregates(layer, aggregates)
    attach_metadata(layer, params, info)
    return layer


def add_aggregates(layer: gpd.GeoDataFrame, aggregates: list[tuple[str, Any]]) -> None:
    """Insert the ``agg`` columns before the geometry column."""
    for name, values in aggregates:
        layer.insert(layer.shape[1] - 1, find_unused_name(name, layer.columns), values)


def prepend_labels(assignment: ClusterAssignment, columns: Columns) -> Columns:
    """Prepend the label column, renamed to NAME_prior if an output column has its name."""
    name = assignment.names.name
    if name in columns or name == "geometry":
        name = f"{name}_prior"
    return {name: assignment.names.array.copy(), **prepend_per_values(assignment, columns)}


def prepend_per_values(assignment: ClusterAssignment, columns: Columns) -> Columns:
    """Prepend a column with each cluster's value of ``per``, unless ``per`` is None."""
    values = assignment.get_per_values()
    return columns if values is None else prepend_per_column(values, columns)


def prepend_per_column(values: pd.Index, columns: Columns) -> Columns:
    """Prepend values of ``per``, under their name unless an output column has it."""
    name = "per" if values.name is None else values.name
    if name in columns or name in ("cluster", "geometry"):
        name = f"{name}_prior"
    return {name: values.array, **columns}


def add_columns(layer: gpd.GeoDataFrame, columns: Columns) -> gpd.GeoDataFrame:
    """Add columns to a copy of a user's layer. One that has such a name becomes NAME_prior."""
    for name, values in columns.items():
        prior_name = find_unused_name(f"{name}_prior", layer.columns)
        if name == layer.active_geometry_name:
            layer = layer.rename_geometry(prior_name)
        elif name in layer.columns:
            layer = layer.rename(columns={name: prior_name})
        layer[_pad_to_levels(name, layer.columns)] = values
    return layer


def mask_columns(layer: pd.DataFrame, names: Iterable[Hashable], is_masked: BoolArray) -> None:
    """Replace the values of some rows by missing values, in place."""
    for name in names:
        values = layer[name]
        # Nullable dtypes prevent the conversion of integers and booleans to float or object.
        values = values.convert_dtypes() if values.dtype.kind in "biu" else values
        layer[name] = values.mask(is_masked)


def compute_time_ranges(rows: RowSelection, codes: IntArray, group_count: int) -> Columns:
    """Return the ``start`` and ``end`` columns, if the rows have times."""
    if rows.timeline is None:
        return {}
    times = rows.timeline.values
    aggregations = [Aggregation("start", times, "min"), Aggregation("end", times, "max")]
    return dict(aggregate_columns(rows, codes, group_count, aggregations))


def _pad_to_levels(name: Hashable, columns: pd.Index) -> Hashable:
    """Return ``name`` as a key for ``columns``. A MultiIndex requires a value for each level."""
    if not isinstance(columns, pd.MultiIndex) or isinstance(name, tuple):
        return name
    return (name, *[""] * (columns.nlevels - 1))
