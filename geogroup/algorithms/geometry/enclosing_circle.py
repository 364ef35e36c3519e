"""The minimum enclosing circle of each of many rings.

The implementation in GEOS takes quadratic time on nearly circular rings.

References
----------
Welzl (1991), "Smallest enclosing disks (balls and ellipsoids)".
"""

import numpy as np

from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.geometry.circumcenter import solve_circumcenter
from geogroup.algorithms.geometry.rings import Rings
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost

# The tolerance on a squared radius, so that rounding cannot put a point on a circle outside it.
_TOLERANCE_FACTOR = 1 + 1e-11

Circle = tuple[float, float, float]  # x, y and the squared radius


def find_enclosing_circles(rings: Rings) -> FloatArray:
    """Return the centre of each ring's minimum enclosing circle.

    The vertices of each ring are shuffled, which gives expected O(n) time for n vertices.
    """
    rings, origins = rings.translate_to_origin()
    random_values = np.random.default_rng(0).random(len(rings.ring_indices))
    x, y = rings.points[np.argsort(rings.ring_indices + random_values / 2)].T.copy()
    centers = np.empty_like(origins)
    _find_centers(x, y, rings.find_starts(), centers)
    return origins + centers


@kernel
@row_cost(3)
def _find_centers(x: FloatArray, y: FloatArray, starts: IntArray, centers: FloatArray) -> None:
    """Write each ring's centre to ``centers``, by the iterative form of Welzl's algorithm.

    A point outside the minimum circle of the preceding points is on the boundary of the next one.
    """
    for ring in range(len(centers)):
        start = starts[ring]
        circle = (x[start], y[start], 0.0)
        for first in range(start + 1, starts[ring + 1]):
            if not _is_outside(circle, x[first], y[first]):
                continue
            circle = (x[first], y[first], 0.0)
            for second in range(start, first):
                if not _is_outside(circle, x[second], y[second]):
                    continue
                circle = _compute_circumcircle(x, y, first, second, second)
                for third in range(start, second):
                    if _is_outside(circle, x[third], y[third]):
                        circle = _compute_circumcircle(x, y, first, second, third)
        centers[ring, 0], centers[ring, 1] = circle[0], circle[1]


@inline
def _is_outside(circle: Circle, x: float, y: float) -> bool:
    """Return whether (x, y) is outside ``circle`` by more than the tolerance."""
    return (x - circle[0]) ** 2 + (y - circle[1]) ** 2 > circle[2] * _TOLERANCE_FACTOR


@inline
def _compute_circumcircle(
    x: FloatArray, y: FloatArray, first: int, second: int, third: int
) -> Circle:
    """Return the circle through three points.

    If they are collinear, return the circle whose diameter joins ``first`` and ``second``.
    """
    bx, by = x[second] - x[first], y[second] - y[first]
    cx, cy = x[third] - x[first], y[third] - y[first]
    numerator_x, numerator_y, denominator = solve_circumcenter(bx, by, cx, cy)
    if denominator == 0:
        dx, dy = bx / 2, by / 2
    else:
        dx, dy = numerator_x / denominator, numerator_y / denominator
    return x[first] + dx, y[first] + dy, dx * dx + dy * dy
