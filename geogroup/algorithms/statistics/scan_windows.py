"""The circular windows of a scan, listed for a few adjacent centres at a time to bound memory."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.types import BoolArray, Coords, FloatArray, IntArray
from geogroup.algorithms.arrays.vectors import compute_pairwise_distances

# Distances that differ by this fraction are equal, so a circle has all such locations or none.
_DISTANCE_TOLERANCE = 1e-9


class Windows(NamedTuple):
    """Window ``k`` of centre ``c`` is ``locations[c, : k + 1]``, for ``k`` below ``sizes[c]``."""

    sizes: IntArray
    locations: IntArray  # by increasing distance
    is_complete: BoolArray  # false where the next location is at the same distance
    distances: FloatArray


@dataclass(frozen=True)
class WindowFinder:
    """Lists the windows within ``max_radius`` that hold at most ``max_fraction``."""

    coords: Coords
    max_radius: float
    max_fraction: float

    @cached_property
    def _sorted_axis(self) -> tuple[int, IntArray, FloatArray]:
        """The axis with the greatest spread, the order along it, and the sorted coordinates."""
        axis = int(np.ptp(np.quantile(self.coords, [0.25, 0.75], axis=1), axis=0).argmax())
        order = np.argsort(self.coords[axis], kind="stable")
        return axis, order, self.coords[axis][order]

    def find_windows(self, centers: IntArray, fractions: FloatArray) -> Windows:
        """Return the windows of adjacent ``centers``.

        ``fractions`` has each location's fraction of the population. Infinity excludes it.
        """
        candidates = self._find_candidates(centers, fractions)
        distances = self._measure_distances(centers, candidates)
        order = distances.argsort(axis=1)
        distances, locations = np.take_along_axis(distances, order, axis=1), candidates[order]
        is_complete = np.ones(distances.shape, np.bool_)
        is_complete[:, :-1] = distances[:, 1:] > distances[:, :-1] * (1 + _DISTANCE_TOLERANCE)
        is_complete &= distances <= self.max_radius * (1 + _DISTANCE_TOLERANCE)
        is_complete &= fractions[locations].cumsum(axis=1) <= self.max_fraction * (1 + 1e-10)
        sizes = (len(candidates) - is_complete[:, ::-1].argmax(axis=1)) * is_complete.any(axis=1)
        return Windows(sizes, locations, is_complete, distances)

    def _find_candidates(self, centers: IntArray, fractions: FloatArray) -> IntArray:
        """Return the locations of all windows, and any that are tied with the first beyond them."""
        pivot = centers[[len(centers) // 2]]
        spread = self._measure_distances(pivot, centers).max()
        radius = (self.max_radius + spread) * (1 + 1e-6)
        axis, order, sorted_values = self._sorted_axis
        position = self.coords[axis][pivot[0]]
        start = np.searchsorted(sorted_values, position - radius)
        candidates = order[start : np.searchsorted(sorted_values, position + radius, "right")]
        (distances,) = self._measure_distances(pivot, candidates)
        is_near = distances <= radius
        candidates, distances = candidates[is_near], distances[is_near]
        order = distances.argsort()
        rank = np.searchsorted(fractions[candidates[order]].cumsum(), self.max_fraction + 1e-9)
        if rank < len(order):  # by the triangle inequality, no window reaches farther
            order = order[distances[order] <= (distances[order[rank]] + 2 * spread) * (1 + 1e-6)]
        return candidates[order]

    def _measure_distances(self, first: IntArray, second: IntArray) -> FloatArray:
        return compute_pairwise_distances(
            tuple(axis[first] for axis in self.coords), tuple(axis[second] for axis in self.coords)
        )
