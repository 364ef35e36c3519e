"""Three-dimensional distance, between locations with heights."""

from dataclasses import dataclass, replace
from typing import Any

import geopandas as gpd

from geogroup.algorithms.arrays.types import Coords, FloatArray
from geogroup.crs.definitions import Unit
from geogroup.distance.metric import CoordinateMetric, Metric
from geogroup.distance.search import NeighborSearch
from geogroup.distance.spatial import SpatialMetric
from geogroup.errors import InputError
from geogroup.inputs.heights import Heights
from geogroup.inputs.labels import Classes
from geogroup.inputs.lengths import Length
from geogroup.inputs.rows import RowRequirements, RowSelection, parse_layer


@dataclass(frozen=True)
class HeightMetric(CoordinateMetric):
    """The straight distance in x, y and height, or between geocentric positions."""

    location: SpatialMetric
    heights: Heights  # of the valid rows

    name = "heights"
    description = "in three dimensions"

    def __post_init__(self) -> None:
        if self.unit.degrees is not None:
            raise InputError(
                f"z is a length, but planar=True measures this layer in {self.unit.name}s. "
                "Omit planar."
            )

    @property
    def unit(self) -> Unit:
        return self.location.unit

    def convert_length(self, length: Length) -> float:
        return self.location.convert_length(length)

    def compute_coords(self) -> Coords:
        points, scale = (
            self.location.points,
            (self.heights.unit.meters or 1) / (self.unit.meters or 1),
        )
        return self.location.surface.to_elevated_coords(
            points.x, points.y, self.heights.values * scale
        )

    def get_input_columns(self) -> Coords:
        return *self.location.get_input_columns(), self.heights.values

    def get_heights(self) -> Heights:
        return self.heights

    def project_to_map(self, coords: Coords) -> tuple[FloatArray, FloatArray] | None:
        return self.location.project_to_map(coords)

    def check_minkowski_p(self, p: float) -> None:
        self.location.check_minkowski_p(p)

    def index_queries(
        self, frame: gpd.GeoDataFrame, per: Classes | None
    ) -> tuple[RowSelection, NeighborSearch]:
        heights = self.heights.extract_like(frame)
        requirements = RowRequirements(per=per, heights=heights, accepts_geometries=True)
        rows, points = self.location.reproject_layer(parse_layer(frame, None, requirements))
        heights = heights._replace(values=rows.select_valid(heights.values))
        return rows, HeightMetric(replace(self.location, points=points), heights).build_search()

    def report_params(self) -> dict[str, Any]:
        return self.heights.report_params()

    def to_state(self) -> dict[str, Any]:
        return self.heights._asdict() | {"unit": tuple(self.heights.unit)}

    @classmethod
    def from_state(cls, state: dict[str, Any], location: SpatialMetric) -> Metric:
        return cls(location, Heights(**state)._replace(unit=Unit(*state["unit"])))
