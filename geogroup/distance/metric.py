"""The interface of a metric, and the base class of those that have coordinates."""

from abc import abstractmethod
from typing import Any, ClassVar, Protocol, Self

import geopandas as gpd
import numpy as np
lazy from scipy.spatial.distance import cdist

from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray
from geogroup.algorithms.arrays.vectors import compute_norms
from geogroup.algorithms.runtime.threads import run_chunks
from geogroup.crs.definitions import Unit
from geogroup.distance.index_types import index_points
from geogroup.distance.search import NeighborSearch, PointIndex
from geogroup.errors import InputError
from geogroup.inputs.features import FeatureMatrix
from geogroup.inputs.heights import Heights
from geogroup.inputs.labels import Classes
from geogroup.inputs.lengths import Length
from geogroup.inputs.rows import RowSelection
from geogroup.registry import register_class

JOIN_TERRITORIES_HINT = (
    "Cluster both layers together, or give each row the cluster around it with "
    'other.sjoin(result.hulls("territory")).'
)
# Each concrete metric by its ``name``, which pickles store.
METRIC_TYPES: dict[str, type[Metric]] = {}


class Metric(Protocol):
    """The distance between the valid rows of one layer.

    Searches compare chords, which rank pairs as the distances do but can be cheaper. A subclass
    inherits defaults in which a chord is the distance itself.
    """

    name: ClassVar[str]
    description: ClassVar[str]  # completes "measured ..." in a result's summary

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if hasattr(cls, "name"):
            register_class(METRIC_TYPES, cls)

    @property
    @abstractmethod
    def unit(self) -> Unit:
        """The unit of distances."""

    @abstractmethod
    def convert_length(self, length: Length) -> float:
        """Return ``length`` in ``unit``."""

    @abstractmethod
    def build_search(self) -> NeighborSearch:
        """Return the neighbour search over the rows."""

    @abstractmethod
    def index_queries(
        self, frame: gpd.GeoDataFrame, per: Classes | None
    ) -> tuple[RowSelection, NeighborSearch]:
        """Return the valid rows of another layer, as the queries of ``find_nearest``."""

    @abstractmethod
    def compute_distance_matrix(self, p: float) -> FloatArray:
        """Return the distances between all pairs of rows."""

    @abstractmethod
    def get_coordinate_metric(self) -> CoordinateMetric:
        """Return the metric for the methods and scores that need means, or raise InputError."""

    def check_minkowski_p(self, p: float) -> None:
        """Reject a ``p`` that this metric does not support."""
        if p != 2:
            raise InputError(
                f"p={p:g} requires a planar metric, but this layer is measured "
                f"{self.description}. Omit p, or use layer.to_crs(...) with a local CRS."
            )

    def check_queries_supported(self) -> None:
        """Raise InputError if no distance to another layer's rows is defined."""
        return

    def to_chord(self, distance: float) -> float:
        """Return the chord that corresponds to ``distance``."""
        return distance

    def from_chord(self, chords: FloatArray) -> FloatArray:
        """Return the distances that correspond to ``chords``."""
        return chords

    def get_features(self) -> FeatureMatrix | None:
        """Return the attribute columns that are measured, if any."""
        return None

    def get_heights(self) -> Heights | None:
        """Return the heights that are measured, if any."""
        return None

    def report_params(self) -> dict[str, Any]:
        """Return this metric's entries in ``Clustering.params``."""
        return {}

    def to_state(self) -> dict[str, Any]:
        """Return the plain values from which ``from_state`` restores the metric in a pickle."""
        return {}

    @classmethod
    @abstractmethod
    def from_state(cls, state: dict[str, Any], location: Any) -> Metric:
        """Restore the metric, given the ``SpatialMetric`` of the same rows."""


class CoordinateMetric(Metric):
    """A metric whose chords are Euclidean distances between coordinates."""

    # Whether the coordinates fill a Euclidean space, so that they can be translated.
    is_flat: ClassVar[bool] = True
    # A chord of up to this multiple of ``to_min_chord(distance)`` can be within ``distance``.
    max_chord_ratio: ClassVar[float] = 1.0

    @abstractmethod
    def compute_coords(self) -> Coords:
        """Return the coordinates of the rows."""

    @abstractmethod
    def get_input_columns(self) -> Coords:
        """Return the values that determine a row's coordinates, before any scaling."""

    @abstractmethod
    def project_to_map(self, coords: Coords) -> tuple[FloatArray, FloatArray] | None:
        """Return an easting and a northing for ``coords``, or None if they are not locations."""

    @property
    def semi_axes(self) -> FloatArray:
        """The semi-axes of the ellipsoid on which centres must lie. Empty if there is none."""
        return np.empty(0)

    def build_search(self) -> PointIndex:
        coords = self.compute_coords()
        return index_points(coords, coords)

    def get_coordinate_metric(self) -> Self:
        return self

    def check_minkowski_p(self, p: float) -> None:
        if not self.is_flat:
            super().check_minkowski_p(p)

    def compute_distance_matrix(self, p: float) -> FloatArray:
        self.check_minkowski_p(p)
        return compute_minkowski_matrix(np.column_stack(self.compute_coords()), p)

    def to_min_chord(self, distance: float) -> float:
        """Return a chord within which no pair is more than ``distance`` apart."""
        return distance

    def measure_pairs(self, first: Coords, second: Coords) -> FloatArray:
        """Return the exact distance from each point of ``first`` to that of ``second``."""
        return compute_norms(np.column_stack(first) - np.column_stack(second))

    def get_score_coords(self, coords: Coords, members: IntArray | slice) -> Coords:
        """Return the coordinates in which to score the rows ``members``, which have ``coords``."""
        return coords


def compute_minkowski_matrix(points: FloatArray, p: float) -> FloatArray:
    """Return the distances between all rows of a point matrix."""
    matrix = np.empty((len(points), len(points)))

    def measure_rows(rows: slice) -> None:
        cdist(points[rows], points, "minkowski", p=p, out=matrix[rows])

    run_chunks(measure_rows, len(points), 64)
    return matrix
