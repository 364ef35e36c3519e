"""The input and the result of every hull builder."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import shapely

from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray, ObjectArray
from geogroup.crs.points import Points
from geogroup.surfaces.protocol import Surface
from geogroup.surfaces.types import ClusterVertices


class HullInput(NamedTuple):
    """One or more clusters and the resolved options. Lengths are in the unit of ``surface``."""

    surface: Surface
    points: Points
    weights: FloatArray | None
    codes: IntArray
    names: pd.Index
    pad: float
    buffer: float = 0.0
    max_edge: float | None = None
    holes: bool = False
    n_std: float = 0.0
    region: Any | None = None  # the polygon of clip, which a tiling fills
    circles: FloatArray | None = None  # rows of x, y and radius, if the clusters are circles
    # The vertices of lines and polygons, if the hulls enclose those. They are traced on demand.
    get_outlines: Callable[[], ClusterVertices] | None = None
    is_coverage: bool = False  # whether the rows are adjoining polygons, for a tiling

    @property
    def vertices(self) -> ClusterVertices:
        """The coordinates that the hulls enclose, in the layer's CRS."""
        if self.get_outlines is not None:
            return self.get_outlines()
        return ClusterVertices(self.points.x, self.points.y, self.codes, self.names)

    @property
    def map_pad(self) -> float:
        """The nominal length of ``pad`` in the unit of the layer's CRS."""
        return self.pad * self.surface.crs_units_per_unit

    @property
    def min_map_width(self) -> float:
        """The width, in the unit of the layer's CRS, below which a polygon's part is a sliver."""
        return 1e-3 * self.map_pad * min(get_default_pad(self.surface, self.points) / self.pad, 1)


class Hulls(NamedTuple):
    """One polygon per cluster, in the layer's CRS."""

    polygons: ObjectArray
    areas: FloatArray  # square metres, or square layer units if the unit is unknown
    is_padded: BoolArray
    columns: dict[Any, FloatArray]  # those that the kind declares

    def expand_to_all_clusters(self, is_present: BoolArray) -> Hulls:
        """Insert an empty polygon and missing values where ``is_present`` is false."""
        if is_present.all():
            return self

        def expand_values(values: Any, fill_value: object) -> Any:
            expanded = np.full(len(is_present), fill_value, values.dtype)
            expanded[is_present] = values
            return expanded

        return Hulls(
            expand_values(self.polygons, shapely.Polygon()),
            expand_values(self.areas, np.nan),
            expand_values(self.is_padded, False),
            {name: expand_values(values, np.nan) for name, values in self.columns.items()},
        )


def get_default_pad(surface: Surface, points: Points) -> float:
    """Return 1 m in the surface's unit or, if that is unknown, 1e-4 of the layer's extent."""
    if surface.unit.meters:
        return 1 / surface.unit.meters
    if surface.georeference is not None:
        return surface.georeference.units_per_meter
    west, south, east, north = points.bounds
    return 1e-4 * float(max(east - west, north - south) or 1)
