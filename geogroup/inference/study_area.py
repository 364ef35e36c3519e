"""The default study area: the concave hull of a layer, without its outliers."""

from typing import Any

import numpy as np
import shapely

from geogroup.algorithms.geometry.alpha_shape import find_boundary_edges
from geogroup.crs.domain import clip_to_domain
from geogroup.crs.grid_crs import ProjectedRows, project_rows, select_grid_reprojection
from geogroup.crs.points import Points
from geogroup.crs.polygons import union_polygons
from geogroup.errors import InputError, capture_warnings
from geogroup.inputs.boundary import Boundary
from geogroup.layers.clip_region import build_clip_region


def estimate_study_area(
    points: Points, parameter: str, is_tight: bool, projected: ProjectedRows | None = None
) -> Any:
    """Return the area that the points occupy, in the layer's CRS.

    A tight area has holes and follows narrower bays. That makes a test of cluster sizes
    conservative, but would hide cold spots.

    ``projected`` has the points in a projected CRS, if that is known. ``parameter`` is the option
    that would supply the area instead.
    """
    if projected is None:
        with capture_warnings():  # they are about the shapes of cells
            projected, *_ = project_rows(points, select_grid_reprojection(points, None))
    reprojection = projected.reprojection
    edges = find_boundary_edges(projected.x, projected.y, 2.4 if is_tight else 3.3)
    area = shapely.build_area(shapely.multilinestrings(shapely.linestrings(edges)))
    if not area.area > 1e-12 * area.length**2:
        raise InputError(
            "The rows are too few or all on one line, so their hull is no study area. Pass the "
            f"area in which they could occur as {parameter}."
        )
    if not is_tight:
        area = union_polygons(shapely.polygons(shapely.get_exterior_ring(shapely.get_parts(area))))
    # The hull of n uniform points lacks 1/n of their area for each of its vertices (Efron, 1965).
    # Without this buffer, the density along the boundary would be too high.
    missing_area = area.area * shapely.get_num_coordinates(area) / len(projected.x)
    polygons = np.array([shapely.buffer(area, missing_area / area.length, quad_segs=1)])
    if reprojection.transformer is not None and reprojection.target is not None:
        polygons = clip_to_domain(polygons, reprojection.target)
    crs = points.crs if reprojection.transformer is None else reprojection.crs
    return build_clip_region(
        Boundary(shapely.get_parts(polygons), crs), points, reprojection.source
    )
