"""Geometry in the plane of the layer's CRS."""

import math
from dataclasses import dataclass

import numpy as np
import shapely

from geogroup.algorithms.arrays.types import BoolArray, Coords, FloatArray, IntArray, ObjectArray
from geogroup.algorithms.geometry.convex_hull import find_hull_vertices
from geogroup.algorithms.geometry.paths import Paths, measure_paths
from geogroup.crs.areas import measure_map_areas
from geogroup.crs.definitions import Unit
from geogroup.crs.georeference import Georeference
from geogroup.crs.polygons import add_rounding_margins, get_rounding_margins, to_boxes
from geogroup.inputs.lengths import Length
from geogroup.surfaces.local_planes import MapPlane
from geogroup.surfaces.planar_hulls import buffer_convex_rings
from geogroup.surfaces.types import Boxes, ClusterVertices, ConvexHulls
from geogroup.surfaces.voronoi import PlanarVoronoiBuilder


@dataclass(frozen=True)
class PlanarSurface:
    """A ``Surface`` on which x and y are Cartesian. Any ``georeference`` still gives true areas."""

    unit: Unit
    georeference: Georeference | None

    @property
    def crs_units_per_unit(self) -> float:
        return 1.0

    @property
    def has_antimeridian(self) -> bool:
        return False

    @property
    def curvature(self) -> float:
        return 0.0

    @property
    def max_pad(self) -> float:
        return math.inf

    @property
    def voronoi_builder(self) -> PlanarVoronoiBuilder:
        return PlanarVoronoiBuilder()

    def convert_length(self, length: Length) -> float:
        return length.to_unit(self.unit, self.unit)

    def to_coords(self, x: FloatArray, y: FloatArray) -> Coords:
        return x, y

    def from_coords(self, coords: Coords) -> tuple[FloatArray, FloatArray]:
        return coords[0], coords[1]

    def to_elevated_coords(self, x: FloatArray, y: FloatArray, heights: FloatArray) -> Coords:
        return x, y, heights

    def trace_paths(self, paths: Paths, tolerance: float) -> tuple[Paths, Coords]:
        return paths, (paths.x, paths.y)

    def compute_centroids(self, paths: Paths) -> tuple[FloatArray, FloatArray]:
        return self.from_coords(measure_paths(paths, (paths.x, paths.y)).centroids)

    def measure_areas(self, polygons: ObjectArray) -> FloatArray:
        if self.georeference is None:
            return shapely.area(polygons) * (self.unit.meters or 1) ** 2
        return measure_map_areas(self.georeference, polygons, can_exceed_domain=False)

    def find_hull_vertices(
        self, x: FloatArray, y: FloatArray, codes: IntArray, cluster_count: int
    ) -> IntArray:
        return find_hull_vertices(x, y, codes, cluster_count)

    def build_convex_hulls(
        self, vertices: ClusterVertices, pad: float, buffer: float
    ) -> ConvexHulls:
        polygons, is_padded = buffer_convex_rings(vertices.build_convex_rings(), pad, buffer)
        exceeds_hemisphere = np.zeros(len(polygons), np.bool_)
        return ConvexHulls(polygons, self.measure_areas(polygons), is_padded, exceeds_hemisphere)

    def fit_boxes(self, vertices: ClusterVertices, buffer: float) -> Boxes:
        lower, upper = vertices.drop_noise().compute_bounds()
        crosses_boundary = np.zeros(len(lower), np.bool_)
        return Boxes(to_boxes(*lower.T, *upper.T), lower, upper, upper - lower, crosses_boundary)

    def project_clusters(self, vertices: ClusterVertices) -> MapPlane:
        return MapPlane(self, vertices.drop_noise())

    def compute_max_margin_width(self, pad: float) -> float:
        return 0.0  # a margin is as thin as rounding error, so clipping already discards it

    def add_rounding_margins(self, polygons: ObjectArray) -> ObjectArray:
        return add_rounding_margins(polygons, get_rounding_margins(polygons))

    def clip_to_domain(self, polygons: ObjectArray) -> ObjectArray:
        return polygons

    def is_near_domain_boundary(self, x: FloatArray, y: FloatArray) -> BoolArray:
        return np.zeros(len(x), np.bool_)
