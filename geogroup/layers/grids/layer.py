"""The grid layer, and each row's cell in it."""

from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geogroup.algorithms.arrays.groups import average_by_group, filter_groups
from geogroup.algorithms.arrays.types import BoolArray, IntArray, ObjectArray
from geogroup.crs.definitions import get_unit
from geogroup.crs.points import Points
from geogroup.crs.reprojection import Reprojection
from geogroup.inputs.aggregations import Aggregation
from geogroup.inputs.boundary import Boundary
from geogroup.inputs.grids import GridOptions, OutputOptions
from geogroup.inputs.rows import PointLayer, RowSelection
from geogroup.layers.aggregation import aggregate_columns
from geogroup.layers.clip_region import build_clip_region
from geogroup.layers.clipping import warn_about_clipped_rows
from geogroup.layers.columns import build_layer, compute_densities, compute_totals, mask_columns
from geogroup.layers.grids.cell_clipping import clip_cells
from geogroup.layers.grids.layout import GridSubset, resolve_grid, select_reprojection
from geogroup.layers.grids.tiling import CellColumns
from geogroup.layers.hulls.envelope import build_layer_envelope
from geogroup.layers.metadata import LayerInfo
from geogroup.layers.point_location import find_points_within
from geogroup.surfaces.plane import PlanarSurface


class EmptyCellSpec(NamedTuple):
    """The empty cells to add: those with ``ids``, in ``region``, or else in the points' bounds."""

    region: Any | None = None
    ids: pd.Series | None = None


def build_grid_layer(
    layer: PointLayer,
    options: GridOptions,
    boundary: Boundary | None,
    output: OutputOptions,
    aggregations: list[Aggregation],
    reference_ids: pd.Series | None = None,
) -> gpd.GeoDataFrame:
    """Return one polygon per cell. ``reference_ids`` are the cell ids of ``like``."""
    rows, points = layer
    reprojection = select_reprojection(points, options)
    region = None if boundary is None else build_clip_region(boundary, points, reprojection.source)
    empty_cells = None
    if output.keep_empty:
        empty_cells = _select_empty_cells(points, options, region, reference_ids)
    with_world_grid = _has_world_cells(empty_cells, reprojection)
    subsets, params = resolve_grid(points, options, reprojection, with_world_grid)
    if region is not None:
        codes, cells = build_region_cells(layer, subsets, region, empty_cells, output.min_count)
        warn_about_clipped_rows(int((codes < 0).sum()), len(rows.frame))
    else:
        codes, cells = build_cells(layer, subsets, empty_cells, output.min_count)
        if empty_cells is not None:
            is_retained = _find_retained_cells(cells["geometry"], codes, empty_cells.region)
            codes, cells = filter_cells(codes, cells, is_retained)
    params |= {"clip": region is not None}
    aggregates = aggregate_columns(rows, codes, len(cells["geometry"]), aggregations)
    return assemble_grid_layer(rows, codes, cells, aggregates, params, output)


def build_region_cells(
    layer: PointLayer,
    subsets: list[GridSubset],
    region: Any,
    empty_cells: EmptyCellSpec | None,
    min_count: int | None,
) -> tuple[IntArray, CellColumns]:
    """Like ``build_cells``, for the rows in ``region``, and with the cells clipped to it."""
    subsets = filter_subsets(layer.points, subsets, region)
    codes, cells = build_cells(layer, subsets, empty_cells, min_count)
    return clip_cell_columns(layer.points, subsets[0].projected.reprojection, codes, cells, region)


def _select_empty_cells(
    points: Points, options: GridOptions, region: Any | None, reference_ids: pd.Series | None
) -> EmptyCellSpec | None:
    if region is None and reference_ids is not None:
        return EmptyCellSpec(ids=reference_ids)
    if region is None and options.shape == "h3" and len(points.x):
        region = build_layer_envelope(points)
    return None if region is not None and region.is_empty else EmptyCellSpec(region=region)


def _has_world_cells(empty_cells: EmptyCellSpec | None, reprojection: Reprojection) -> bool:
    """Return whether any of ``empty_cells.ids`` is in the fallback grid, not the grid's CRS."""
    if empty_cells is None or empty_cells.ids is None:
        return False
    is_lattice_id = empty_cells.ids.str.contains("/")
    is_in_grid_crs = empty_cells.ids.str.contains(f"/{reprojection.name}/", regex=False)
    return bool((is_lattice_id & ~is_in_grid_crs).any())


def filter_subsets(points: Points, subsets: list[GridSubset], region: Any) -> list[GridSubset]:
    """Exclude the rows outside ``region``."""
    is_inside = find_points_within(region, points.x, points.y)
    return [GridSubset(tiling, projected.select_rows(is_inside)) for tiling, projected in subsets]


def build_cells(
    layer: PointLayer,
    subsets: list[GridSubset],
    empty_cells: EmptyCellSpec | None = None,
    min_count: int | None = None,
) -> tuple[IntArray, CellColumns]:
    """Return each row's cell index, and the cells' columns.

    Each polygon covers its rows, unless it has fewer than ``min_count`` rows.
    """
    main_subset, *fallback_subsets = subsets
    results = [_build_subset_cells(layer, main_subset, empty_cells, min_count)]
    # The fallback grid gets empty cells only by id.
    fallback_cells = None if empty_cells is None or empty_cells.ids is None else empty_cells
    for subset in fallback_subsets:
        results.append(_build_subset_cells(layer, subset, fallback_cells, min_count))
    return _concat_subset_cells(layer.points, subsets, results)


def clip_cell_columns(
    points: Points, reprojection: Reprojection, codes: IntArray, cells: CellColumns, region: Any
) -> tuple[IntArray, CellColumns]:
    """Clip the cells to ``region``, update their areas, and drop those that have no area."""
    cells["geometry"], is_clipped = clip_cells(
        cells["geometry"], region, points.x, points.y, codes, reprojection
    )
    surface = PlanarSurface(get_unit(points.crs), reprojection.source)
    cells["area"][is_clipped] = surface.measure_areas(cells["geometry"][is_clipped])
    return filter_cells(codes, cells, _find_retained_cells(cells["geometry"], codes, None))


def filter_cells(
    codes: IntArray, cells: CellColumns, mask: BoolArray
) -> tuple[IntArray, CellColumns]:
    """Keep the cells where ``mask`` is true. The rows of the others get the code -1."""
    return filter_groups(codes, mask), {name: values[mask] for name, values in cells.items()}


def assemble_grid_layer(
    rows: RowSelection,
    codes: IntArray,
    cells: CellColumns,
    aggregates: list[tuple[str, Any]],
    params: dict[str, Any],
    output: OutputOptions = OutputOptions(),  # noqa: B008
) -> gpd.GeoDataFrame:
    """Add counts and densities to ``cells``, order the columns, and apply ``output.min_count``."""
    counts, weights = compute_totals(rows, codes, len(cells["geometry"]))
    sizes, weights = compute_densities(rows, counts, weights, cells["area"])
    means = {name: cells[name] for name in ("mean_x", "mean_y")} if output.mean_center else {}
    columns = {name: cells[name] for name in ("cell", "i", "j")} | counts | means | sizes | weights
    params = {"method": "grid", **params, **output._asdict(), "weights": rows.weights_name}
    info = LayerInfo("Polygon", style_column="count")
    layer = build_layer(rows, columns, aggregates, cells["geometry"], params, info)
    return layer if output.min_count is None else _suppress_cells(layer, output)


def _suppress_cells(layer: gpd.GeoDataFrame, output: OutputOptions) -> gpd.GeoDataFrame:
    """Drop the occupied cells below ``min_count`` or, with ``keep_empty``, mask their values."""
    is_suppressed = (layer["count"] > 0) & (layer["count"] < output.min_count)
    if not output.keep_empty:
        return layer[~is_suppressed].reset_index(drop=True)
    names = layer.columns.difference(["cell", "i", "j", "area", "area_km2", "geometry"])
    mask_columns(layer, names, is_suppressed.to_numpy())
    return layer


def find_row_cells(
    layer: PointLayer, options: GridOptions, reprojection: Reprojection
) -> pd.Series:
    """Return each row's cell id, on the layer's index. It is missing for excluded rows."""
    rows, points = layer
    subsets, _ = resolve_grid(points, options, reprojection)
    results = []
    for tiling, projected in subsets:
        cells = tiling.bin_rows(projected)
        results.append((cells.codes, {"cell": tiling.format_ids(cells).array}))
    codes, columns = _concat_subset_cells(points, subsets, results)
    ids = pd.Series(columns["cell"]).array.take(rows.expand_to_all_rows(codes, -1), allow_fill=True)
    return pd.Series(ids, rows.frame.index.copy(), name="cell", copy=False)


def _build_subset_cells(
    layer: PointLayer, subset: GridSubset, empty_cells: EmptyCellSpec | None, min_count: int | None
) -> tuple[IntArray, CellColumns]:
    """Return the cell index of each row of ``subset``, and the cells' columns."""
    rows, points = layer
    tiling, projected = subset
    cells = tiling.bin_rows(projected)
    weights = None if rows.weights is None else rows.weights[projected.mask]
    mean_coords = average_by_group(cells.codes, len(cells.i), tiling.to_coords(projected), weights)
    means = np.array(tiling.from_coords(mean_coords))
    if empty_cells is not None:
        occupied_codes, occupied_means = cells.codes, means
        if empty_cells.ids is None:
            cells = tiling.add_empty_cells(cells, projected, empty_cells.region)
        else:
            cells = tiling.add_cells_by_id(cells, empty_cells.ids)
        means = np.full((2, len(cells.i)), np.nan)
        means[:, cells.codes] = occupied_means[:, occupied_codes]

    member_cells, members = cells, projected
    if min_count is not None:  # a suppressed row must not affect the edges of a published cell
        is_published = np.bincount(cells.codes)[cells.codes] >= min_count
        is_member = np.zeros(len(points.x), np.bool_)
        is_member[projected.mask] = is_published
        member_cells = cells._replace(codes=cells.codes[is_published])
        members = projected.select_rows(is_member)
    polygons, areas = tiling.build_polygons(
        member_cells, members, points.x[members.mask], points.y[members.mask]
    )
    i, j = tiling.get_index_columns(cells)
    columns = {
        "cell": tiling.format_ids(cells).array,
        "i": i,
        "j": j,
        "mean_x": means[0],
        "mean_y": means[1],
        "area": areas,
        "geometry": polygons,
    }
    return cells.codes, columns


def _concat_subset_cells(
    points: Points, subsets: list[GridSubset], results: list[tuple[IntArray, CellColumns]]
) -> tuple[IntArray, CellColumns]:
    """Concatenate the codes and columns of each subset. A row in no subset gets the code -1."""
    first_codes, first_columns = results[0]
    if len(subsets) == 1 and len(first_codes) == len(points.x):
        return first_codes, first_columns
    codes = np.full(len(points.x), -1)
    code_offset = 0
    for subset, (subset_codes, columns) in zip(subsets, results, strict=True):
        codes[subset.projected.mask] = subset_codes + code_offset
        code_offset += len(columns["cell"])
    frames = [pd.DataFrame(columns) for _, columns in results]
    combined = pd.concat([frame for frame in frames if len(frame)] or frames[:1])
    return codes, {
        name: values.to_numpy(copy=True) if isinstance(values.dtype, np.dtype) else values.array
        for name, values in combined.items()
    }


def _find_retained_cells(polygons: ObjectArray, codes: IntArray, region: Any | None) -> BoolArray:
    """Return the mask of the cells that have an area, and are occupied or intersect ``region``."""
    is_retained = shapely.area(polygons) > 0
    if region is not None:
        shapely.prepare(region)
        is_occupied = np.bincount(codes, minlength=len(polygons)) > 0
        is_retained &= is_occupied | shapely.intersects(region, polygons)
    return is_retained
