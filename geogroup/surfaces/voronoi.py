"""The implementations of ``VoronoiBuilder``: in the plane, and on the sphere."""

from dataclasses import dataclass

import numpy as np
import shapely

from geogroup.algorithms.arrays.chunks import concatenate_chunks
from geogroup.algorithms.arrays.types import Bounds, FloatArray, IntArray, ObjectArray
from geogroup.algorithms.arrays.vectors import normalize_vectors
from geogroup.algorithms.geometry.rings import Rings, densify_rings
from geogroup.algorithms.geometry.voronoi import (
    Arcs,
    Borders,
    build_planar_borders,
    build_spherical_borders,
)
from geogroup.crs.georeference import Georeference
from geogroup.crs.polygons import map_in_threads
from geogroup.surfaces.geocentric import from_geocentric, to_geocentric

# A spherical border is densified to this fraction of its distance from the nearest site.
_BORDER_TOLERANCE_FRACTION = 1e-3
_MIN_TOLERANCE_RADIANS = 1e-13


class PlanarVoronoiBuilder:
    """A ``VoronoiBuilder`` whose sites are x and y, and whose borders are exact segments."""

    def to_site_coords(self, x: FloatArray, y: FloatArray) -> FloatArray:
        return np.column_stack([x, y])

    def build_borders(self, site_coords: FloatArray, labels: IntArray, bounds: Bounds) -> Borders:
        x, y = site_coords.T
        return build_planar_borders(x, y, labels, bounds)

    def find_interior_points(self, faces: ObjectArray) -> ObjectArray:
        return map_in_threads(shapely.point_on_surface, faces)


@dataclass(frozen=True)
class SphericalVoronoiBuilder:
    """A ``VoronoiBuilder`` whose sites are unit vectors, and whose borders are densified arcs."""

    georeference: Georeference

    def to_site_coords(self, x: FloatArray, y: FloatArray) -> FloatArray:
        return normalize_vectors(np.column_stack(self.georeference.to_xyz(x, y)))

    def build_borders(self, site_coords: FloatArray, labels: IntArray, bounds: Bounds) -> Borders:
        arcs = build_spherical_borders(site_coords, labels)

        def project_chunk(rows: slice) -> Borders:
            return self._project_arcs(Arcs._make(field[rows] for field in arcs))

        return Borders(*concatenate_chunks(project_chunk, len(arcs.start)))

    def _project_arcs(self, arcs: Arcs) -> Borders:
        """Return the densified ``arcs`` in the layer's CRS."""
        georeference = self.georeference
        endpoints = np.stack([arcs.start, arcs.end], axis=1).reshape(-1, 3)
        borders = densify_rings(
            Rings(endpoints, np.arange(len(arcs.start)).repeat(2)),
            lambda xyz, _: from_geocentric(georeference, xyz),
            lambda map_points, _: normalize_vectors(to_geocentric(georeference, map_points)),
            np.maximum(_BORDER_TOLERANCE_FRACTION * arcs.clearance, _MIN_TOLERANCE_RADIANS),
            planet_radius=1.0,
        )
        edges = borders.find_edges()
        segments = np.stack([borders.points[edges], borders.points[edges + 1]], axis=1)
        chains = arcs.chain[borders.ring_indices[edges]]
        if georeference.min_longitude is not None:
            # A segment across the antimeridian ends just inside the domain on both sides, so it is
            # extended at both ends to reach the boundary. A segment that is not a true border only
            # splits a face into two with the same label.
            lon, _ = georeference.to_map_lonlat(*borders.points.T)
            is_crossing = np.abs(lon[edges + 1] - lon[edges]) > 180
            crossings = segments[is_crossing]
            extensions = np.stack([crossings, 2 * crossings - crossings[:, ::-1]], axis=2)
            segments = np.vstack([segments, extensions.reshape(-1, 2, 2)])
            chains = np.append(chains, chains[is_crossing].repeat(2))
        is_finite = np.isfinite(segments).all(axis=(1, 2))
        start, end = segments.compress(is_finite, axis=0).swapaxes(0, 1)
        return Borders(start, end, chains[is_finite])

    def find_interior_points(self, faces: ObjectArray) -> ObjectArray:
        # A point close to a densified border can be on the other side of the exact one.
        return map_in_threads(_find_central_points, faces)


def _find_central_points(faces: ObjectArray) -> ObjectArray:
    """Return a point in each face, at a distance from its boundary comparable to its width."""
    points = shapely.point_on_surface(faces)
    perimeters = shapely.length(faces)
    half_widths = shapely.area(faces) / perimeters
    is_near_boundary = shapely.distance(points, shapely.boundary(faces)) < half_widths / 2
    needs_center = is_near_boundary & (half_widths > 1e-6 * perimeters)
    tolerances = np.maximum(half_widths / 4, perimeters / 1e4)[needs_center]
    radius_lines = shapely.maximum_inscribed_circle(faces[needs_center], tolerances)
    centers = shapely.get_point(radius_lines, 0)
    is_inside = shapely.contains(faces[needs_center], centers)
    points[needs_center] = np.where(is_inside, centers, points[needs_center])
    return points
