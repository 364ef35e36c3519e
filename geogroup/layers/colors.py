"""The colour of each cluster, which is the same in plots, web maps and GeoPackages."""

import functools
import json
from collections.abc import Callable

import numpy as np
import pandas as pd

from geogroup.algorithms.arrays.groups import average_by_group, compute_ranking_keys
from geogroup.algorithms.arrays.location_counts import hash_locations
from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.graph.adjacency import build_graph, find_delaunay_pairs
from geogroup.algorithms.graph.coloring import color_nodes
from geogroup.algorithms.neighbors.unique_points import find_unique_rows
from geogroup.algorithms.runtime.threads import CHUNK_ROWS, start_task
from geogroup.layers.metadata import COLORS_KEY
from geogroup.models.assignment import ClusterAssignment
from geogroup.surfaces.protocol import Surface

# The first five colours have the highest mutual contrast, and the first ten a high one.
# All are visible on white and on black, and none is grey.
PALETTE = (
    "#2f6fd0", "#f28e1c", "#2fa84f", "#d62f3a", "#9a55d6",
    "#e3c800", "#1fc3d6", "#f77fc8", "#8c5428", "#a5d63c",
    "#2b449c", "#0f8578", "#b81e8c", "#ff9f8a", "#78801a",
    "#8fbcff", "#8f2038", "#7ddfb0", "#c9a4f0", "#d2aa6e",
)  # fmt: skip
NOISE_COLOR = "#a3a3a3"
# Index -1 is the colour of noise.
COLORS = np.array([*PALETTE, NOISE_COLOR])
RGB = np.array([list(bytes.fromhex(color[1:])) for color in COLORS], np.uint8)

# Colours at this distance in Oklab are clearly distinct, so a larger distance has no benefit.
_MAX_CONTRAST = 0.2
_MAX_SAMPLE_SIZE = 1500


def compute_cluster_colors(assignment: ClusterAssignment) -> IntArray:
    """Return each cluster's index in ``COLORS``, followed by -1 so that noise codes index it."""
    return start_coloring(assignment)()


def start_coloring(assignment: ClusterAssignment) -> Callable[[], IntArray]:
    """Start to scan the rows in the background, and return a function that returns the colours."""
    cluster_count = len(assignment.names)
    if cluster_count <= 5:
        return lambda: np.append(np.arange(cluster_count), -1)
    points, codes = assignment.points, assignment.codes

    def scan_rows() -> tuple[FloatArray, IntArray]:
        sample = sample_cluster_locations(codes, cluster_count, points.x, points.y, len(codes))
        return sample, assignment.argsort_by_size()

    get_inputs = start_task(scan_rows) if len(codes) > CHUNK_ROWS else scan_rows
    return lambda: _assign_colors(assignment.surface, *get_inputs())


def sample_cluster_locations(
    codes: IntArray, cluster_count: int, x: FloatArray, y: FloatArray, row_count: int
) -> FloatArray:
    """Return sorted rows of (code, x, y), from which the adjacency of clusters is computed.

    They are each cluster's lexicographically smallest location, and the locations with a small
    hash. So the order of the layer's ``row_count`` rows has no effect, and sampling the combined
    samples of several partitions gives the sample of the entire layer.
    """
    sample_size = min(12 * cluster_count, _MAX_SAMPLE_SIZE)
    fraction = min(sample_size / max(row_count, 1), 0.999)
    rows = np.flatnonzero(hash_locations(codes, x, y) < int(fraction * 2**32))
    _, first_x, first_y = compute_ranking_keys(codes, cluster_count, x, y)
    sample = np.hstack(
        [[codes[rows], x[rows], y[rows]], [np.arange(cluster_count), first_x, first_y]]
    )
    is_valid = (sample[0] >= 0) & np.isfinite(sample[1])
    return find_unique_rows(sample.T[is_valid])[0]


def attach_colors(
    layer: pd.DataFrame,
    assignment: ClusterAssignment,
    column: object = None,
    colors: IntArray | None = None,
) -> pd.DataFrame:
    """Store the colours in ``layer.attrs`` as JSON, since pandas deep-copies attrs very often.

    ``column`` contains the labels, and by default is the first. ``colors`` are computed if None.
    """
    column = layer.columns[0] if column is None else column
    colors = compute_cluster_colors(assignment) if colors is None else colors
    colors_by_label = dict(zip(map(str, assignment.names.tolist()), colors.tolist(), strict=False))
    layer.attrs[COLORS_KEY] = json.dumps({"column": str(column), "colors": colors_by_label})
    return layer


def get_attached_colors(layer: pd.DataFrame) -> tuple[str | None, dict[str, int]]:
    """Return the name of a layer's label column, and the colour index of each label as a string."""
    metadata = json.loads(layer.attrs.get(COLORS_KEY, "{}"))
    return metadata.get("column"), metadata.get("colors", {})


def _assign_colors(surface: Surface, sample: FloatArray, order: IntArray) -> IntArray:
    """Colour the clusters in ``order``, so that those adjacent in ``sample`` contrast.

    ``sample`` is from ``sample_cluster_locations``. The result ends with -1.
    """
    float_codes, x, y = sample.T.copy()
    codes = float_codes.astype(np.int64)
    points = np.column_stack(surface.to_coords(x, y))
    pairs = codes[find_delaunay_pairs(points)] if len(codes) else np.empty((2, 0), np.int64)
    unique_codes, inverse_indices = np.unique(codes, return_inverse=True)
    if len(codes) >= 5 * len(unique_codes) > 0:  # the sample can miss a short common border
        means = average_by_group(inverse_indices, len(unique_codes), tuple(points.T), None)
        pairs = np.hstack([pairs, unique_codes[find_delaunay_pairs(np.column_stack(means))]])
    contrast = _compute_contrast_matrix()
    if len(order) <= 8:
        contrast = contrast[:10, :10].copy()
    return np.append(color_nodes(build_graph(len(order), pairs), order, contrast), -1)


@functools.cache
def _compute_contrast_matrix() -> FloatArray:
    """Return the Oklab distance between each pair of palette colours, up to ``_MAX_CONTRAST``."""
    rgb_to_lms = np.array([[0.412, 0.212, 0.088], [0.536, 0.681, 0.282], [0.051, 0.107, 0.630]])
    lms_to_oklab = np.array(
        [[0.210, 1.978, 0.026], [0.794, -2.429, 0.783], [-0.004, 0.451, -0.809]]
    )
    linear_rgb = (RGB[:-1] / 255) ** 2.2
    oklab = np.cbrt(linear_rgb @ rgb_to_lms) @ lms_to_oklab
    return np.minimum(np.linalg.norm(oklab[:, None] - oklab, axis=2), _MAX_CONTRAST)
