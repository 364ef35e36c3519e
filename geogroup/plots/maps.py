"""Maps of clusters: with hulls, or with lines from each centre to its members."""

from typing import Any

import numpy as np
import shapely
from matplotlib.collections import PathCollection
from matplotlib.colors import to_rgba_array
from matplotlib.path import Path
from matplotlib.ticker import FuncFormatter, MaxNLocator

from geogroup.algorithms.arrays.types import Bounds, FloatArray, IntArray, ObjectArray
from geogroup.algorithms.arrays.vectors import compute_bounds
from geogroup.algorithms.geometry.paths import LINE, POINT, SHELL
from geogroup.crs.definitions import get_unit
from geogroup.crs.georeference import Georeference
from geogroup.errors import InputError, format_count
from geogroup.layers.colors import COLORS, compute_cluster_colors
from geogroup.layers.points import build_centers_layer
from geogroup.layers.result_hulls import HullsOption
from geogroup.models.assignment import ClusterAssignment
from geogroup.plots import canvas
from geogroup.plots.geometries import VisiblePaths, build_visible_paths
from geogroup.plots.text import describe_subset, format_title
from geogroup.plots.view import MapView, build_map_view, build_visible_hulls, sample_indices

_MAX_SPIDER_LINES = 20_000
_MAX_VECTOR_VERTICES = 200_000
_MIN_SEPARATED_SIZE = 0.008  # as a fraction of the map


def plot_map(
    assignment: ClusterAssignment,
    ax: Any,
    hulls: HullsOption = None,
    panel_title: str | None = None,
) -> Any:
    """Draw the rows over their hulls. With ``panel_title``, draw a compact panel of a sweep."""
    view = _require_map_view(assignment)
    colors = compute_cluster_colors(assignment)
    cluster_count = len(assignment.names)
    ax, hull_count = _draw_hulls(assignment, view, ax, hulls, colors)
    marker_size = canvas.compute_marker_size(len(view.x)) * (1 if panel_title is None else 0.3)
    if view.geometries is None:
        canvas.draw_points(ax, (view.x, view.y), colors[view.codes], marker_size)
    else:
        _draw_geometries(ax, build_visible_paths(view), colors, marker_size)
    if panel_title is not None:
        ax.set(xticks=[], yticks=[], xlabel="", ylabel="")
        canvas.set_title(ax, panel_title, format_count(cluster_count, "cluster"))
        return ax
    hull_note = describe_subset(hull_count, cluster_count, "hull") if hull_count else ""
    canvas.set_title(ax, format_title(assignment), view.omission_note, hull_note)
    canvas.add_cluster_legend(ax, assignment, colors)
    return ax


def plot_spider(assignment: ClusterAssignment, ax: Any, hulls: HullsOption = None) -> Any:
    """Draw lines from each centre to its members, over ``hulls`` unless that is None."""
    view = _require_map_view(assignment)
    colors = compute_cluster_colors(assignment)
    if hulls is None:
        ax = _prepare_map_axes(assignment, view, ax)
    else:
        ax, _ = _draw_hulls(assignment, view, ax, hulls, colors)
    if view.geometries is not None:
        _draw_geometries(ax, build_visible_paths(view), colors, 1, opacity=0.25)
    center_geometries = build_centers_layer(assignment, []).geometry.to_numpy()
    # Unlike get_coordinates, bounds gives NaN for a missing geometry.
    centers = shapely.bounds(view.transform_geometries(center_geometries))[:, :2]

    rows = sample_indices(len(view.x), _MAX_SPIDER_LINES)
    points = np.column_stack([view.x[rows], view.y[rows]])
    codes = view.codes[rows]
    point_centers = np.vstack([centers, (np.nan, np.nan)])[codes]  # NaN for noise
    if (georeference := assignment.surface.georeference) is not None:
        _fix_antimeridian_crossings(point_centers, points, georeference, view.is_recentered)
    canvas.draw_spider_lines(ax, points, point_centers, colors[codes])
    canvas.draw_points(ax, points.T, colors[codes], canvas.compute_marker_size(len(rows)) / 2)
    canvas.draw_centers(ax, centers, colors[:-1])
    row_note = describe_subset(len(rows), len(view.x), "row")
    canvas.set_title(ax, format_title(assignment), view.omission_note, row_note)
    canvas.add_cluster_legend(ax, assignment, colors)
    return ax


def _fix_antimeridian_crossings(
    starts: FloatArray, ends: FloatArray, georeference: Georeference, is_recentered: bool
) -> None:
    """Modify ``starts`` in place, so that no line across the antimeridian spans the entire map.

    In a geographic CRS, such a line continues beyond the axis limits. Otherwise it is omitted.
    """
    if georeference.is_lonlat:
        period = 360 / georeference.degrees_per_angle
        lon_axis = 1 if georeference.is_latitude_first and not is_recentered else 0
        starts[:, lon_axis] += period * np.round((ends[:, lon_axis] - starts[:, lon_axis]) / period)
    elif georeference.min_longitude is not None and not is_recentered:
        start_lon, _ = georeference.to_map_lonlat(*starts.T.copy())
        end_lon, _ = georeference.to_map_lonlat(*ends.T.copy())
        starts[np.abs(end_lon - start_lon) > 180] = np.nan


def _require_map_view(assignment: ClusterAssignment) -> MapView:
    """Return the view, and reject a result that has rows but no locations."""
    view = build_map_view(assignment)
    if len(view.x) == 0 and len(assignment.codes) > 0:
        raise InputError(
            'A map requires locations, and no row has a geometry. Use plot("ordination") or '
            'plot("pairs").'
        )
    return view


def _draw_hulls(
    assignment: ClusterAssignment, view: MapView, ax: Any, hulls: HullsOption, colors: IntArray
) -> tuple[Any, int]:
    """Return the Axes and the hull count. The extent expands to contain explicit ``hulls``."""
    layer, codes = build_visible_hulls(assignment, hulls)
    polygons = view.transform_geometries(layer.geometry.to_numpy())
    if hulls is not None and len(polygons):
        view = view._replace(bounds=_expand_bounds(view.bounds, polygons))
    ax = _prepare_map_axes(assignment, view, ax)
    _draw_polygons(ax, polygons, colors[codes])
    return ax, len(polygons)


def _expand_bounds(bounds: Bounds, polygons: ObjectArray) -> Bounds:
    """Expand ``bounds`` to the polygons that exceed them by no more than their longer side."""
    lower, upper = np.reshape(bounds, (2, 2))
    size = (upper - lower).max()
    boxes = shapely.bounds(polygons).reshape(-1, 2, 2)
    is_included = ((boxes >= lower - size) & (boxes <= upper + size)).all(axis=(1, 2))
    padded_boxes = boxes[is_included] + np.array([[-0.02], [0.02]]) * size
    x, y = np.vstack([lower, upper, *padded_boxes]).T
    return compute_bounds(x, y)


def _prepare_map_axes(assignment: ClusterAssignment, view: MapView, ax: Any) -> Any:
    """Return Axes with the limits, aspect ratio, directions and labels of ``view``."""
    west, south, east, north = view.bounds
    height_ratio = (north - south) * view.aspect / (east - west)
    figure_width = 2.4 + 5.6 / np.clip(height_ratio, 0.75, 1.6)
    figure_height = 1 + 5.6 * np.clip(height_ratio / 0.75, 0.4, 1)
    ax = canvas.resolve_axes(ax, (figure_width, figure_height))
    ax.set(xlim=(west, east), ylim=(south, north), aspect=view.aspect)
    ax.xaxis.set_inverted(view.is_x_inverted)
    ax.yaxis.set_inverted(view.is_y_inverted)
    ax.ticklabel_format(style="plain", useOffset=False)
    ax.tick_params(labelsize="small")
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 3, 5, 10]))
    georeference = assignment.surface.georeference
    if view.is_recentered:
        ax.xaxis.set_major_formatter(FuncFormatter(lambda lon, _: f"{180 - (180 - lon) % 360:.8g}"))
        canvas.set_axis_labels(ax, "longitude", "latitude")
    elif georeference is not None and georeference.is_lonlat:
        canvas.set_axis_labels(ax, *georeference.order_axes("longitude", "latitude"))
    else:
        unit = get_unit(assignment.points.crs)
        unit_suffix = f" ({unit.name})" if unit.meters else ""
        canvas.set_axis_labels(ax, f"x{unit_suffix}", f"y{unit_suffix}")
    return ax


def _draw_polygons(ax: Any, polygons: ObjectArray, colors: IntArray) -> None:
    paths = [_to_path(polygon) for polygon in shapely.orient_polygons(polygons)]
    collection = PathCollection(
        paths,
        facecolors=to_rgba_array(COLORS[colors], 0.18),
        edgecolors=COLORS[colors],
        linewidths=1.0 if len(paths) <= 100 else 0.5,
        zorder=1,
    )
    collection.set_transform(ax.transData)
    ax.add_collection(collection, autolim=False)


def _draw_geometries(
    ax: Any, visible: VisiblePaths, colors: IntArray, marker_size: float, opacity: float = 0.75
) -> None:
    """Draw the rows as one path for each colour and dimension, with noise at the bottom."""
    paths, path_colors = visible.paths, colors[visible.codes]
    # An outline in the fill's colour keeps small polygons visible. White separates large ones.
    is_large = np.median(visible.part_sizes) > _MIN_SEPARATED_SIZE
    for is_polygon, mask in ((True, paths.kinds >= SHELL), (False, paths.kinds == LINE)):
        used_colors = np.unique(path_colors[mask])
        compound_paths = []
        for color in used_colors:
            vertices, is_first = visible.select_vertices(mask & (path_colors == color))
            compound_paths.append(Path(vertices, np.where(is_first, Path.MOVETO, Path.LINETO)))
        collection = PathCollection(
            compound_paths,
            facecolors=to_rgba_array(COLORS[used_colors], opacity) if is_polygon else "none",
            edgecolors=(1, 1, 1, 0.45) if is_polygon and is_large else COLORS[used_colors],
            linewidths=0.3 if is_polygon else 1.5 if is_large else 0.6,
            zorder=0.9 if is_polygon and is_large else 1.5,
            rasterized=len(paths.x) > _MAX_VECTOR_VERTICES,
        )
        collection.set_transform(ax.transData)
        if compound_paths:
            ax.add_collection(collection, autolim=False)
    if (is_point := paths.kinds == POINT).any():
        points, _ = visible.select_vertices(is_point)
        canvas.draw_points(ax, points.T, path_colors[is_point], marker_size)


def _to_path(polygon: Any) -> Any:
    rings = shapely.get_rings(shapely.get_parts(polygon))
    ring_paths = [Path(shapely.get_coordinates(ring), closed=True) for ring in rings]
    return Path.make_compound_path(*ring_paths)
