"""Gi* hot spots of the counts in a grid, and their trends over time."""

from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd

from geogroup.algorithms.arrays.groups import list_group_members
from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.statistics import gi_star
from geogroup.algorithms.statistics.gi_star import LocalTest, NeighborSum
from geogroup.algorithms.statistics.trends import TRENDS, classify_trends
from geogroup.crs.definitions import get_unit
from geogroup.crs.points import Points
from geogroup.distance.spatial import select_spatial_metric
from geogroup.errors import InputError, emit_warning, format_count
from geogroup.inference.neighborhoods import connect_pairs, connect_within
from geogroup.inference.study_area import estimate_study_area
from geogroup.inputs.aggregations import Aggregation
from geogroup.inputs.boundary import Boundary
from geogroup.inputs.grids import GridOptions, OutputOptions
from geogroup.inputs.lengths import Length
from geogroup.inputs.rows import PointLayer
from geogroup.inputs.statistics.time_steps import TimeSteps
from geogroup.layers.aggregation import aggregate_columns
from geogroup.layers.clip_region import build_clip_region
from geogroup.layers.clipping import warn_about_clipped_rows
from geogroup.layers.grids.empty_cells import measure_region_area
from geogroup.layers.grids.layer import EmptyCellSpec, assemble_grid_layer, build_region_cells
from geogroup.layers.grids.layout import GridSubset, resolve_grid, select_reprojection
from geogroup.layers.grids.tiling import CellColumns
from geogroup.layers.metadata import LayerInfo, attach_metadata
from geogroup.progress import track_progress

MIN_TREND_STEPS = 3
MAX_TREND_STEPS = 1000
MAX_CELL_STEPS = 50_000_000


class HotspotOptions(NamedTuple):
    """The options of the test, as opposed to those of the grid."""

    distance_band: Length | None
    steps: TimeSteps | None
    alpha: float
    random_state: int

    def report_params(self) -> dict[str, Any]:
        params = {"method": "find_hotspots", "alpha": self.alpha, "random_state": self.random_state}
        if self.steps is not None:
            params |= {"time": self.steps.name, "time_step": self.steps.report_step()}
        return params


class _CellTest(NamedTuple):
    """The test of rows against a uniform density over the cells."""

    sum_neighbors: NeighborSum
    area_fractions: FloatArray  # of each cell's neighbourhood

    def sum_rows(self, codes: IntArray, weights: FloatArray | None) -> FloatArray:
        """Return each cell's row count or total weight."""
        return np.bincount(codes, weights, len(self.area_fractions)).astype(np.float64)

    def assess_rows(self, codes: IntArray, weights: FloatArray | None) -> LocalTest:
        if weights is not None:
            return gi_star.assess_weights(codes, weights, self.area_fractions, self.sum_neighbors)
        sums = self.sum_neighbors(self.sum_rows(codes, None))
        return gi_star.assess_counts(sums, len(codes), self.area_fractions)


def build_grid_hotspots(
    layer: PointLayer,
    grid: GridOptions,
    boundary: Boundary | None,
    output: OutputOptions,
    aggregations: list[Aggregation],
    options: HotspotOptions,
) -> gpd.GeoDataFrame:
    """Return the cells of the study area, with the columns of a grid and those of the test."""
    rows, points = layer
    reprojection = select_reprojection(points, grid)
    subsets, params = resolve_grid(points, grid, reprojection)
    if boundary is None:
        projected = None if grid.shape == "h3" else subsets[0].projected
        region = estimate_study_area(points, "clip", is_tight=False, projected=projected)
    else:
        region = build_clip_region(boundary, points, reprojection.source)
    if options.steps is not None:
        area = 0 if region.is_empty else measure_region_area(region, reprojection)
        _check_size(area / subsets[0].tiling.cell_area, rows.select_valid(options.steps.codes))
    empty_cells = None if region.is_empty else EmptyCellSpec(region)
    codes, cells = build_region_cells(layer, subsets[:1], region, empty_cells, output.min_count)
    is_counted = codes >= 0
    _report_excluded_rows(int((~is_counted).sum()), len(codes), len(rows.frame), boundary)
    sum_neighbors, band = _connect_cells(points, subsets[0], cells, options.distance_band)
    test = _CellTest(sum_neighbors, sum_neighbors(cells["area"]) / cells["area"].sum())
    weights = None if rows.weights is None else rows.weights[is_counted]
    counted_codes = codes[is_counted]
    values = test.sum_rows(counted_codes, weights)
    columns = build_test_columns(
        values, sum_neighbors, test.assess_rows(counted_codes, weights), options.alpha
    )
    if options.steps is not None:
        row_steps = _index_steps(rows.select_valid(options.steps.codes)[is_counted], options.steps)
        trends = _find_trends(test, counted_codes, weights, row_steps, options.alpha)
        columns["trend"] = _to_names(TRENDS, trends)
    counts = test.sum_rows(counted_codes, None)
    if output.min_count is not None and counts[counts < output.min_count].any():
        # These depend on the mean and variance of all cells, which can reveal the suppressed ones.
        columns["gi_z"][:] = columns["p_value"][:] = np.nan

    aggregates = aggregate_columns(rows, codes, len(values), aggregations)
    aggregates = [*columns.items(), *aggregates]
    result = assemble_grid_layer(
        rows, codes, cells, aggregates, params, output._replace(keep_empty=True)
    )
    params = result.attrs["geogroup"] | options.report_params()
    params |= {"keep_empty": output.keep_empty, "distance_band": band, "clip": boundary is not None}
    params["study_area"] = "concave hull" if boundary is None else "clip"
    style = "spot_type" if options.steps is None else "trend"
    attach_metadata(result, params, LayerInfo("Polygon", style_column=style, style=style))
    if output.keep_empty:
        return result
    return result[counts >= (output.min_count or 1)].reset_index(drop=True)


def build_test_columns(
    values: FloatArray, sum_neighbors: NeighborSum, test: LocalTest, alpha: float
) -> dict[str, Any]:
    """Return ``gi_z``, ``p_value`` and ``spot_type``."""
    is_significant = gi_star.find_discoveries(test.p_values, alpha)
    return {
        "gi_z": gi_star.compute_z_scores(values, sum_neighbors),
        "p_value": test.p_values,
        "spot_type": _to_names(("cold", "hot"), np.where(is_significant, test.is_high, -1)),
    }


def _to_names(names: tuple[str, ...], codes: IntArray) -> Any:
    return pd.array(names, dtype="str").take(codes, allow_fill=True)


def _report_excluded_rows(
    outside_count: int, valid_count: int, row_count: int, boundary: Boundary | None
) -> None:
    if outside_count == valid_count:
        raise InputError(
            f"clip misses all {format_count(valid_count, 'row')}. Check its CRS, or use an area "
            "that contains the rows."
        )
    if boundary is not None:
        warn_about_clipped_rows(outside_count, row_count)
    elif outside_count:
        emit_warning(
            "The study area is the layer's concave hull without outliers, which excludes "
            f"{format_count(outside_count, 'row')} of {row_count:,}. To set the area, pass clip."
        )


def _connect_cells(
    points: Points, subset: GridSubset, cells: CellColumns, band: Length | None
) -> tuple[NeighborSum, float | None]:
    """Return the cells' neighbourhoods, and ``band`` in the grid's unit, or for H3 in metres."""
    if band is None:
        return connect_pairs(subset.tiling.find_adjacent_pairs(cells)), None
    reprojection = subset.projected.reprojection
    x, y = subset.tiling.compute_centers(cells)
    metric = select_spatial_metric(Points.from_locations(x, y, reprojection.crs), None)
    layer_unit = get_unit(points.crs)
    sum_neighbors = connect_within(metric, band.to_unit(metric.unit, layer_unit))
    if len(x) > 1 and sum_neighbors(np.ones(len(x))).max() == 1:
        raise InputError(
            f"{band.argument} is less than the distance between cell centres, so no cell has a "
            "neighbour. Use a larger distance_band, or omit it."
        )
    unit = reprojection.unit if reprojection.unit.meters else metric.unit
    return sum_neighbors, band.to_unit(unit, layer_unit)


def _check_size(cell_count: float, row_steps: IntArray) -> None:
    step_count = len(pd.unique(row_steps))
    if step_count > MAX_TREND_STEPS or step_count * cell_count > MAX_CELL_STEPS:
        raise InputError(
            f"time_step gives {step_count:,} steps for about {cell_count:,.0f} cells. The limits "
            f"are {MAX_TREND_STEPS:,} steps, and {MAX_CELL_STEPS:,} for cells times steps. Use a "
            "longer time_step, or larger cells."
        )


def _index_steps(row_steps: IntArray, time_steps: TimeSteps) -> IntArray:
    """Number the steps that have rows, and reject too few."""
    steps, codes, counts = np.unique(row_steps, return_inverse=True, return_counts=True)
    # A few rows of a month that has barely begun would make every hot spot historical.
    if time_steps.is_last_step_partial and counts[-1] < np.median(counts) / 2:
        steps, codes = steps[:-1], np.minimum(codes, len(steps) - 2)
    if len(steps) < MIN_TREND_STEPS:
        raise InputError(
            f"time_step gives {format_count(len(steps), 'step')} with rows in the study area, and "
            f"a trend needs {MIN_TREND_STEPS}. Use a shorter time_step."
        )
    return codes


def _find_trends(
    test: _CellTest, codes: IntArray, weights: FloatArray | None, row_steps: IntArray, alpha: float
) -> IntArray:
    """Test each step on its own, with one false discovery rate for all cells and steps."""
    shape = int(row_steps.max()) + 1, len(test.area_fractions)
    p_values, fractions = np.empty((2, *shape))
    is_high = np.empty(shape, np.bool_)
    for step, rows in enumerate(track_progress(list_group_members(row_steps, shape[0]))):
        step_weights = None if weights is None else weights[rows]
        p_values[step], is_high[step] = test.assess_rows(codes[rows], step_weights)
        values = test.sum_rows(codes[rows], step_weights)
        fractions[step] = test.sum_neighbors(values) / (values.sum() or 1)
    return classify_trends(is_high & gi_star.find_discoveries(p_values, alpha), fractions, alpha)
