"""Faces that each have one nearest cluster: the steps common to territories and ``overlap=False``.

Voronoi borders and polygon boundaries are noded together in the layer's CRS, and each resulting
face is assigned to one cluster. Adjacent polygons therefore have identical vertices.
"""

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import shapely

from geogroup.algorithms.arrays.groups import find_group_minima, select_representative_rows
from geogroup.algorithms.arrays.types import Bounds, FloatArray, IntArray, ObjectArray
from geogroup.algorithms.neighbors.scipy_tree import build_kd_tree
from geogroup.algorithms.neighbors.unique_points import find_unique_points
from geogroup.algorithms.runtime.threads import start_task
from geogroup.layers.hulls.noding import Lines, Segments, build_faces, extract_edges
from geogroup.surfaces.protocol import VoronoiBuilder
from geogroup.surfaces.types import ClusterVertices


class Sites(NamedTuple):
    """Unique locations. A location in several clusters has the label of the first."""

    coords: FloatArray  # from VoronoiBuilder.to_site_coords
    labels: IntArray
    xy: FloatArray  # in the layer's CRS
    inverse_indices: IntArray  # the site of each vertex


class SiteLocator:
    """Finds the nearest site. Its k-d tree is built in the background."""

    def __init__(self, builder: VoronoiBuilder, sites: Sites) -> None:
        self.builder = builder
        self._labels = sites.labels
        self._get_tree = cache(start_task(partial(build_kd_tree, sites.coords)))

    def find_labels(self, points: ObjectArray) -> IntArray:
        """Return the label of the nearest site to each shapely point."""
        return self._labels[self._get_tree().query(to_query_coords(self.builder, points))[1]]


def find_sites(builder: VoronoiBuilder, vertices: ClusterVertices) -> Sites:
    """Return the unique locations among ``vertices``, which must have no noise."""
    x, y, codes, _ = vertices
    unique_points = find_unique_points(tuple(builder.to_site_coords(x, y).T.copy()))
    site_count = len(unique_points.weights)
    labels = find_group_minima(unique_points.inverse_indices, site_count, codes.astype(np.float64))
    rows = select_representative_rows(unique_points.inverse_indices, site_count)
    return Sites(
        coords=np.column_stack(unique_points.tree.coords),
        labels=labels.astype(np.int64),
        xy=np.column_stack([x[rows], y[rows]]),
        inverse_indices=unique_points.inverse_indices,
    )


def to_query_coords(builder: VoronoiBuilder, points: ObjectArray) -> FloatArray:
    """Return the site coordinates of shapely points, with 0 for those outside the domain."""
    return np.nan_to_num(builder.to_site_coords(*shapely.get_coordinates(points).T))


def build_border_lines(builder: VoronoiBuilder, sites: Sites, bounds: Bounds) -> Lines:
    """Return the borders between sites with different labels, at least within ``bounds``."""
    if (sites.labels == sites.labels[0]).all():
        return Lines(np.empty(0, object), np.empty(0, np.int64))
    starts, ends, chains = builder.build_borders(sites.coords, sites.labels, bounds)
    is_near = (np.maximum(starts, ends) >= bounds[:2]) & (np.minimum(starts, ends) <= bounds[2:])
    has_length = (starts[:, 0] != ends[:, 0]) | (starts[:, 1] != ends[:, 1])
    is_kept = is_near[:, 0] & is_near[:, 1] & has_length
    return Segments(starts, ends, chains).select_rows(is_kept).merge_into_lines()


def tile_polygon(
    locator: SiteLocator, borders: Lines, polygon: Any
) -> tuple[ObjectArray, IntArray]:
    """Return the faces into which ``borders`` divide ``polygon``, and their labels."""
    faces = build_faces(borders, extract_edges(np.array([polygon])).merge_into_lines())
    interior_points = locator.builder.find_interior_points(faces)
    shapely.prepare(polygon)
    is_inside = shapely.intersects(polygon, interior_points)
    return faces[is_inside], locator.find_labels(interior_points[is_inside])
