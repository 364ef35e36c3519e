"""Gaussian kernel density in a plane, on tiles that exist only around the points.

Points are binned with quadratic splines. That adds the same variance wherever a point lies between
the nodes, so the kernel can subtract it. Each tile is then convolved by two matrix products.

Silverman (1986), "Density estimation for statistics and data analysis". Hockney and Eastwood
(1981), "Computer simulation using particles", for the binning.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.arrays.vectors import compute_bounds
from geogroup.algorithms.geometry.contours import Tiles
from geogroup.algorithms.geometry.lattice import bin_points
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost, unsigned
from geogroup.algorithms.runtime.threads import run_chunks
from geogroup.errors import InputError

TILE_SIZE = 32
NODES_PER_BANDWIDTH = 3
# The kernel is 0 beyond this many bandwidths, which is less than half a tile.
CUTOFF = 4.5
MAX_TILES = 100_000
# A raster is refined for a small isopleth up to the size of this many plain tiles.
MAX_DETAILED_TILES = 8000
MAX_NODES_PER_AXIS = 2**29
# A layer that occupies few tiles gets a finer raster, of up to this many nodes.
_REFINED_NODE_COUNT = 2**19
_MAX_REFINEMENT = 4
_SPLINE_VARIANCE = 1 / 4
# Densities are ranked by the leading bits of their float32, which resolve 0.05%.
_DROPPED_BITS = 12


class DensityRaster(NamedTuple):
    """A density, up to a constant factor. Node (i, j) is at ``origin + (i, j) * spacing``."""

    tiles: Tiles
    origin: FloatArray
    spacing: FloatArray
    node_areas: Any  # broadcasts to ``tiles.values``


def select_detail(min_fraction: float) -> int:
    """Return the factor by which to refine the raster, to resolve the smallest isopleth."""
    radius = math.sqrt(-2 * math.log1p(-min_fraction))  # around one point, in bandwidths
    return math.ceil(1 / radius)


def estimate_planar_density(
    x: FloatArray,
    y: FloatArray,
    weights: FloatArray | None,
    bandwidth: float,
    detail: int,
    get_x_scales: Callable[[FloatArray], FloatArray] | None = None,
) -> DensityRaster:
    """Return the density of one or more points. O(n + tiles) time and memory.

    ``detail`` is from ``select_detail``. ``get_x_scales`` returns the true length of a unit of x at
    each y. It must be within about 12% of 1, and nearly constant over ten bandwidths.
    """
    bounds = compute_bounds(x, y)
    tile_width = TILE_SIZE * bandwidth / NODES_PER_BANDWIDTH
    extent = max(bounds[2] - bounds[0], bounds[3] - bounds[1], 1e-3 * np.abs(bounds).max())
    if extent / tile_width * TILE_SIZE * _MAX_REFINEMENT * detail > MAX_NODES_PER_AXIS:
        raise_small_bandwidth()
    # With a single location on a node, many nodes would tie, which makes the levels less accurate.
    origin = np.array(bounds[:2]) - tile_width * np.array([0.4142, 0.5772])
    cells = bin_points(x, y, bounds, (origin[0], origin[1]), tile_width)
    # An input tile spreads over four output tiles, which are offset by half a tile.
    stride = int(cells.j.max()) + 2
    keys = (cells.i * stride + cells.j) + np.array([[0], [1], [stride], [stride + 1]])
    output_keys, targets = np.unique(keys, return_inverse=True)
    if len(output_keys) > MAX_TILES:
        raise_small_bandwidth()
    refinement = int(np.sqrt(_REFINED_NODE_COUNT / len(output_keys)) / TILE_SIZE)
    max_refinement = int(math.sqrt(MAX_DETAILED_TILES / len(output_keys)))
    refinement = max(min(min(max(refinement, 1), _MAX_REFINEMENT) * detail, max_refinement), 1)
    size = TILE_SIZE * refinement
    spacing = tile_width / size

    corners = origin + tile_width * np.column_stack([cells.i, cells.j])
    bins = np.zeros((len(corners), size + 3, size + 3), np.int64)
    # Integer sums do not depend on the order of the rows.
    unit_weight = 2.0**61 / len(x)
    scaled_weights = np.empty(0) if weights is None else weights / weights.max()
    _spread_points(x, y, scaled_weights, unit_weight, cells.codes, corners, spacing, bins)
    y_matrix = _build_kernel_matrices(size, np.ones(1))
    x_matrices, matrix_indices = y_matrix, np.zeros(len(corners), np.int64)
    if get_x_scales is not None:
        tile_y, matrix_indices = np.unique(corners[:, 1] + tile_width / 2, return_inverse=True)
        x_matrices = _build_kernel_matrices(size, get_x_scales(tile_y))
    patches = np.empty((len(corners), 2 * size, 2 * size), np.float32)

    def convolve_tiles(chunk: slice) -> None:
        masses = bins[chunk].astype(np.float32) * np.float32(2.0**-61)
        x_matrix = x_matrices if len(x_matrices) == 1 else x_matrices[matrix_indices[chunk]]
        np.matmul(x_matrix, masses @ y_matrix[0].T, out=patches[chunk])

    run_chunks(convolve_tiles, len(corners), 64 // refinement**2 + 1)
    values = np.zeros((len(output_keys), size, size), np.float32)
    quadrants = patches.reshape(-1, 2, size, 2, size)
    for quadrant, tile_indices in enumerate(targets):
        values[tile_indices] += quadrants[:, quadrant // 2, :, quadrant % 2]
    tiles = Tiles(output_keys // stride, output_keys % stride, values)
    origin -= tile_width / 2
    node_areas: Any = spacing**2
    if get_x_scales is not None:
        scales = get_x_scales(origin[1] + spacing * (size * tiles.j[:, None] + np.arange(size)))
        values /= scales[:, None].astype(np.float32)
        node_areas = node_areas * scales[:, None]
    return DensityRaster(tiles, origin, np.full(2, spacing), node_areas)


def find_levels(raster: DensityRaster, fractions: FloatArray) -> tuple[FloatArray, float]:
    """Return the values above which lie ``fractions`` of the integral, and that integral."""
    values = raster.tiles.values
    max_key = int(values.max().view(np.int32)) >> _DROPPED_BITS
    key_count = min(40 << (23 - _DROPPED_BITS), max_key)  # 40 halvings
    masses = np.zeros(key_count + 1)
    areas = np.broadcast_to(raster.node_areas, values.shape)
    for start in range(0, len(values), chunk_size := 2**18 // values[0].size + 1):
        chunk = slice(start, start + chunk_size)
        ranks = np.minimum(max_key - (values[chunk].view(np.int32) >> _DROPPED_BITS), key_count)
        masses += np.bincount(ranks.ravel(), (values[chunk] * areas[chunk]).ravel(), len(masses))
    ranks = np.flatnonzero(masses)
    keys = (max_key - ranks << _DROPPED_BITS) + (1 << _DROPPED_BITS - 1)
    rank_values, masses = keys.astype(np.int32).view(np.float32), masses[ranks]
    levels = np.interp(fractions * masses.sum(), masses.cumsum() - masses / 2, rank_values)
    return np.minimum(levels, (1 - 1e-3) * float(values.max())), float(masses.sum())


def raise_small_bandwidth() -> NoReturn:
    """Reject a bandwidth for which the raster would be too large."""
    raise InputError(
        f"bandwidth is too small for the layer's extent: the density would need over {MAX_TILES:,} "
        "tiles of 10 by 10 bandwidths, or more precise coordinates. Use a larger bandwidth, or "
        "drop distant outliers."
    )


def _build_kernel_matrices(size: int, scales: FloatArray) -> Any:
    """Return, for each scale, the weights from a tile's bins to twice as many output nodes."""
    offsets = np.subtract.outer(np.arange(2 * size) - size // 2, np.arange(size + 3) - 1)
    deviation = NODES_PER_BANDWIDTH * size / TILE_SIZE
    variances = (deviation / scales[:, None, None]) ** 2 - _SPLINE_VARIANCE
    matrices = np.exp(-(offsets**2) / (2 * variances)) * (np.abs(offsets) <= CUTOFF * deviation)
    return (matrices / matrices.sum(axis=1, keepdims=True)).astype(np.float32)


@inline
def _compute_spline_weights(position: float) -> tuple[int, tuple[float, float, float]]:
    """Return the node nearest to ``position``, and the weights of it and its two neighbours."""
    node = int(position + 0.5)
    offset = position - node
    before, after = 0.5 - offset, 0.5 + offset
    return node, (0.5 * before * before, 0.75 - offset * offset, 0.5 * after * after)


@kernel
@row_cost(4)
def _spread_points(
    x: FloatArray,
    y: FloatArray,
    weights: FloatArray,
    unit_weight: float,
    codes: IntArray,
    corners: FloatArray,
    spacing: float,
    bins: IntArray,
) -> None:
    """Add each point to 3 by 3 bins of its tile. Bin 1 is at the tile's corner."""
    scale = 1 / spacing
    for row in range(len(x)):
        tile = unsigned(codes[row])
        i, x_weights = _compute_spline_weights((x[row] - corners[tile, 0]) * scale)
        j, y_weights = _compute_spline_weights((y[row] - corners[tile, 1]) * scale)
        weight = unit_weight * weights[row] if len(weights) else unit_weight
        for i_offset in range(3):
            for j_offset in range(3):
                mass = int(weight * x_weights[i_offset] * y_weights[j_offset])
                bins[tile, unsigned(i + i_offset), unsigned(j + j_offset)] += mass
