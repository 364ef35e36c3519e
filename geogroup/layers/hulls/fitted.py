"""Rectangles, circles and ellipses: hulls that are defined by a centre and two axes.

References
----------
Yuill (1971), "The standard deviational ellipse; an updated tool for spatial description".
"""

from typing import NamedTuple

import numpy as np
import shapely

from geogroup.algorithms.arrays.groups import average_by_group, find_group_maxima, find_group_minima
from geogroup.algorithms.arrays.types import BoolArray, FloatArray, ObjectArray
from geogroup.algorithms.arrays.vectors import compute_norms
from geogroup.algorithms.geometry.enclosing_circle import find_enclosing_circles
from geogroup.algorithms.geometry.rings import Rings, compute_circle_offsets
from geogroup.crs.polygons import map_in_threads, to_rings
from geogroup.layers.hulls.buffering import UnbufferedHulls, buffer_and_reproject
from geogroup.layers.hulls.types import HullInput, Hulls
from geogroup.surfaces.buffers import CIRCLE_VERTEX_COUNT
from geogroup.surfaces.protocol import LocalPlanes

# A template is the vertices of a hull with semi-axes of 1, whose major axis is along x.
SQUARE_TEMPLATE = np.array([(1.0, -1.0), (1.0, 1.0), (-1.0, 1.0), (-1.0, -1.0)])
_MAJOR_AXIS_TEMPLATE = np.array([(-1.0, 0.0), (1.0, 0.0)])
_INSCRIBED_TEMPLATE = compute_circle_offsets(np.ones(1), CIRCLE_VERTEX_COUNT)
# Its edges are tangent to the unit circle, so it covers every point that the circle does.
_CIRCUMSCRIBED_TEMPLATE = _INSCRIBED_TEMPLATE / np.cos(np.pi / CIRCLE_VERTEX_COUNT)


class HullAxes(NamedTuple):
    """The centre and axes of each cluster's hull, in its local plane."""

    centers: FloatArray
    directions: FloatArray  # the unit vector of the major axis
    semi_major: FloatArray
    semi_minor: FloatArray


def build_rectangles(hull_input: HullInput) -> Hulls:
    """Return each cluster's minimum-area rectangle."""
    planes = hull_input.surface.project_clusters(hull_input.vertices)
    axes = fit_minimum_rectangles(planes.vertices.build_convex_rings())
    unbuffered = transform_template(SQUARE_TEMPLATE, axes, planes, hull_input.pad)
    hulls = buffer_and_reproject(hull_input, planes, unbuffered)
    return hulls._replace(columns=_compute_axis_columns(planes, axes))


def build_circles(hull_input: HullInput) -> Hulls:
    """Return each cluster's minimum enclosing circle, or the circle that the method found."""
    planes, circles = hull_input.surface.project_clusters(hull_input.vertices), hull_input.circles
    if circles is None:
        for _ in range(planes.centering_iterations):
            centers = find_enclosing_circles(planes.vertices.build_convex_rings())
            planes, centers = planes.recenter(centers)
    else:
        projected = planes.project_geometries(shapely.points(circles[:, :2]), np.inf)
        planes, centers = planes.recenter(shapely.get_coordinates(projected))
    x, y, codes, _ = planes.vertices
    center_x, center_y = centers[codes].T
    radii = find_group_maxima(codes, len(centers), np.hypot(x - center_x, y - center_y))
    radii = radii if circles is None else np.maximum(radii, circles[:, 2])
    axes = HullAxes(centers, np.tile([1.0, 0.0], (len(radii), 1)), radii, radii)
    unbuffered = transform_template(_CIRCUMSCRIBED_TEMPLATE, axes, planes, hull_input.pad)
    hulls = buffer_and_reproject(hull_input, planes, unbuffered)
    return hulls._replace(columns={"radius": radii})


def build_ellipses(hull_input: HullInput) -> Hulls:
    """Return ellipses whose semi-axes are ``n_std`` standard deviations on the principal axes."""
    planes = hull_input.surface.project_clusters(hull_input.vertices)
    codes = planes.vertices.codes
    weights = None if hull_input.weights is None else hull_input.weights[hull_input.codes >= 0]

    def compute_means(*values: FloatArray) -> tuple[FloatArray, ...]:
        return average_by_group(codes, len(hull_input.names), values, weights)

    centers = np.column_stack(compute_means(planes.vertices.x, planes.vertices.y))
    planes, centers = planes.recenter(centers)
    x = planes.vertices.x - centers[codes, 0]
    y = planes.vertices.y - centers[codes, 1]
    x_variances, y_variances, covariances = compute_means(x * x, y * y, x * y)
    angles = np.arctan2(2 * covariances, x_variances - y_variances) / 2
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    major_offsets, minor_offsets = _project_onto_axes(np.column_stack([x, y]), directions[codes])
    standard_deviations = np.sqrt(compute_means(major_offsets**2, minor_offsets**2))
    semi_major, semi_minor = hull_input.n_std * standard_deviations

    axes = HullAxes(centers, directions, semi_major, semi_minor)
    unbuffered = transform_template(_INSCRIBED_TEMPLATE, axes, planes, hull_input.pad)
    hulls = buffer_and_reproject(hull_input, planes, unbuffered, covers_members=False)
    return hulls._replace(columns=_compute_axis_columns(planes, axes))


def fit_minimum_rectangles(convex_rings: Rings) -> HullAxes:
    """Return the minimum-area rectangle around each ring.

    GEOS supplies only the direction, because its rectangle can exclude a vertex by rounding.
    """
    lines = _to_lines_at_origin(convex_rings)
    corners, ring_indices = to_rings(map_in_threads(shapely.oriented_envelope, lines))
    sides = np.diff(corners, axis=0, append=corners[-1:])
    sides[np.diff(ring_indices, append=-1) != 0] = 0
    lengths = compute_norms(sides)
    max_lengths = find_group_maxima(ring_indices, len(lines), lengths)
    is_longest = (lengths == max_lengths[ring_indices]) & (lengths > 0)
    directions = np.tile([1.0, 0.0], (len(lines), 1))
    directions[ring_indices[is_longest]] = sides[is_longest] / lengths[is_longest, None]
    return fit_oriented_boxes(convex_rings, directions)


def fit_oriented_boxes(rings: Rings, directions: FloatArray) -> HullAxes:
    """Return the rectangle around each ring that has a side along its vector in ``directions``."""
    (points, ring_indices), origins = rings.translate_to_origin()
    normals = np.column_stack([-directions[:, 1], directions[:, 0]])
    offsets = _project_onto_axes(points, directions[ring_indices])
    minima = np.array([find_group_minima(ring_indices, len(origins), axis) for axis in offsets])
    maxima = np.array([find_group_maxima(ring_indices, len(origins), axis) for axis in offsets])
    midpoints = (minima + maxima) / 2
    half_extents = (maxima - minima) / 2
    centers = origins + (midpoints[0, :, None] * directions + midpoints[1, :, None] * normals)
    major_directions = np.where((half_extents[0] >= half_extents[1])[:, None], directions, normals)
    semi_minor, semi_major = np.sort(half_extents, axis=0)
    return HullAxes(centers, major_directions, semi_major, semi_minor)


def transform_template(
    template: FloatArray, axes: HullAxes, planes: LocalPlanes, pad: float
) -> UnbufferedHulls:
    """Scale, rotate and translate ``template`` to each cluster's ``axes``, with a margin."""
    margins = planes.compute_margins(axes.centers, 2 * axes.semi_minor, 2 * axes.semi_major)
    is_thin = 2 * axes.semi_minor < pad

    def transform_vertices(
        vertices: FloatArray, mask: BoolArray, added_margins: FloatArray | float
    ) -> FloatArray:
        major = np.outer(axes.semi_major[mask] + added_margins, vertices[:, 0])
        minor = np.outer(axes.semi_minor[mask] + added_margins, vertices[:, 1])
        cos, sin = axes.directions[mask, :1], axes.directions[mask, 1:]
        offsets = np.stack([major * cos - minor * sin, major * sin + minor * cos], axis=2)
        return axes.centers[mask][:, None] + offsets

    is_polygon = ~is_thin
    geometries = np.empty(len(is_thin), object)
    geometries[is_polygon] = shapely.polygons(
        transform_vertices(template, is_polygon, margins[is_polygon])
    )
    geometries[is_thin] = shapely.linestrings(transform_vertices(_MAJOR_AXIS_TEMPLATE, is_thin, 0))
    return UnbufferedHulls(geometries, is_thin, axes.semi_minor, margins)


def _to_lines_at_origin(rings: Rings) -> ObjectArray:
    """Return ``rings`` as LineStrings, each translated to start at (0, 0)."""
    translated, _ = rings.translate_to_origin()
    starts = rings.find_starts()
    # A LineString needs two vertices, so that of a one-vertex ring is repeated.
    single_vertices = starts[:-1][np.diff(starts) == 1]
    lines = translated.insert_vertices(single_vertices, translated.points[single_vertices])
    return shapely.linestrings(lines.points, indices=lines.ring_indices)


def _project_onto_axes(
    vectors: FloatArray, directions: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the components of ``vectors`` along ``directions`` and along their left normals."""
    x, y = vectors.T
    cos, sin = directions.T
    return x * cos + y * sin, y * cos - x * sin


def _compute_axis_columns(planes: LocalPlanes, axes: HullAxes) -> dict[str, FloatArray]:
    bearings = planes.compute_bearings(axes.centers, axes.directions)
    return {
        "major": 2 * axes.semi_major,
        "minor": 2 * axes.semi_minor,
        "bearing": np.where(axes.semi_major > 0, bearings, np.nan),
    }
