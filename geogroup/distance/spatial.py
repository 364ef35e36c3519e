"""Distance between locations: in the plane of the CRS if that is accurate, else geodesic."""

from dataclasses import dataclass, replace
from typing import Any, Self

import geopandas as gpd
import numpy as np
import shapely
from pyproj import CRS, Geod, Transformer
from pyproj.exceptions import ProjError

from geogroup.algorithms.arrays.types import BoolArray, Coords, FloatArray
from geogroup.algorithms.geometry.ellipsoid import Ellipsoid
from geogroup.crs.definitions import Unit, get_unit
from geogroup.crs.distortion import is_planar_accurate
from geogroup.crs.domain import check_points_in_domain, find_points_outside_domain
from geogroup.crs.geodesics import convert_chords_to_geodesics
from geogroup.crs.georeference import get_layer_georeference, transform_points
from geogroup.crs.points import Points
from geogroup.distance.index_types import index_points
from geogroup.distance.metric import CoordinateMetric, Metric
from geogroup.distance.search import NeighborSearch, PointIndex, RowIndices
from geogroup.errors import InputError, emit_warning, format_count
from geogroup.inputs.geometry import extract_locations
from geogroup.inputs.labels import Classes
from geogroup.inputs.lengths import Length
from geogroup.inputs.options import validate_bool
from geogroup.inputs.rows import PointLayer, RowRequirements, RowSelection, parse_layer
from geogroup.surfaces.ellipsoid import EllipsoidalSurface
from geogroup.surfaces.plane import PlanarSurface
from geogroup.surfaces.protocol import Surface


@dataclass(frozen=True)
class SpatialMetric(CoordinateMetric):
    """The distance between ``points`` along ``surface``."""

    points: Points
    surface: Surface

    @property
    def unit(self) -> Unit:
        return self.surface.unit

    def convert_length(self, length: Length) -> float:
        return self.surface.convert_length(length)

    def compute_coords(self) -> Coords:
        return self.surface.to_coords(self.points.x, self.points.y)

    def get_input_columns(self) -> Coords:
        return self.points.x, self.points.y

    def index_queries(
        self, frame: gpd.GeoDataFrame, per: Classes | None
    ) -> tuple[RowSelection, NeighborSearch]:
        rows, points = self.parse_queries(frame, per)
        return rows, replace(self, points=points).build_search()

    def parse_queries(self, frame: gpd.GeoDataFrame, per: Classes | None) -> PointLayer:
        """Return the valid rows of another layer, in this metric's CRS."""
        requirements = RowRequirements(per=per, accepts_geometries=True)
        return self.reproject_layer(parse_layer(frame, None, requirements))

    def select_rows(self, indices: RowIndices) -> Self:
        """Return the metric of a subset of the rows."""
        return replace(self, points=self.points.select_points(indices))

    def reproject_layer(self, layer: PointLayer, name: str = "the other layer") -> PointLayer:
        """Return another layer in this metric's CRS, without the rows outside its domain."""
        points = reproject_points(layer.points, self.points.crs, (name, "the clustered layer"))
        is_measurable = self._find_measurable(points)
        if is_measurable.all():
            return PointLayer(layer.rows, _locate_at_centroids(points, self.surface))
        emit_warning(
            f"{format_count((~is_measurable).sum(), 'row')} of {name} cannot be used, "
            "being outside the domain of the clustered layer's CRS."
        )
        points = _locate_at_centroids(points.select_points(is_measurable), self.surface)
        return PointLayer(layer.rows.filter_rows(is_measurable), points)

    @classmethod
    def from_state(cls, state: dict[str, Any], location: SpatialMetric) -> Metric:
        return location if type(location) is cls else cls(location.points, location.surface)

    def _find_measurable(self, points: Points) -> BoolArray:
        return ~np.isnan(points.x)


class PlanarMetric(SpatialMetric):
    """Euclidean distance between the layer's x and y."""

    name = "planar"
    description = "in the plane"

    def project_to_map(self, coords: Coords) -> tuple[FloatArray, FloatArray]:
        return self.surface.from_coords(coords)


@dataclass(frozen=True)
class GeodesicMetric(SpatialMetric):
    """Distance along the ellipsoid. Its chords are those between geocentric coordinates."""

    surface: EllipsoidalSurface

    name = "geodesic"
    description = "on the ellipsoid"
    is_flat = False
    max_chord_ratio = 1.01

    @property
    def ellipsoid(self) -> Ellipsoid:
        return self.surface.georeference.ellipsoid

    @property
    def semi_axes(self) -> FloatArray:
        return self.ellipsoid.semi_axes

    def build_search(self) -> PointIndex:
        return index_points(self.compute_coords(), tie_keys=self.get_input_columns())

    def to_chord(self, distance: float) -> float:
        return self.ellipsoid.to_chord(distance)

    def to_min_chord(self, distance: float) -> float:
        return self.ellipsoid.to_min_chord(distance)

    def from_chord(self, chords: FloatArray) -> FloatArray:
        return self.ellipsoid.from_chord(chords)

    def compute_distance_matrix(self, p: float) -> FloatArray:
        matrix = super().compute_distance_matrix(p)
        lon, lat = self.surface.georeference.to_lonlat(self.points.x, self.points.y)
        convert_chords_to_geodesics(matrix, self.ellipsoid, lon, lat)
        return matrix

    def measure_pairs(self, first: Coords, second: Coords) -> FloatArray:
        ellipsoid = self.ellipsoid
        geod = Geod(a=ellipsoid.major, b=ellipsoid.minor)
        return np.asarray(geod.inv(*ellipsoid.to_lonlat(*first), *ellipsoid.to_lonlat(*second))[2])

    def project_to_map(self, coords: Coords) -> tuple[FloatArray, FloatArray]:
        """Project sinusoidally about the mean meridian, which may be the antimeridian."""
        equatorial = coords[0] + 1j * coords[1]
        latitudes = np.arctan2(coords[2], np.abs(equatorial))
        longitudes = np.angle(equatorial * equatorial.sum().conjugate())
        return longitudes * np.cos(latitudes), latitudes

    def _find_measurable(self, points: Points) -> BoolArray:
        is_measurable = super()._find_measurable(points)
        is_measurable[find_points_outside_domain(points, self.surface.georeference)] = False
        return is_measurable


def select_spatial_metric(points: Points, planar: bool | None) -> SpatialMetric:
    """Return the metric that ``planar`` requests or, if that is None, the accurate one."""
    located, _ = points.drop_missing()
    georeference = get_layer_georeference(located)
    if planar is None:
        planar = georeference is None or (
            not georeference.is_lonlat and is_planar_accurate(located, georeference)
        )
    if validate_bool("planar", planar):
        plane = PlanarSurface(get_unit(points.crs), georeference)
        return PlanarMetric(_locate_at_centroids(points, plane), plane)
    if georeference is None:
        raise InputError(
            "planar=False measures on the ellipsoid, but the layer has no CRS with an ellipsoid. "
            "Set its CRS with layer.set_crs(...), or omit planar."
        )
    check_points_in_domain(located, georeference)
    ellipsoid = EllipsoidalSurface(georeference)
    return GeodesicMetric(_locate_at_centroids(points, ellipsoid), ellipsoid)


def _locate_at_centroids(points: Points, surface: Surface) -> Points:
    located, mask = points.drop_missing()
    if located.geometries is None or len(located.x) == 0:
        return points
    x, y, rows = points.x.copy(), points.y.copy(), slice(None) if mask is None else mask
    x[rows], y[rows] = surface.compute_centroids(located.geometries.paths)
    return replace(points, x=x, y=y)


def reproject_points(points: Points, crs: CRS | None, names: tuple[str, str]) -> Points:
    """Return ``points`` in ``crs``. ``names`` describes their layer and the other, for errors."""
    if (points.crs is None) != (crs is None):
        without_crs, with_crs = names if points.crs is None else names[::-1]
        raise InputError(
            f"Cannot reproject between the layers: {without_crs} has no CRS, but {with_crs} has "
            "one. Set it with .set_crs(...)."
        )
    if points.crs is None or crs is None or points.crs == crs:
        return points
    try:
        transformer = Transformer.from_crs(points.crs, crs, always_xy=True)
        x, y = transform_points(transformer, points.x, points.y)
    except ProjError as error:
        raise InputError(
            f"There is no transformation from the CRS of {names[0]}, {points.crs.name}, to that of "
            f"{names[1]}, {crs.name}. Convert both to one CRS."
        ) from error
    geometries = None
    if points.geometries is not None:
        # A transformation that fails gives infinity, which unlike NaN still closes a ring.
        array = shapely.transform(points.geometries.array, transformer.transform, interleaved=False)
        x, y, geometries = extract_locations(array, crs)
    return Points.from_locations(x, y, crs, geometries)
