"""Gaussian kernel density on an ellipsoid, on a raster of longitude and latitude.

In a narrow band of latitudes, the planar convolution applies with a scale for each parallel.
Otherwise the kernel of each point is evaluated directly, as a Gaussian of the chord. That is the
von Mises-Fisher kernel, which is isotropic at the poles too.
"""

import math
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import argsort_codes, average_by_group, concatenate_ranges
from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.arrays.vectors import compute_bounds
from geogroup.algorithms.density.kernel_density import (
    CUTOFF,
    MAX_DETAILED_TILES,
    MAX_NODES_PER_AXIS,
    MAX_TILES,
    NODES_PER_BANDWIDTH,
    TILE_SIZE,
    DensityRaster,
    estimate_planar_density,
    raise_small_bandwidth,
)
from geogroup.algorithms.geometry.contours import Tiles
from geogroup.algorithms.geometry.ellipsoid import Ellipsoid
from geogroup.algorithms.geometry.lattice import bin_points
from geogroup.algorithms.runtime.threads import run_tasks

# The limits of the planar convolution: the ratio between the lengths of two parallels in the layer,
# and the relative change of that length over one bandwidth.
_MAX_PARALLEL_RATIO = 1.25
_MAX_SCALE_CHANGE = 1e-3
_MIN_NODES_PER_PARALLEL = 512
_MAX_TILE_EVALUATIONS = 2e7
# Fewer points than this get a finer raster.
_REFINED_POINT_COUNT = 2000
_MAX_REFINEMENT = 4
_EVALUATIONS_PER_CHUNK = 128


class _Graticule(NamedTuple):
    """Nodes at the centres of ``shape`` cells over the globe, numbered from 2 on each axis.

    The nodes just outside the globe are evaluated too, so that contours cross its edges.
    """

    shape: IntArray
    west: float

    @property
    def spacing(self) -> FloatArray:
        return np.array([360, 180]) / self.shape

    @property
    def origin(self) -> FloatArray:
        return np.array([self.west, -90]) - 1.5 * self.spacing


def estimate_geodesic_density(
    lon: FloatArray,
    lat: FloatArray,
    weights: FloatArray | None,
    bandwidth: float,
    detail: int,
    ellipsoid: Ellipsoid,
    west: float,
) -> tuple[DensityRaster, bool]:
    """Return the density on a raster in degrees, and whether that raster is global.

    A global raster is valid for the 360 degrees east of ``west``. Others can cross it.
    """
    cutoff_angle = math.degrees(CUTOFF * bandwidth / ellipsoid.minor) * 1.02
    south, north = lat.min() - cutoff_angle, lat.max() + cutoff_angle
    max_latitude, min_latitude = min(max(-south, north), 90), max(south, -north, 0)
    max_radius, min_radius = _measure_parallels(np.array([min_latitude, max_latitude]), ellipsoid)[
        0
    ]
    if np.ptp(lon) > 180:
        lon = min((lon % 360, (lon + 180) % 360 - 180), key=np.ptp)
    is_narrow = max_radius <= _MAX_PARALLEL_RATIO * min_radius and np.ptp(lon) <= 180
    if not (is_narrow and bandwidth <= _MAX_SCALE_CHANGE * min_radius):
        lon = west + (lon - west) % 360
        return _evaluate_kernels(
            lon, lat, weights, bandwidth, detail, ellipsoid, west, max_radius
        ), True

    mean_radius = math.sqrt(max_radius * min_radius)
    (meridian_radius,) = _measure_meridians(np.array([(south + north) / 2]), ellipsoid)
    scales = np.radians([mean_radius, meridian_radius])
    raster = estimate_planar_density(
        lon * scales[0],
        lat * scales[1],
        weights,
        bandwidth,
        detail,
        lambda y: _measure_parallels(y / scales[1], ellipsoid)[0] / mean_radius,
    )
    return raster._replace(origin=raster.origin / scales, spacing=raster.spacing / scales), False


def _measure_parallels(lat: FloatArray, ellipsoid: Ellipsoid) -> tuple[FloatArray, FloatArray]:
    """Return the radius of each parallel, which is negative beyond a pole, and its geocentric z."""
    radii, _, heights = ellipsoid.to_xyz(np.zeros(lat.size), lat.ravel().astype(np.float64))
    return radii.reshape(lat.shape), heights.reshape(lat.shape)


def _measure_meridians(lat: FloatArray, ellipsoid: Ellipsoid) -> FloatArray:
    """Return the radius of curvature of the meridian."""
    squared_ratio = (ellipsoid.minor / ellipsoid.major) ** 2
    squared_sines = np.sin(np.radians(lat)) ** 2
    return ellipsoid.major * squared_ratio / (1 - (1 - squared_ratio) * squared_sines) ** 1.5


def _evaluate_kernels(
    lon: FloatArray,
    lat: FloatArray,
    weights: FloatArray | None,
    bandwidth: float,
    detail: int,
    ellipsoid: Ellipsoid,
    west: float,
    max_radius: float,
) -> DensityRaster:
    """Sum the kernels on the tiles that they cover. ``max_radius`` is the longest parallel's."""
    node_spacing = bandwidth / NODES_PER_BANDWIDTH
    if 2 * math.pi * ellipsoid.major / node_spacing * _MAX_REFINEMENT * detail > MAX_NODES_PER_AXIS:
        raise_small_bandwidth()
    cell_size = math.degrees(node_spacing / 2 / ellipsoid.major)
    lon, lat, weights = _merge_near_points(lon, lat, weights, cell_size)
    refinement = min(max(math.sqrt(_REFINED_POINT_COUNT / len(lon)), 1), _MAX_REFINEMENT) * detail
    refinement = min(refinement, max(math.sqrt(MAX_DETAILED_TILES / len(lon)), 1))
    shape = np.pi * np.array([2 * max_radius, ellipsoid.major]) * refinement / node_spacing
    graticule = _Graticule(np.maximum(shape, _MIN_NODES_PER_PARALLEL).astype(np.int64), west)
    sources, i, j = _list_covered_tiles(lon, lat, CUTOFF * bandwidth / ellipsoid.minor, graticule)
    stride = int(j.max()) + 1
    keys, tile_codes = np.unique(i * stride + j, return_inverse=True)
    if len(keys) > MAX_TILES:
        raise_small_bandwidth()
    order = argsort_codes(tile_codes)
    sources, tile_codes = sources[order], tile_codes[order]
    tiles = Tiles(keys // stride, keys % stride, np.zeros((len(keys), TILE_SIZE, TILE_SIZE), "f4"))

    node_i, node_j = (TILE_SIZE * index[:, None] + np.arange(TILE_SIZE) for index in tiles[:2])
    node_lon = graticule.origin[0] + graticule.spacing[0] * node_i
    node_lat = graticule.origin[1] + graticule.spacing[1] * node_j
    node_radii, node_heights = _measure_parallels(node_lat, ellipsoid)
    radii, heights = _measure_parallels(lat, ellipsoid)
    factor = -1 / (2 * bandwidth**2)
    min_kernel = np.float32(math.exp(-(CUTOFF**2) / 2))

    def evaluate_pairs(start: int, stop: int) -> None:
        rows, codes = sources[start:stop, None], tile_codes[start:stop]
        # The squared chord is a term of the latitudes, plus another times one of the longitudes.
        meridional = (node_radii[codes] - radii[rows]) ** 2 + (
            node_heights[codes] - heights[rows]
        ) ** 2
        zonal = 4 * factor * node_radii[codes] * radii[rows]
        sines = np.sin(np.radians(node_lon[codes] - lon[rows]) / 2) ** 2
        kernels = sines.astype(np.float32)[:, :, None] * zonal.astype(np.float32)[:, None]
        kernels += (factor * meridional).astype(np.float32)[:, None]
        np.exp(np.maximum(kernels, np.float32(-(CUTOFF**2)), out=kernels), out=kernels)
        kernels *= kernels > min_kernel
        memberships = (np.arange(codes[0], codes[-1] + 1)[:, None] == codes) * weights[rows.T]
        sums = memberships.astype(np.float32) @ kernels.reshape(len(codes), -1)
        tiles.values[codes[0] : codes[-1] + 1] += sums.reshape(-1, TILE_SIZE, TILE_SIZE)

    def evaluate_tiles(task: int) -> None:
        start, stop = task_starts[task : task + 2]
        for chunk_start in range(start, stop, _EVALUATIONS_PER_CHUNK):
            evaluate_pairs(chunk_start, min(chunk_start + _EVALUATIONS_PER_CHUNK, stop))

    # A tile belongs to one task, so its sum has a fixed order.
    first_codes = np.append(tile_codes[:: 8 * _EVALUATIONS_PER_CHUNK], len(keys))
    task_starts = np.unique(np.searchsorted(tile_codes, first_codes))
    run_tasks(evaluate_tiles, range(len(task_starts) - 1))
    tiles.values[node_i == 0] = 0
    tiles.values.transpose(0, 2, 1)[node_j == 0] = 0
    row_areas = node_radii.clip(min=0) * _measure_meridians(node_lat, ellipsoid)
    row_areas *= np.radians(graticule.spacing).prod()
    is_on_globe = (node_i >= 2) & (node_i < graticule.shape[0] + 2)
    node_areas = is_on_globe[:, :, None] * row_areas.astype(np.float32)[:, None]
    return DensityRaster(tiles, graticule.origin, graticule.spacing, node_areas)


def _merge_near_points(
    lon: FloatArray, lat: FloatArray, weights: FloatArray | None, cell_size: float
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the mean and the weight of each cell. That narrows a kernel by at most 0.4%."""
    weights = np.ones(len(lon)) if weights is None else weights / weights.max()
    order = np.lexsort((weights, lat, lon))  # so that rounding does not depend on the row order
    lon, lat, weights = lon[order], lat[order], weights[order]
    cells = bin_points(lon, lat, compute_bounds(lon, lat), (0.0, 0.0), cell_size)
    lon, lat = average_by_group(cells.codes, len(cells.i), (lon, lat), weights)
    return lon, lat, np.bincount(cells.codes, weights)


def _list_covered_tiles(
    lon: FloatArray, lat: FloatArray, chord_angle: float, graticule: _Graticule
) -> tuple[IntArray, IntArray, IntArray]:
    """Return a point, an i and a j for each tile that a point's kernel covers."""
    angle = 1.01 * 2 * math.asin(chord_angle / 2)
    has_pole = np.radians(np.abs(lat)) + angle >= math.pi / 2
    sines = math.sin(angle) / np.where(has_pole, 1, np.cos(np.radians(lat)))
    half_widths = np.where(has_pole, 360, np.degrees(np.arcsin(sines.clip(max=1))))
    # A kernel near the raster's west or east edge continues at the other.
    sources = np.append(np.arange(len(lon)), np.tile(np.flatnonzero(~has_pole), 2))
    shifts = np.repeat([0, -360, 360], np.array([len(lon), *[(~has_pole).sum()] * 2]))
    centers = np.column_stack([lon[sources] + shifts, lat[sources]]) - graticule.origin
    extents = np.column_stack([half_widths[sources], np.full(len(sources), math.degrees(angle))])
    first_nodes = np.floor((centers - extents) / graticule.spacing - 1).clip(min=0)
    last_nodes = np.minimum(np.ceil((centers + extents) / graticule.spacing), graticule.shape + 2)
    has_nodes = first_nodes[:, 0] <= last_nodes[:, 0]
    first_tiles = first_nodes[has_nodes].astype(np.int64) // TILE_SIZE
    sizes = last_nodes[has_nodes].astype(np.int64) // TILE_SIZE - first_tiles + 1
    counts = sizes.prod(axis=1)
    if counts.sum(dtype=np.float64) > _MAX_TILE_EVALUATIONS:
        raise_small_bandwidth()
    i, j = np.divmod(concatenate_ranges(0, counts), sizes[:, 1].repeat(counts))
    i_starts, j_starts = first_tiles.repeat(counts, axis=0).T
    return sources[has_nodes].repeat(counts), i + i_starts, j + j_starts
