"""The interactive web map, built with folium."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import shapely
from pyproj import Transformer
from pyproj.exceptions import ProjError

from geogroup.algorithms.arrays.types import FloatArray, IntArray, ObjectArray
from geogroup.crs.geometries import split_into_parts
from geogroup.crs.georeference import transform_points
from geogroup.errors import InputError
from geogroup.layers.colors import COLORS, compute_cluster_colors
from geogroup.layers.result_hulls import HullsOption
from geogroup.models.assignment import ClusterAssignment
from geogroup.plots.text import describe_subset, join_notes, truncate_label
from geogroup.plots.view import (
    build_map_view,
    build_visible_hulls,
    compute_extent,
    find_split_longitude,
    recenter_geometries,
    sample_indices,
)

_MAX_POINTS = 10_000
_MAX_FEATURES = 20_000
_MAX_FEATURE_VERTICES = 200_000
_LEAFLET_OPTIONS = """
    attribution_control bounce_at_zoom_limits box_zoom close_popup_on_click double_click_zoom
    dragging ease_linearity fade_animation inertia inertia_deceleration inertia_max_speed keyboard
    keyboard_pan_delta marker_zoom_animation max_bounds_viscosity scroll_wheel_zoom tap_hold
    tap_tolerance touch_zoom track_resize wheel_debounce_time wheel_px_per_zoom_level
    world_copy_jump zoom_animation zoom_animation_threshold zoom_delta zoom_snap
""".split()  # noqa: SIM905
_LAYER_STYLES = {
    "points": {"stroke": False, "fillColor": None, "fillOpacity": 0.85},
    "features": {"weight": 1, "fillColor": None, "fillOpacity": 0.55},
    "hulls": {"weight": 1.5, "fillOpacity": 0.2},
}
_LAYER_SCRIPT = """{% macro script(this, kwargs) %}
{{ this._parent.get_name() }}
    .setStyle(({properties}) => ({...{{ this.style|tojson }}, color: properties.color}))
    .bindTooltip(layer => layer.feature.properties.tip, {sticky: true});
{% endmacro %}"""
_NOTE_HTML = (
    '<div style="position:absolute;z-index:999;left:8px;bottom:8px;padding:2px 8px;'
    'background:#fffd;color:#222;font:12px sans-serif">{}</div>'
)

type _CoordinateTransform = Callable[[FloatArray, FloatArray], tuple[FloatArray, FloatArray]]


def build_web_map(
    assignment: ClusterAssignment, hulls: HullsOption, options: dict[str, Any]
) -> Any:
    """Return a folium map of the hulls over a sample of the rows."""
    try:
        import folium
    except ImportError as error:
        raise ImportError(
            'explore() requires folium. Install it with pip install "geogroup[explore]".'
        ) from error

    _check_options(folium.Map, options)
    colors = compute_cluster_colors(assignment)
    transform, is_wgs84 = _create_transform(assignment)
    max_rows = _MAX_POINTS if assignment.points.geometries is None else _MAX_FEATURES
    located_rows = np.flatnonzero(~np.isnan(assignment.points.x))
    rows = located_rows[sample_indices(len(located_rows), max_rows)]
    rows = rows[np.argsort(assignment.codes[rows] >= 0, kind="stable")]  # noise is drawn first
    x, y = transform(assignment.points.x[rows], assignment.points.y[rows])
    is_transformed = ~np.isnan(x)
    x, y, rows = x[is_transformed], y[is_transformed], rows[is_transformed]
    hull_layer, hull_codes = build_visible_hulls(assignment, hulls)
    polygons = _transform_geometries(hull_layer.geometry.to_numpy(), transform, is_wgs84)
    features, feature_rows = None, rows
    if (geometries := assignment.points.geometries) is not None:
        # GEOS crashes when it densifies a collection that has an empty part.
        parts, feature_rows = split_into_parts(geometries.array[rows], rows)
        features = _transform_geometries(_simplify_geometries(parts), transform, is_wgs84, 4)
    if is_wgs84 and (min_longitude := find_split_longitude(x)) is not None:
        x = np.where(x < min_longitude, x + 360, x)
        polygons = recenter_geometries(polygons, min_longitude)
        features = None if features is None else recenter_geometries(features, min_longitude)

    bounds, is_inlier = compute_extent(x, y)
    if features is not None and is_inlier.any():
        is_shown = np.isin(feature_rows, rows[is_inlier])
        bounds = tuple(shapely.total_bounds(features[is_shown]))
    west, south, east, north = map(float, bounds)
    defaults: dict[str, Any] = {"prefer_canvas": True, "zoom_snap": 0.5}
    if not is_wgs84:
        defaults |= {"crs": "Simple", "tiles": None}
    has_explicit_view = "location" in options or "zoom_start" in options
    if has_explicit_view:
        defaults["location"] = [(south + north) / 2, (west + east) / 2]
    web_map = folium.Map(**(defaults | options))
    if not has_explicit_view:
        web_map.fit_bounds([[south, west], [north, east]])

    codes = assignment.codes[feature_rows]
    labels = np.append(assignment.names.to_numpy(object), "noise")[codes]
    point_attributes = pd.DataFrame({0: labels}, dtype=object)
    point_attributes.columns = [assignment.names.name]
    if features is None:
        _add_layer(web_map, "points", shapely.points(x, y), point_attributes, colors[codes])
    else:
        _add_layer(web_map, "features", features, point_attributes, colors[codes])
    hidden_columns = [hull_layer.active_geometry_name, "padded"]
    hull_attributes = hull_layer.drop(columns=hidden_columns, errors="ignore")
    if len(hull_attributes.columns) == 0:  # the labels are in the index
        hull_attributes = hull_attributes.reset_index()
    _add_layer(web_map, "hulls", polygons, hull_attributes, colors[hull_codes])
    folium.LayerControl().add_to(web_map)

    note = join_notes(
        describe_subset(len(x), len(located_rows), "point" if features is None else "row"),
        describe_subset(len(polygons), len(assignment.names), "hull") if len(polygons) else "",
        "" if is_inlier.all() else "zoom out for outliers",
    )
    if note:
        web_map.get_root().html.add_child(folium.Element(_NOTE_HTML.format(note)))
    return web_map


def _check_options(map_class: type, options: dict[str, Any]) -> None:
    """Reject unknown ``options``, which folium would pass to Leaflet, and Leaflet would ignore."""
    valid_names = {*inspect.signature(map_class).parameters, *_LEAFLET_OPTIONS} - {"kwargs"}
    for name in options:
        snake_case_name = re.sub("[A-Z]", lambda match: f"_{match[0].lower()}", name)
        if snake_case_name not in valid_names:
            raise InputError(
                f"explore() has no option {name!r}. Use hulls or an option of folium.Map, such as "
                "tiles or zoom_start. To style by a column, use .hulls().explore(...)."
            )


def _create_transform(assignment: ClusterAssignment) -> tuple[_CoordinateTransform, bool]:
    """Return the transform from the layer's CRS to the web map, and whether that is in WGS 84.

    A layer that cannot be transformed to WGS 84 is scaled to a square with a side of 256.
    """
    georeference = assignment.surface.georeference
    if georeference is not None:
        with suppress(ProjError):
            transformer = Transformer.from_crs(georeference.crs, 4326, always_xy=True)
            return lambda x, y: transform_points(transformer, x, y), True
    west, south, east, north = build_map_view(assignment).bounds
    scale = 256 / max(east - west, north - south)
    return lambda x, y: ((x - west) * scale, (y - south) * scale), False


def _simplify_geometries(geometries: ObjectArray) -> ObjectArray:
    """Return two-dimensional geometries, with less detail if they would make the page too large."""
    if shapely.get_num_coordinates(geometries).sum() > _MAX_FEATURE_VERTICES:
        fraction = 1 / (200 + 4 * _MAX_FEATURE_VERTICES / len(geometries))
        geometries = shapely.simplify(geometries, fraction * shapely.length(geometries))
    return shapely.force_2d(geometries)


def _transform_geometries(
    polygons: ObjectArray, transform: _CoordinateTransform, is_wgs84: bool, min_edge_count: int = 50
) -> ObjectArray:
    """Densify and transform geometries. One with a vertex that fails to transform is None."""
    polygons, lengths = polygons.copy(), shapely.length(polygons)
    has_length = lengths > 0
    polygons[has_length] = shapely.segmentize(
        polygons[has_length], lengths[has_length] / min_edge_count
    )
    polygons = shapely.transform(polygons, transform, interleaved=False)
    polygons[~np.isfinite(shapely.length(polygons))] = None
    if is_wgs84:
        longitude_ranges = np.ptp(shapely.bounds(polygons)[:, ::2], axis=1)
        for index in np.flatnonzero(longitude_ranges > 180):
            parts = [_unwrap_longitudes(part) for part in shapely.get_parts(polygons[index])]
            polygons[index] = parts[0] if len(parts) == 1 else shapely.multipolygons(parts)
    return polygons


def _unwrap_longitudes(polygon: Any) -> Any:
    """Make a polygon continuous across 180 degrees, where the layer's CRS did not split it.

    A ring that encircles a pole is closed through that pole.
    """
    if polygon.geom_type != "Polygon":
        return shapely.transform(polygon, lambda xy: np.unwrap(xy, period=360, axis=0))
    lon, lat = shapely.get_coordinates(polygon.exterior).T
    if np.abs(np.diff(lon)).max() <= 180:
        return polygon
    ring = np.column_stack([np.unwrap(lon, period=360), lat])
    if abs(ring[-1, 0] - ring[0, 0]) < 180:
        return shapely.Polygon(ring[:-1])
    pole_latitude = np.copysign(90, lat.mean())
    return shapely.Polygon([*ring, (ring[-1, 0], pole_latitude), (ring[0, 0], pole_latitude)])


def _add_layer(
    web_map: Any, name: str, geometries: ObjectArray, attributes: pd.DataFrame, colors: IntArray
) -> None:
    """Add a GeoJSON layer whose tooltips show ``attributes``, unless it has no geometry."""
    import folium
    from jinja2 import Template

    column_names = [_escape_text(column) for column in attributes.columns]
    rows = attributes.itertuples(index=False, name=None)
    geometries = shapely.transform(geometries, lambda xy: xy.round(6))
    features = [
        {
            "type": "Feature",
            "geometry": geometry.__geo_interface__,
            "properties": {"color": str(COLORS[color]), "tip": _format_tooltip(column_names, row)},
        }
        for geometry, color, row in zip(geometries, colors, rows, strict=True)
        if geometry is not None
    ]
    if not features:
        return
    marker = None
    if name != "hulls":
        marker = folium.CircleMarker(radius=3 if len(geometries) < 3000 else 1.5, fill=True)
    collection = {"type": "FeatureCollection", "features": features}
    layer = folium.GeoJson(collection, name=name, marker=marker)
    # A script binds the tooltips, since folium's treat their content as HTML in only some versions.
    script = folium.MacroElement()
    script._template = Template(_LAYER_SCRIPT)
    script.style = _LAYER_STYLES[name]
    layer.add_child(script).add_to(web_map)


def _format_tooltip(column_names: list[str], row: tuple[Any, ...]) -> str:
    """Return a line of HTML for each value. The first is the label, which is never rounded."""
    label, *values = row
    texts = [label, *(f"{value:,.6g}" if isinstance(value, float) else value for value in values)]
    return "<br>".join(
        f"<b>{name}</b> {_escape_text(text)}"
        for name, text in zip(column_names, texts, strict=True)
    )


def _escape_text(value: object) -> str:
    """Return ``value`` as HTML without any character that is special in Jinja or JavaScript."""
    return re.sub(r"[^\w ,.:+-]", lambda match: f"&#{ord(match[0])};", truncate_label(value, 200))
