"""The interfaces for constructing geometry, which is independent of how distance is measured.

Callers never test which class implements them. A step that differs between the plane and the
ellipsoid is a member of one of these protocols.
"""

from typing import Protocol, Self

from geogroup.algorithms.arrays.types import (
    BoolArray,
    Bounds,
    Coords,
    FloatArray,
    IntArray,
    ObjectArray,
)
from geogroup.algorithms.geometry.paths import Paths
from geogroup.algorithms.geometry.voronoi import Borders
from geogroup.crs.definitions import Unit
from geogroup.crs.georeference import Georeference
from geogroup.inputs.lengths import Length
from geogroup.surfaces.types import Boxes, ClusterVertices, ConvexHulls


class Surface(Protocol):
    """The surface on which centres and hulls are constructed.

    ``x``, ``y``, vertices and polygons are in the layer's CRS, and lengths are in ``unit``.
    """

    @property
    def georeference(self) -> Georeference | None:
        """The layer's CRS with its ellipsoid, or None if it has no ellipsoid."""

    @property
    def unit(self) -> Unit:
        """The unit of lengths on this surface."""

    @property
    def crs_units_per_unit(self) -> float:
        """The nominal length of one ``unit`` in the layer's CRS."""

    @property
    def has_antimeridian(self) -> bool:
        """Whether the surface is continuous across a meridian at which the map is cut."""

    @property
    def curvature(self) -> float:
        """The reciprocal of the surface's mean radius, which is 0 for a plane."""

    @property
    def max_pad(self) -> float:
        """The largest ``pad`` that is supported, which can be infinite."""

    @property
    def voronoi_builder(self) -> VoronoiBuilder:
        """The steps of a Voronoi partition on this surface."""

    def convert_length(self, length: Length) -> float:
        """Return ``length`` in ``unit``."""

    def to_coords(self, x: FloatArray, y: FloatArray) -> Coords:
        """Return Cartesian coordinates, in which means and straight distances are computed."""

    def from_coords(self, coords: Coords) -> tuple[FloatArray, FloatArray]:
        """Return the x and y of Cartesian coordinates, which need not lie on the surface."""

    def to_elevated_coords(self, x: FloatArray, y: FloatArray, heights: FloatArray) -> Coords:
        """Return the three Cartesian coordinates of positions at ``heights`` above the surface."""

    def trace_paths(self, paths: Paths, tolerance: float) -> tuple[Paths, Coords]:
        """Return paths with edges within ``tolerance`` of their chords, and their coordinates."""

    def compute_centroids(self, paths: Paths) -> tuple[FloatArray, FloatArray]:
        """Return the x and y of the centroids of one or more rows."""

    def measure_areas(self, polygons: ObjectArray) -> FloatArray:
        """Return areas in square metres or, if the CRS has no unit, in square layer units."""

    def find_hull_vertices(
        self, x: FloatArray, y: FloatArray, codes: IntArray, cluster_count: int
    ) -> IntArray:
        """Return rows, possibly repeated, that have the same convex hulls as all rows."""

    def build_convex_hulls(
        self, vertices: ClusterVertices, pad: float, buffer: float
    ) -> ConvexHulls:
        """Return convex hulls buffered by ``buffer``, or by at least ``pad`` if thinner than it."""

    def fit_boxes(self, vertices: ClusterVertices, buffer: float) -> Boxes:
        """Return bounding boxes, which the caller will buffer by ``buffer``."""

    def project_clusters(self, vertices: ClusterVertices) -> LocalPlanes:
        """Return a plane for each cluster, in which any planar algorithm can build its hull."""

    def compute_max_margin_width(self, pad: float) -> float:
        """Return the width, in CRS units, below which a clipped hull can be only its margin."""

    def add_rounding_margins(self, polygons: ObjectArray) -> ObjectArray:
        """Return ``polygons`` buffered against rounding, within the valid range of coordinates."""

    def clip_to_domain(self, polygons: ObjectArray) -> ObjectArray:
        """Return the parts of ``polygons`` whose coordinates are locations on this surface."""

    def is_near_domain_boundary(self, x: FloatArray, y: FloatArray) -> BoolArray:
        """Return whether each point is near a line at which polygons are split or clipped."""


class LocalPlanes(Protocol):
    """A Cartesian plane for each cluster, with coordinates in the surface's unit.

    Arguments and results have one element per cluster. A *margin* is the distance by which a
    polygon is enlarged so that it still covers its vertices after rounding and reprojection.
    """

    @property
    def vertices(self) -> ClusterVertices:
        """The clusters' vertices in their planes, without noise."""

    @property
    def centering_iterations(self) -> int:
        """The number of rounds of fitting a centre and ``recenter`` after which it converges."""

    def recenter(self, centers: FloatArray) -> tuple[Self, FloatArray]:
        """Return planes with true distances from ``centers``, and ``centers`` in those planes."""

    def project_geometries(self, geometries: ObjectArray, buffer_distance: float) -> ObjectArray:
        """Project from the layer's CRS, with an error that is small beside ``buffer_distance``."""

    def compute_bearings(self, centers: FloatArray, directions: FloatArray) -> FloatArray:
        """Return the degrees clockwise from true north to unit vectors, in [0, 180)."""

    def compute_margins(
        self, positions: FloatArray, widths: FloatArray, lengths: FloatArray
    ) -> FloatArray:
        """Return the margins of polygons of these sizes, with coordinates like ``positions``."""

    def compute_min_buffer_distances(self, margins: FloatArray) -> FloatArray:
        """Return the smallest distances by which a line can be buffered into a valid polygon."""

    def add_reprojection_margins(self, polygons: ObjectArray, margins: FloatArray) -> ObjectArray:
        """Return polygons that still cover their own vertices after ``reproject_polygons``."""

    def reproject_polygons(
        self,
        polygons: ObjectArray,
        margins: FloatArray,
        buffer_distances: FloatArray,
        covers_vertices: bool,
    ) -> tuple[ObjectArray, FloatArray]:
        """Return valid polygons in the layer's CRS, and their areas as in ``measure_areas``.

        ``polygons`` already include ``margins`` and ``buffer_distances``, which set the tolerance.
        With ``covers_vertices``, each result covers all vertices of its cluster.
        """


class VoronoiBuilder(Protocol):
    """The steps of a Voronoi partition that depend on the surface."""

    def to_site_coords(self, x: FloatArray, y: FloatArray) -> FloatArray:
        """Return an (n, d) array in which Euclidean distance identifies the nearest site."""

    def build_borders(self, site_coords: FloatArray, labels: IntArray, bounds: Bounds) -> Borders:
        """Return the borders between unique sites with different labels, at least in ``bounds``.

        They are in the layer's CRS.
        """

    def find_interior_points(self, faces: ObjectArray) -> ObjectArray:
        """Return a point in each face that is on the face's side of the exact borders."""
