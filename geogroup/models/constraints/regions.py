"""The rows of ``build_regions`` as a graph with an energy and size bounds, and its solution."""

import math
from functools import cached_property

import numpy as np

from geogroup.algorithms.arrays.groups import SUM_TOLERANCE, find_modes
from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.arrays.vectors import normalize_vectors
from geogroup.algorithms.graph.adjacency import project_to_plane
from geogroup.algorithms.graph.tessellation import Tessellation
from geogroup.algorithms.hierarchy.contiguous_linkage import merge_contiguous_clusters
from geogroup.algorithms.hierarchy.dendrogram import Merges, cut_dendrogram
from geogroup.algorithms.regions.graph import Nodes, RegionGraph, build_region_graph, lift_labels
from geogroup.algorithms.regions.partitions import change_region_count
from geogroup.algorithms.regions.region_count import maximize_region_count, minimize_region_count
from geogroup.algorithms.regions.search import Problem, Solution, search_regions
from geogroup.distance.contiguity import find_contiguity
from geogroup.distance.dataset import IndexedRows
from geogroup.inputs.constraints import ClusterConstraints
from geogroup.models.cluster_count import select_cluster_count
from geogroup.models.constraints.numbering import number_by_location
from geogroup.models.constraints.region_limits import (
    check_feasible,
    compute_size_bounds,
    list_feasible_counts,
    raise_not_found,
)

# Weights in the energy, where the variance of the columns has 1 - compactness. The first two are
# multiplied by compactness. Location's variance keeps a region from curling around another.
_SHAPE_WEIGHT, _LOCATION_WEIGHT = 0.04, 0.02
_LOCATION_WEIGHT_WITHOUT_COLUMNS = 0.05
_MAX_FULL_SEARCHES = 3
_MOVE_COST = 1.0  # of moving all rows away from their previous regions
# From the default compactness up, a region below this fraction of the mean size is penalized.
_PREFERRED_MIN_FRACTION = 0.25
# A cell's lengths are divided by this power of its area.
_CARTOGRAM_EXPONENT = 0.25
# Balanced weights this near to their mean are equal, and compactness decides between them.
_BALANCE_TOLERANCE = 5e-4
# A coast counts as at most this multiple of the square root of a node's area, however detailed.
_MAX_OUTER_LENGTH = 4


class RegionSolver:
    """Builds regions from the rows of one value of ``per``, or all of them."""

    def __init__(
        self, subset: IndexedRows, constraints: ClusterConstraints, compactness: float, seed: int
    ) -> None:
        self._subset, self._constraints = subset, constraints
        self._compactness, self._seed = compactness, seed
        self._contiguity = find_contiguity(subset.select_locations())
        self._cells = self._contiguity.measure_cells()
        self._has_columns = subset.metric.get_features() is not None
        weights = subset.weights
        sizes = self._sum_by_node(np.ones(subset.row_count) if weights is None else weights)
        # The search squares sizes, so extreme ones are scaled, exactly.
        exponent = math.frexp(sizes.max())[1]
        self._unit = 2.0 ** (exponent - 1) if abs(exponent) > 100 else 1.0
        self._sizes = sizes / self._unit
        self._lower, self._upper = (
            bound / self._unit for bound in compute_size_bounds(constraints)
        )
        self._merges: Merges | None = None

    def fit_labels(
        self, n_clusters: int | None, previous_codes: IntArray | None
    ) -> tuple[IntArray, FloatArray]:
        """Return each row's region, and each region's Polsby-Popper score."""
        constraints, inverse_indices = self._constraints, self._contiguity.inverse_indices
        count = n_clusters and min(n_clusters, len(self._sizes))
        check_feasible(
            self._sizes * self._unit, count, constraints, self._subset.weights is not None
        )
        if count is not None:
            labels = self._search_within_limits(count, previous_codes)
        elif constraints.min_size or constraints.max_size:
            labels = self._search_count()
        else:
            selected = select_cluster_count(
                self._subset, lambda count: self._cut_ward_tree(count)[inverse_indices]
            )
            labels = self._search(int(selected.max()) + 1)
        if self._measure_excess(labels) > 0:
            raise_not_found(np.bincount(labels, self._sizes) * self._unit, count, constraints)
        codes = labels[inverse_indices]
        if constraints.balanced and previous_codes is None:
            locations = self._subset.select_locations()
            dataset = self._subset.dataset.to_spatial()
            codes = number_by_location(
                IndexedRows(dataset, locations.build_search(), self._subset.members), codes
            )
        return codes, self._cells.measure_compactness(lift_labels(codes, inverse_indices))

    def _measure_excess(self, labels: IntArray) -> float:
        sizes = np.bincount(labels, self._sizes)
        return max(self._lower - sizes.min(), sizes.max() - self._upper, 0.0)

    def _search_within_limits(self, count: int, previous_codes: IntArray | None = None) -> IntArray:
        """Return the regions of ``_search`` or, if those exceed a limit, try equal ones first."""
        labels = self._search(count, previous_codes)
        if self._measure_excess(labels) == 0:
            return labels
        problem = self._create_problem(count, is_balanced=True)
        nodes = problem.graph.nodes._replace(features=self._scale_location(count))
        problem = problem._replace(graph=problem.graph._replace(nodes=nodes))
        equal_labels = self._solve(problem, count, previous_codes).labels
        if self._measure_excess(equal_labels) > 0:
            return min(labels, equal_labels, key=self._measure_excess)
        return equal_labels if previous_codes is not None else self._improve_labels(equal_labels)

    def _improve_labels(self, labels: IntArray) -> IntArray:
        """Search from ``labels``, which are within the limits, and stay within them."""
        count = int(labels.max()) + 1
        problem = self._create_problem(count, self._constraints.balanced)
        improved = self._solve(problem, count, initial_labels=labels).labels
        return improved if self._measure_excess(improved) == 0 else labels

    def _search_count(self) -> IntArray:
        def search_briefly(count: int, initial_labels: IntArray | None) -> Solution:
            problem = self._create_problem(count, is_balanced=False)
            # Equal sizes leave the most slack on both sides.
            mean_size = float(problem.graph.nodes.sizes.sum()) / count
            problem = problem._replace(preferred_lower=mean_size, preferred_upper=mean_size)
            return self._solve(problem, count, None, initial_labels, is_trial=True)

        if not self._lower:
            return self._improve_labels(
                minimize_region_count(self._graph, self._upper, search_briefly).labels
            )
        trial = maximize_region_count(self._graph, self._lower, self._upper, search_briefly)
        if trial.excess == 0:
            return self._improve_labels(trial.labels)
        # The limits are tight, so the best chance is where the mean size is midway between them.
        counts = list_feasible_counts(self._sizes, self._lower, self._upper)
        ideal_count = 2 * self._sizes.sum() / (self._lower + self._upper)
        attempts = []
        for count in sorted(counts, key=lambda count: abs(count - ideal_count))[
            :_MAX_FULL_SEARCHES
        ]:
            attempts.append(self._search_within_limits(count))
            if self._measure_excess(attempts[-1]) == 0:
                break
        return min(attempts, key=self._measure_excess)

    def _search(self, count: int, previous_codes: IntArray | None = None) -> IntArray:
        has_ward_start = (
            self._has_columns
            and not self._constraints.has_size_constraints
            and previous_codes is None
        )
        problem = self._create_problem(count, self._constraints.balanced)
        initial_labels = self._cut_ward_tree(count) if has_ward_start else None
        return self._solve(problem, count, previous_codes, initial_labels).labels

    def _solve(
        self,
        problem: Problem,
        count: int,
        previous_codes: IntArray | None = None,
        initial_labels: IntArray | None = None,
        is_trial: bool = False,
    ) -> Solution:
        rng = np.random.default_rng(self._seed)
        if previous_codes is not None:
            homes = find_modes(self._contiguity.inverse_indices, previous_codes)[1]
            initial_labels, new_labels = change_region_count(problem.graph, homes, count, rng)
            problem = problem._replace(
                homes=new_labels[homes], move_cost=_MOVE_COST, preferred_lower=0.0
            )
        if count in (1, len(self._sizes)):
            labels = (
                np.arange(len(self._sizes)) % count if initial_labels is None else initial_labels
            )
            return Solution(self._measure_excess(labels), 0.0, labels)
        return search_regions(problem, count, rng, initial_labels, is_trial)

    def _create_problem(self, count: int, is_balanced: bool) -> Problem:
        sizes, lower, upper = self._sizes, self._lower, self._upper
        if is_balanced and sizes.any():
            sizes, min_size, max_size = _find_balanced_bounds(sizes, count)
            lower, upper = max(lower, min(min_size, upper)), min(upper, max(max_size, lower))
        elif lower and upper == math.inf:  # a surplus within one node is of no use to other regions
            sizes = np.minimum(sizes, lower / (1 - SUM_TOLERANCE))
        sizes = sizes if sizes.any() else np.ones(len(sizes))
        fraction = 0.0 if lower else _PREFERRED_MIN_FRACTION * min(2 * self._compactness, 1)
        nodes = self._graph.nodes._replace(sizes=sizes, features=self._scale_features(count))
        shape_weight = _SHAPE_WEIGHT * self._compactness if self._cells.areas.any() else 0.0
        graph = self._graph._replace(nodes=nodes)
        return Problem(graph, shape_weight, lower, upper, fraction * sizes.sum() / count)

    def _scale_features(self, count: int) -> FloatArray:
        """Return the columns and location, whose variances are their weights in the energy."""
        features, compactness = self._graph.nodes.features, self._compactness
        if not self._has_columns:
            weight = (
                _LOCATION_WEIGHT_WITHOUT_COLUMNS * (1 - compactness)
                + _LOCATION_WEIGHT * compactness
            )
            return self._scale_location(count, weight)
        if compactness == 0:
            return features
        location = self._scale_location(count, _LOCATION_WEIGHT * compactness)
        return np.hstack([features * math.sqrt(1 - compactness), location])

    def _scale_location(self, count: int, weight: float = _LOCATION_WEIGHT) -> FloatArray:
        """Return coordinates whose variance within ``count`` regions is about ``weight``."""
        return self._standardize(self._contiguity.coords, self._graph.nodes.masses) * math.sqrt(
            weight * count
        )

    def _cut_ward_tree(self, count: int) -> IntArray:
        if self._merges is None:
            features, pairs = self._scale_features(count), self._contiguity.pairs
            self._merges, _ = merge_contiguous_clusters(
                tuple(features.T), np.arange(len(features)), pairs, "ward", 2.0
            )
        return cut_dendrogram(self._merges, max(len(self._sizes) - count, 0))

    @cached_property
    def _graph(self) -> RegionGraph:
        subset, contiguity, cells = self._subset, self._contiguity, _even_out_cells(self._cells)
        weights = subset.effective_weights
        # Rows of weight 0 still need a region, so they count a little.
        weights = (
            np.ones(subset.row_count)
            if weights is None
            else np.maximum(weights / weights.max(), 1e-7)
        )
        masses = self._sum_by_node(weights)
        features = np.column_stack(
            [self._sum_by_node(weights * axis) / masses for axis in subset.coords]
        )
        masses /= masses.sum()
        coords = contiguity.coords
        nodes = Nodes(
            sizes=self._sizes,
            masses=masses,
            areas=np.maximum(cells.areas, 1e-12 * cells.areas.sum() or 1),
            perimeters=cells.perimeters,
            features=self._standardize(features, masses),
            positions=coords
            if coords.shape[1] == 2
            else project_to_plane(normalize_vectors(coords)),
        )
        nodes = Nodes._make(map(np.ascontiguousarray, nodes))
        link_count = contiguity.pairs.shape[1]
        pairs = np.hstack([contiguity.pairs, cells.pairs])
        lengths = np.append(np.zeros(link_count), cells.lengths)
        return build_region_graph(nodes, pairs, lengths, np.arange(len(lengths)) < link_count)

    @staticmethod
    def _standardize(values: FloatArray, masses: FloatArray) -> FloatArray:
        """Return the matrix ``values`` with a mean of 0 and a total variance of 1, or else of 0."""
        offsets = values - values[0]
        offsets -= (masses[:, None] * offsets).sum(axis=0)
        return np.ascontiguousarray(
            offsets / (math.sqrt((masses[:, None] * offsets**2).sum()) or 1)
        )

    def _sum_by_node(self, values: FloatArray) -> FloatArray:
        """Sum in ascending order, so that the rounding is independent of the row order."""
        order = np.argsort(values)
        return np.bincount(self._contiguity.inverse_indices[order], values[order])


def _even_out_cells(cells: Tessellation) -> Tessellation:
    """Return the cells with small ones enlarged, as in a cartogram, and with a simpler coast.

    Otherwise a large rural region could reach far into a city without changing its compactness.
    """
    if not cells.areas.any():
        return cells

    def sum_borders(lengths: FloatArray) -> FloatArray:
        return np.bincount(cells.pairs.ravel(), np.tile(lengths, 2), len(cells.areas))

    areas = np.maximum(cells.areas / cells.areas.mean(), 1e-12)
    outer_lengths = np.minimum(
        cells.perimeters - sum_borders(cells.lengths), _MAX_OUTER_LENGTH * np.sqrt(cells.areas)
    )
    lengths = cells.lengths * areas[cells.pairs].mean(axis=0) ** -_CARTOGRAM_EXPONENT
    perimeters = sum_borders(lengths) + outer_lengths * areas**-_CARTOGRAM_EXPONENT
    return Tessellation(
        cells.areas * areas ** (-2 * _CARTOGRAM_EXPONENT), perimeters, cells.pairs, lengths
    )


def _find_balanced_bounds(sizes: FloatArray, count: int) -> tuple[FloatArray, float, float]:
    """Return the sizes to balance, and bounds. A node above the mean is a region by itself."""
    descending = np.sort(sizes)[::-1]
    means = descending[::-1].cumsum()[::-1][:count] / np.arange(count, 0, -1)
    mean = float(means[np.argmax(descending[:count] <= means)]) or float(sizes[sizes > 0].min())
    if sizes.max() == 1 and (sizes % 1 == 0).all():
        return sizes, math.floor(mean), math.ceil(mean)
    lower, upper = mean * (1 - _BALANCE_TOLERANCE), mean * (1 + _BALANCE_TOLERANCE)
    if (sizes % 1 == 0).all():
        lower, upper = min(lower, math.floor(mean)), max(upper, math.ceil(mean))
    return np.minimum(sizes, mean), lower, upper
