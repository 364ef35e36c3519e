"""Bound the cluster weights of indivisible rows, by shifting the boundaries between clusters.

The problem is bin packing, so this heuristic can miss a solution if the bounds are tight.
"""

import functools
import itertools
from collections import deque

import numpy as np

from geogroup.algorithms.arrays.groups import SUM_TOLERANCE, list_group_members
from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.assignment.cluster_graph import build_cluster_graph

# All subsets of this many rows at a boundary are enumerated.
_BOUNDARY_ROW_COUNT = 10
# Up to this many heavy rows are fixed to one side before the enumeration is repeated.
_MAX_FIXED_ROWS = 2


class Packing:
    """A mutable assignment of weighted rows to clusters, with each cluster's total weight."""

    def __init__(
        self, points: FloatArray, weights: FloatArray, labels: IntArray, centers: FloatArray
    ) -> None:
        self._points = points
        self._weights = weights
        self._initial_labels = labels
        self._centers = centers
        self._members = list_group_members(np.where(weights > 0, labels, -1), len(centers))
        self._cluster_weights = np.array([weights[rows].sum() for rows in self._members])
        self._graph = build_cluster_graph(centers)
        self._rng = np.random.default_rng(0)

    def get_labels(self) -> IntArray:
        """Return each row's cluster. A row of weight 0 keeps its initial label."""
        labels = self._initial_labels.copy()
        sizes = [len(rows) for rows in self._members]
        labels[np.concatenate(self._members)] = np.repeat(np.arange(len(sizes)), sizes)
        return labels

    def satisfy_bounds(
        self, min_weight: float, max_weight: float, *, allow_new_clusters: bool = False
    ) -> bool:
        """Move rows until all cluster weights are within the bounds, and return whether they are.

        With ``allow_new_clusters``, clusters are split once the violation stops decreasing.
        Otherwise the search ends.
        """
        min_weight = min_weight * (1 - SUM_TOLERANCE)
        max_weight = max_weight * (1 + SUM_TOLERANCE)
        best_violation = np.inf
        n_stalled_rounds = 0
        while True:
            excesses = np.maximum(self._cluster_weights - max_weight, 0)
            violations = excesses + np.maximum(min_weight - self._cluster_weights, 0)
            if not violations.any():
                return True
            if violations.sum() < 0.9 * best_violation:
                best_violation = violations.sum()
                n_stalled_rounds = 0
            else:
                n_stalled_rounds += 1
            if (
                allow_new_clusters
                and n_stalled_rounds > 2
                and self._split_clusters(min_weight, max_weight)
            ):
                best_violation = np.inf
            elif n_stalled_rounds > 3:
                return False
            for cluster in np.flatnonzero(violations).tolist():
                self._rebalance_cluster(cluster, min_weight, max_weight)

    def equalize_weights(self, max_imbalance: float) -> None:
        """Move rows until any two cluster weights differ by at most ``max_imbalance``.

        ``max_imbalance`` must be between the maximum row weight and the mean cluster weight. A
        cluster that is too light takes rows from its neighbour on the path to the heaviest cluster,
        and stays lighter than that one. Rows only move outwards along paths, so this terminates.
        """
        cluster_weights = self._cluster_weights
        while np.ptp(cluster_weights) > max_imbalance * (1 + SUM_TOLERANCE):
            heaviest = int(cluster_weights.argmax())
            min_weight = cluster_weights[heaviest] - max_imbalance * (1 + SUM_TOLERANCE / 2)
            path = self._find_path(heaviest, cluster_weights < min_weight, shuffle=False)
            for source, target in reversed(list(itertools.pairwise(path))):
                deficit = min_weight - cluster_weights[target]
                if deficit <= 0:
                    continue
                rows = self._members[source]
                rows = rows[np.argsort(self._project_rows(rows, target, source))]
                n_moved = np.searchsorted(self._weights[rows].cumsum(), deficit) + 1
                self._set_members(target, np.append(self._members[target], rows[:n_moved]))
                self._set_members(source, rows[n_moved:])

    def _rebalance_cluster(self, cluster: int, min_weight: float, max_weight: float) -> None:
        """Pass a cluster's excess (``sign`` 1) or deficit (-1) along a path to one with slack."""
        sign = 1 if self._cluster_weights[cluster] > max_weight else -1
        bound, opposite_bound = (max_weight, min_weight) if sign > 0 else (min_weight, max_weight)
        slacks = np.maximum(sign * (bound - self._cluster_weights), 0)
        excess = sign * (self._cluster_weights[cluster] - bound)
        min_slack = min(excess * (1 + self._rng.random()), slacks.max())
        if min_slack <= 0:
            return
        path = self._find_path(cluster, slacks >= min_slack, shuffle=True)
        for step, (source, target) in enumerate(itertools.pairwise(path)):
            weight = self._cluster_weights[source]
            excess = sign * (weight - bound)
            if excess <= 0:
                return
            max_transfer = min(slacks[path[step + 1 :]].sum(), sign * (weight - opposite_bound))
            # If the entire excess cannot be transferred, a partial transfer is still progress.
            for min_transfer in (excess, max_transfer / 4):
                lower, upper = sorted((weight - sign * min_transfer, weight - sign * max_transfer))
                is_valid = 0 < min_transfer <= max_transfer
                if is_valid and self._shift_boundary(source, target, lower, upper):
                    break
            else:
                return

    def _find_path(self, start: int, is_goal: BoolArray, *, shuffle: bool) -> list[int]:
        """Return a shortest path from ``start`` to another cluster for which ``is_goal`` is true.

        The search is breadth-first. With ``shuffle``, it visits neighbours in random order.
        """
        parents = {start: start}
        queue = deque([start])
        while True:
            cluster = queue.popleft()
            neighbors = self._graph.get_neighbors(cluster)
            if shuffle:
                neighbors = self._rng.permutation(neighbors)
            for neighbor in neighbors.tolist():
                if neighbor in parents:
                    continue
                parents[neighbor] = cluster
                if is_goal[neighbor]:
                    path = [neighbor]
                    while path[-1] != start:
                        path.append(parents[path[-1]])
                    return path[::-1]
                queue.append(neighbor)

    def _project_rows(self, rows: IntArray, cluster: int, other: int) -> FloatArray:
        """Project rows onto the vector from the centre of ``cluster`` to that of ``other``."""
        return self._points[rows] @ (self._centers[other] - self._centers[cluster])

    def _shift_boundary(
        self, cluster: int, other: int, min_weight: float, max_weight: float
    ) -> bool:
        """Repartition two clusters so that the weight of ``cluster`` is within the bounds.

        The boundary stays as straight as possible. Return whether a partition was found.
        """
        rows = np.append(self._members[cluster], self._members[other])
        projections = self._project_rows(rows, cluster, other)
        order = np.argsort(projections)
        rows, projections = rows[order], projections[order]
        target_weight = min(max(self._cluster_weights[cluster], min_weight), max_weight)
        is_selected = _select_rows(
            self._weights[rows], projections, target_weight, min_weight, max_weight, _MAX_FIXED_ROWS
        )
        if is_selected is None:
            return False
        self._set_members(cluster, rows[is_selected])
        self._set_members(other, rows[~is_selected])
        return True

    def _split_clusters(self, min_weight: float, max_weight: float) -> bool:
        """Halve every fourth overweight cluster, to create slack. Return whether any was split."""
        overweight = np.flatnonzero(self._cluster_weights > max_weight)[::4]
        if min_weight:
            max_clusters = int(self._cluster_weights.sum() / min_weight)
            overweight = overweight[: max(max_clusters - len(self._cluster_weights), 0)]
        self._cluster_weights = np.append(self._cluster_weights, np.zeros(len(overweight)))
        self._centers = np.vstack([self._centers, self._centers[overweight]])
        for cluster in overweight:
            rows = self._members[cluster]
            longest_axis = np.ptp(self._points[rows], axis=0).argmax()
            rows = rows[np.argsort(self._points[rows, longest_axis])]
            cumulative_weights = self._weights[rows[:-1]].cumsum()
            cut = np.abs(cumulative_weights - self._cluster_weights[cluster] / 2).argmin() + 1
            new_cluster = len(self._members)
            self._members.append(rows)
            for label, members in ((cluster, rows[:cut]), (new_cluster, rows[cut:])):
                self._set_members(label, members)
                self._centers[label] = self._points[members].mean(axis=0)
        self._graph = build_cluster_graph(self._centers)
        return len(overweight) > 0

    def _set_members(self, cluster: int, rows: IntArray) -> None:
        self._members[cluster] = rows
        self._cluster_weights[cluster] = self._weights[rows].sum()


def _select_rows(
    weights: FloatArray,
    projections: FloatArray,
    target_weight: float,
    min_weight: float,
    max_weight: float,
    max_fixed_rows: int,
) -> BoolArray | None:
    """Return a mask of rows whose total weight is within the bounds, or None if none is found.

    Rows are sorted by ``projections``. The mask is a prefix of about ``target_weight``, except
    among the rows at its end, where the feasible subset with the lowest projections is selected.
    """
    if len(weights) == 0 or max_weight < 0:
        return None
    cut = min(int(np.searchsorted(weights.cumsum(), target_weight)), len(weights) - 1)
    start = max(min(cut - _BOUNDARY_ROW_COUNT // 2, len(weights) - _BOUNDARY_ROW_COUNT), 0)
    boundary = slice(start, start + _BOUNDARY_ROW_COUNT)
    subsets = _enumerate_subsets(len(weights[boundary]))
    totals = subsets @ weights[boundary] + weights[:start].sum()
    costs = subsets @ (weights[boundary] * (projections[boundary] - projections[cut]))
    costs[(totals < min_weight) | (totals > max_weight)] = np.inf
    if costs.min() < np.inf:
        is_selected = np.arange(len(weights)) < start
        is_selected[boundary] = subsets[costs.argmin()]
        return is_selected
    # A row that outweighs the other boundary rows makes a range of totals unreachable. Fixing it to
    # one side lets the boundary move to other rows.
    heaviest = start + int(weights[boundary].argmax())
    is_dominant = 2 * weights[heaviest] > weights[boundary].sum()
    if max_fixed_rows and len(weights) > _BOUNDARY_ROW_COUNT and is_dominant:
        for is_included in (heaviest <= cut, heaviest > cut):
            fixed_weight = weights[heaviest] if is_included else 0.0
            other_rows_mask = _select_rows(
                np.delete(weights, heaviest),
                np.delete(projections, heaviest),
                target_weight - fixed_weight,
                min_weight - fixed_weight,
                max_weight - fixed_weight,
                max_fixed_rows - 1,
            )
            if other_rows_mask is not None:
                return np.insert(other_rows_mask, heaviest, is_included)
    return None


@functools.cache
def _enumerate_subsets(n_rows: int) -> FloatArray:
    """Return a (2 ** n_rows, n_rows) matrix of 0 and 1, with one subset in each row."""
    return (np.arange(1 << n_rows)[:, None] >> np.arange(n_rows) & 1).astype(np.float64)
