"""Layers that show what changed between two results, or between two grids."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geogroup.algorithms.arrays.types import IntArray, ObjectArray
from geogroup.distance.dataset import Dataset
from geogroup.distance.spatial import reproject_points
from geogroup.errors import InputError
from geogroup.inputs.columns import to_nullable
from geogroup.inputs.grids import check_grids_align
from geogroup.inputs.rows import PointLayer
from geogroup.layers.columns import Columns, build_layer, compute_totals, prepend_per_column
from geogroup.layers.hulls.layer import build_hulls_layer
from geogroup.layers.hulls.options import HullOptions
from geogroup.layers.metadata import LayerInfo, attach_metadata
from geogroup.models.assignment import ClusterAssignment


def build_cluster_comparison(
    current: ClusterAssignment, previous: ClusterAssignment, options: HullOptions
) -> gpd.GeoDataFrame:
    """Return a row for each current cluster, and then one for each that has disappeared."""
    if (current.rows.per is None) != (previous.rows.per is None):
        raise InputError(
            "Only one of the results was clustered with per. Use per in both or in neither."
        )
    polygons = _build_all_hulls(current, options)
    previous_polygons = _build_all_hulls(_reproject_result(previous, current), options)
    per_values, previous_per_values = current.get_per_values(), previous.get_per_values()
    codes, previous_codes = shapely.STRtree(previous_polygons).query(polygons, "intersects")
    areas = shapely.area(shapely.intersection(polygons[codes], previous_polygons[previous_codes]))
    is_match = areas > 0
    if per_values is not None and previous_per_values is not None:
        per_codes, _ = pd.factorize(per_values.append(previous_per_values))
        is_match &= per_codes[codes] == per_codes[len(polygons) + previous_codes]
    # The last assignment to a cluster is that of its largest overlap.
    order = np.flatnonzero(is_match)[np.lexsort((-previous_codes[is_match], areas[is_match]))]
    matches = np.full(len(polygons), -1)
    matches[codes[order]] = previous_codes[order]
    disappeared = np.setdiff1d(np.arange(len(previous_polygons)), previous_codes[is_match])
    codes = np.append(np.arange(len(polygons)), np.full(len(disappeared), -1))
    previous_codes = np.append(matches, disappeared)

    statuses = np.select([codes < 0, previous_codes < 0], ["disappeared", "new"], "persistent")
    columns: Columns = {
        "status": pd.array(statuses, dtype="str"),
        "cluster": _take_labels(current, codes),
        "cluster_previous": _take_labels(previous, previous_codes),
    }
    totals, previous_totals = _take_totals(current, codes), _take_totals(previous, previous_codes)
    for name in filter(previous_totals.__contains__, totals):
        columns |= _compare_values(name, totals[name], previous_totals[name])
    if per_values is not None and previous_per_values is not None:
        values = per_values.append(previous_per_values[disappeared]).set_names([per_values.name])
        columns = prepend_per_column(values, columns)
    params: dict[str, Any] = {"method": "compare_clusters", "kind": options.kind.name}
    params |= {"current": current.report_params(), "previous": previous.report_params()}
    geometries = np.append(polygons, previous_polygons[disappeared])
    info = LayerInfo("Polygon", style_column="status", style="status")
    return build_layer(current.rows, columns, [], geometries, params, info)


def build_grid_comparison(
    current: gpd.GeoDataFrame, previous: gpd.GeoDataFrame
) -> gpd.GeoDataFrame:
    """Return the cells of either grid, in the CRS of ``current``."""
    check_grids_align(current, previous)
    ids, previous_ids = (pd.Index(grid["cell"].astype(str)) for grid in (current, previous))
    is_added = ~previous_ids.isin(ids)
    added = previous[is_added]
    if current.crs is not None and previous.crs != current.crs:
        added = added.to_crs(current.crs)
    all_ids = ids.append(previous_ids[is_added])
    columns: dict[str, Any] = {"cell": all_ids.array}
    for name in ("i", "j"):
        if name in current and name in previous:
            columns[name] = pd.concat([current[name], added[name]]).array
    for name in ("count", "weight"):
        if name in current and name in previous:
            values = _align_values(current, name, ids.get_indexer(all_ids))
            previous_values = _align_values(previous, name, previous_ids.get_indexer(all_ids))
            columns |= _compare_values(name, values, previous_values)
    geometries = np.append(np.asarray(current.geometry.array), np.asarray(added.geometry.array))
    layer = gpd.GeoDataFrame(columns, geometry=geometries, crs=current.crs)
    if "i" in columns:
        layer = layer.sort_values(["i", "j", "cell"], ignore_index=True)
    info = LayerInfo("Polygon", style_column="count_change", style="diverging")
    attach_metadata(layer, {"method": "compare_grids"}, info)
    return layer


def _compare_values(name: Hashable, values: Any, previous_values: Any) -> dict[Any, Any]:
    return {
        name: values,
        f"{name}_previous": previous_values,
        f"{name}_change": (pd.Series(values) - pd.Series(previous_values)).array,
    }


def _align_values(grid: gpd.GeoDataFrame, name: str, rows: IntArray) -> Any:
    """Return a column at ``rows``. An absent cell has 0, unless ``min_count`` can omit it."""
    params = grid.attrs.get("geogroup", {})
    values = grid[name].reset_index(drop=True)
    if (params.get("min_count") or 1) > 1 and not params.get("keep_empty"):
        return to_nullable(values).reindex(rows).array
    return values.reindex(rows, fill_value=0).array


def _reproject_result(result: ClusterAssignment, target: ClusterAssignment) -> ClusterAssignment:
    """Return ``result`` with its points in the CRS of ``target``, so that its hulls are too."""
    points = reproject_points(result.points, target.points.crs, ("previous", "the current result"))
    if points is result.points:
        return result
    rows = replace(result.rows, frame=result.rows.frame.set_crs(points.crs, allow_override=True))
    dataset = Dataset.from_layer(PointLayer(rows, points), None)
    values = result.model.reproject_values(result.cluster_values, result.dataset, dataset)
    return replace(result, dataset=dataset, cluster_values=values)


def _build_all_hulls(assignment: ClusterAssignment, options: HullOptions) -> ObjectArray:
    """Return a hull for each cluster, which is empty if the cluster has no location."""
    layer = build_hulls_layer(assignment, options, None, [])
    polygons = np.full(len(assignment.names), shapely.Polygon())
    polygons[assignment.names.get_indexer(layer.iloc[:, 0])] = np.asarray(layer.geometry.array)
    return polygons


def _take_labels(assignment: ClusterAssignment, codes: IntArray) -> Any:
    return to_nullable(pd.Series(assignment.names)).array.take(codes, allow_fill=True)


def _take_totals(assignment: ClusterAssignment, codes: IntArray) -> Columns:
    """Return the count and any weight of the clusters ``codes``, which are 0 for code -1."""
    counts, weights = compute_totals(assignment.rows, assignment.codes, len(assignment.names))
    return {name: np.append(values, 0)[codes] for name, values in (counts | weights).items()}
