"""The unique points of some rows with their total weights, and their mutual reachability."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from geogroup.algorithms.arrays.groups import sum_by_group
from geogroup.algorithms.arrays.types import BoolArray, Coords, FloatArray, IntArray
from geogroup.algorithms.density.hdbscan import Reachability
from geogroup.algorithms.hierarchy.dendrogram import Merges

# A heavy point in the tail of a cluster has a core distance of up to this many times the median.
_MAX_CORE_IN_MEDIANS = 8


@dataclass(frozen=True)
class WeightedPoints(ABC):
    """Unique points, in an order that does not depend on that of the rows."""

    coords: Coords
    weights: FloatArray
    inverse_indices: IntArray  # each row's point, or -1 if that point was dropped

    # Parameter selection, which builds several spanning trees, samples this many points.
    max_selection_size: ClassVar[float] = math.inf

    @abstractmethod
    def _index_subset(self, mask: BoolArray) -> Self:
        """Index a subset of the points. ``inverse_indices`` gives each one's new position."""

    @abstractmethod
    def _search_squared_cores(
        self, weights: FloatArray, min_samples: float, mask: BoolArray | None
    ) -> FloatArray:
        """Implement ``compute_squared_cores``, given a total weight of at least ``min_samples``."""

    @abstractmethod
    def _build_spanning_tree(self, squared_cores: FloatArray) -> Merges:
        """Return the minimum spanning tree under mutual reachability, shortest edge first."""

    def apply_weights(self, row_weights: FloatArray | None) -> Self:
        """Weight each point by its rows, and drop the points with a total weight of 0.

        A weight then gives the same points as repeated rows. Weights are rounded up, so that all
        their sums are exact.
        """
        if row_weights is None:
            return self
        resolution = 2.0 ** max(math.frexp(row_weights.sum())[1] - 51, -1074)
        rounded = np.ceil(row_weights / resolution) * resolution
        weights = sum_by_group(self.inverse_indices, len(self.weights), rounded)
        weighted = replace(self, weights=weights)
        return weighted if weights.all() else weighted.select_points(weights > 0)

    def select_points(self, mask: BoolArray) -> Self:
        """Keep one or more of the points."""
        subset = self._index_subset(mask)
        new_indices = np.full(len(mask) + 1, -1)  # the extra entry maps -1 to itself
        new_indices[:-1][mask] = subset.inverse_indices
        return replace(subset, inverse_indices=new_indices[self.inverse_indices])

    def compute_squared_cores(
        self, min_samples: float, mask: BoolArray | None = None, weights: FloatArray | None = None
    ) -> FloatArray:
        """Return the squared radii that contain ``min_samples``, or else all of the weight.

        Points outside ``mask`` get 0. ``weights`` replace those of the points.
        """
        weights = self.weights if weights is None else weights
        return self._search_squared_cores(weights, min(min_samples, float(weights.sum())), mask)

    def build_reachability(self, min_samples: float) -> Reachability:
        """Return the spanning tree of two or more points, in which every density is finite.

        A point with a weight of ``min_samples`` or more has a core distance of 0 by definition,
        and would dominate every stability. Here it counts as half of ``min_samples``, so the points
        around it set its density. That has a lower bound, so an isolated one stays a cluster.
        """
        cores = self.compute_squared_cores(min_samples)
        is_heavy = self.weights >= min_samples
        if is_heavy.any():
            capped_weights = np.where(is_heavy, min_samples / 2, self.weights)
            cores += self.compute_squared_cores(min_samples, is_heavy, capped_weights)
            max_core = _MAX_CORE_IN_MEDIANS**2 * np.median(cores)
            # Slightly denser than its shortest edge, so that equidistant ones are all clusters.
            cores[is_heavy] = np.minimum(cores[is_heavy], max_core) * (1 - 1e-6)
        np.maximum(cores, 1e-300, out=cores)  # squares of tiny distances underflow
        return Reachability(self._build_spanning_tree(cores), np.sqrt(cores), self.weights)
