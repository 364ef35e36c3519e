"""Geometry on the ellipsoid of the layer's CRS."""

from dataclasses import dataclass

import numpy as np
import shapely

from geogroup.algorithms.arrays.groups import filter_groups, sum_by_group
from geogroup.algorithms.arrays.types import BoolArray, Coords, FloatArray, IntArray, ObjectArray
from geogroup.algorithms.geometry.convex_hull import find_hull_vertices
from geogroup.algorithms.geometry.paths import Paths
from geogroup.crs.areas import measure_map_areas
from geogroup.crs.definitions import METER, Unit
from geogroup.crs.domain import clip_to_domain
from geogroup.crs.georeference import Georeference
from geogroup.crs.polygons import add_rounding_margins, collect_polygons, get_rounding_margins
from geogroup.inputs.lengths import Length
from geogroup.surfaces.geodesic_boxes import fit_geodesic_boxes
from geogroup.surfaces.geodesic_hulls import build_geodesic_hulls
from geogroup.surfaces.geodesic_paths import compute_centroids, trace_paths
from geogroup.surfaces.local_planes import EquidistantPlanes, fit_equidistant_planes
from geogroup.surfaces.types import Boxes, ClusterVertices, ConvexHulls
from geogroup.surfaces.voronoi import SphericalVoronoiBuilder

# A hull's width is compared with pad in a tangent plane, which is accurate only up to this size.
_MAX_PAD_METERS = 100_000
# The polygon of a projection's domain deviates from the exact boundary by less than this.
_DOMAIN_TOLERANCE_DEGREES = 0.01


@dataclass(frozen=True)
class EllipsoidalSurface:
    """A ``Surface`` with geocentric coordinates, lengths in metres and geodesic edges."""

    georeference: Georeference

    @property
    def unit(self) -> Unit:
        return METER

    @property
    def crs_units_per_unit(self) -> float:
        return self.georeference.units_per_meter

    @property
    def has_antimeridian(self) -> bool:
        return self.georeference.min_longitude is not None

    @property
    def curvature(self) -> float:
        return 1 / self.georeference.ellipsoid.mean_radius

    @property
    def max_pad(self) -> float:
        return _MAX_PAD_METERS

    @property
    def voronoi_builder(self) -> SphericalVoronoiBuilder:
        return SphericalVoronoiBuilder(self.georeference)

    def convert_length(self, length: Length) -> float:
        return length.to_unit(METER, self.georeference.unit)

    def to_coords(self, x: FloatArray, y: FloatArray) -> Coords:
        return self.georeference.to_xyz(x, y)

    def from_coords(self, coords: Coords) -> tuple[FloatArray, FloatArray]:
        return self.georeference.from_xyz(*coords)

    def to_elevated_coords(self, x: FloatArray, y: FloatArray, heights: FloatArray) -> Coords:
        return self.georeference.ellipsoid.elevate_points(self.to_coords(x, y), heights)

    def trace_paths(self, paths: Paths, tolerance: float) -> tuple[Paths, Coords]:
        return trace_paths(self.georeference, paths, tolerance)

    def compute_centroids(self, paths: Paths) -> tuple[FloatArray, FloatArray]:
        return compute_centroids(self.georeference, paths)

    def measure_areas(self, polygons: ObjectArray) -> FloatArray:
        return measure_map_areas(self.georeference, polygons, can_exceed_domain=True)

    def find_hull_vertices(
        self, x: FloatArray, y: FloatArray, codes: IntArray, cluster_count: int
    ) -> IntArray:
        # Geodesics are straight in the gnomonic projection onto each face of a cube.
        xyz = np.array(self.to_coords(x, y))
        rows = np.arange(len(codes))
        face_axis = np.abs(xyz).argmax(axis=0)
        depth, u, v = (xyz[(face_axis + offset) % 3, rows] for offset in range(3))
        face_codes = np.where(codes < 0, -1, 6 * codes + 2 * face_axis + (depth < 0))
        is_used = sum_by_group(face_codes, 6 * cluster_count) > 0
        face_codes = filter_groups(face_codes, is_used)
        face_count = int(is_used.sum())
        geodesic_vertices = find_hull_vertices(u / depth, v / depth, face_codes, face_count)
        return np.append(find_hull_vertices(x, y, codes, cluster_count), geodesic_vertices)

    def build_convex_hulls(
        self, vertices: ClusterVertices, pad: float, buffer: float
    ) -> ConvexHulls:
        return build_geodesic_hulls(self.georeference, vertices, pad, buffer)

    def fit_boxes(self, vertices: ClusterVertices, buffer: float) -> Boxes:
        return fit_geodesic_boxes(self.georeference, vertices.drop_noise(), buffer)

    def project_clusters(self, vertices: ClusterVertices) -> EquidistantPlanes:
        return fit_equidistant_planes(self.georeference, vertices.drop_noise())

    def compute_max_margin_width(self, pad: float) -> float:
        return pad * self.crs_units_per_unit / 10

    def add_rounding_margins(self, polygons: ObjectArray) -> ObjectArray:
        buffered = add_rounding_margins(polygons, get_rounding_margins(polygons))
        if not (self.georeference.is_lonlat and self.has_antimeridian):
            return buffered
        domain_bounds = np.array(self.georeference.lonlat_bounds)
        bounds = shapely.bounds(buffered)
        exceeds_domain = (bounds[:, :2] < domain_bounds[:2]).any(axis=1)
        exceeds_domain |= (bounds[:, 2:] > domain_bounds[2:]).any(axis=1)
        clipped = shapely.intersection(buffered[exceeds_domain], shapely.box(*domain_bounds))
        buffered[exceeds_domain] = collect_polygons(
            shapely.union(clipped, polygons[exceeds_domain])
        )
        return buffered

    def clip_to_domain(self, polygons: ObjectArray) -> ObjectArray:
        return clip_to_domain(polygons, self.georeference)

    def is_near_domain_boundary(self, x: FloatArray, y: FloatArray) -> BoolArray:
        meridians = [interruption.longitude for interruption in self.georeference.interruptions]
        if (min_longitude := self.georeference.min_longitude) is not None:
            meridians += [min_longitude, min_longitude + 360]
        lon, lat = self.georeference.to_map_lonlat(x, y)
        is_near = np.abs(lat) > 90 - _DOMAIN_TOLERANCE_DEGREES
        for meridian in meridians:
            is_near |= np.abs(lon - meridian) < _DOMAIN_TOLERANCE_DEGREES
        return np.asarray(is_near)
