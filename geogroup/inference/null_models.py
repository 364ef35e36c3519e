"""The null models of ``test_significance``, which draw the rows of simulated layers.

Their input is sorted, so that the simulations do not depend on the order of any layer's rows.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import shapely

from geogroup.algorithms.arrays.types import Coords
from geogroup.algorithms.geometry.ellipsoid import project_to_ellipsoid
from geogroup.algorithms.geometry.triangle_sampling import (
    measure_triangle_areas,
    sample_triangles,
    subdivide_triangles,
)
from geogroup.algorithms.statistics.cluster_sizes import SimulatedRows
from geogroup.distance.spatial import SpatialMetric

# Returns the coordinates of (simulation count, row count) random locations.
type LocationSampler = Callable[[np.random.Generator, tuple[int, int]], Coords]

# A boundary with more vertices is simplified, which changes its area by at most 0.1%.
_MAX_VERTICES = 5000
# In planet radii. A flat triangle of this size is uniform on the ellipsoid to within 0.1%.
_MAX_TRIANGLE_EDGE = 0.03
_MAX_BOUNDARY_EDGE = 0.003


def create_area_sampler(region: Any, metric: SpatialMetric) -> LocationSampler:
    """Return a sampler that is uniform by ground area in ``region``, in the layer's CRS."""
    georeference = metric.surface.georeference
    region = shapely.normalize(region)
    if shapely.get_num_coordinates(region) > _MAX_VERTICES:
        region = shapely.simplify(region, region.area / region.length / 1000)
    # GEOS can fail to triangulate rings that touch.
    region = shapely.buffer(region, 1e-6 * region.area / region.length, join_style="bevel")
    max_edge = np.inf
    if georeference is not None:
        radius = georeference.ellipsoid.mean_radius * georeference.units_per_meter
        (region,) = metric.surface.clip_to_domain(np.array([region]))
        region = shapely.segmentize(region, _MAX_BOUNDARY_EDGE * radius)
        max_edge = _MAX_TRIANGLE_EDGE * radius
    triangulation = shapely.constrained_delaunay_triangles(region)
    triangles = shapely.get_coordinates(triangulation).reshape(-1, 4, 2)[:, :3]
    x, y = subdivide_triangles(triangles, max_edge).reshape(-1, 2).T.copy()
    vertices = tuple(axis.reshape(-1, 3) for axis in metric.surface.to_coords(x, y))
    ground_vertices = vertices if georeference is None else georeference.to_xyz(x, y)
    areas = measure_triangle_areas(tuple(axis.reshape(-1, 3) for axis in ground_vertices))
    is_kept = areas > 0  # NaN outside the projection's domain
    sample = partial(
        sample_triangles, tuple(axis[is_kept] for axis in vertices), areas[is_kept].cumsum()
    )
    if metric.is_flat:
        return sample
    return lambda rng, shape: project_to_ellipsoid(sample(rng, shape), metric.semi_axes)


def create_background_sampler(coords: Coords) -> LocationSampler:
    """Return a sampler that draws from ``coords`` without replacement."""
    order = np.lexsort(coords)
    coords = tuple(axis[order] for axis in coords)

    def sample_background(rng: np.random.Generator, shape: tuple[int, int]) -> Coords:
        samples = [
            rng.choice(len(order), shape[1], replace=False, shuffle=False) for _ in range(shape[0])
        ]
        rows = np.concatenate(samples)
        return tuple(axis[rows] for axis in coords)

    return sample_background


def create_null_model(
    observed: SimulatedRows, sample_locations: LocationSampler | None
) -> Callable[[np.random.Generator, int], SimulatedRows]:
    """Return the function that draws a number of simulations.

    Rows keep their weights and times at new locations. Without ``sample_locations``, they keep
    their locations and weights, and the times are permuted.
    """
    coords, weights, times = observed
    row_count = len(coords[0])
    marks = [values for values in (weights, times and times.values) if values is not None]
    sorted_rows = np.lexsort([*marks, *coords])

    def draw_rows(rng: np.random.Generator, simulation_count: int) -> SimulatedRows:
        shape = simulation_count, row_count
        rows = shuffled_rows = np.tile(sorted_rows, simulation_count)
        if marks:
            shuffled_rows = rng.permuted(rows.reshape(shape), axis=1).ravel()
        new_times = times and times._replace(values=times.values[shuffled_rows])
        if sample_locations is None:
            new_coords = tuple(axis[rows] for axis in coords)
        else:
            new_coords, rows = sample_locations(rng, shape), shuffled_rows
        return SimulatedRows(new_coords, None if weights is None else weights[rows], new_times)

    return draw_rows
