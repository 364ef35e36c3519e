"""The small map in the HTML card, rasterised without matplotlib."""

import base64
import io

import numpy as np
from numpy.typing import NDArray
lazy from PIL import Image, ImageDraw

from geogroup.algorithms.arrays.types import IntArray
from geogroup.algorithms.geometry.paths import HOLE, LINE, POINT
from geogroup.layers.colors import RGB
from geogroup.models.assignment import ClusterAssignment
from geogroup.plots.geometries import build_visible_paths
from geogroup.plots.view import MapView, build_map_view

_LONGER_SIDE = 220  # in CSS pixels
_PIXEL_RATIO = 2  # image pixels per CSS pixel
# Points are dilated by one pixel for each of these that exceeds the number of occupied pixels.
_DILATION_THRESHOLDS = (100, 1000, 15_000)
# Pixel value 0 is transparent. Noise precedes the clusters, so that a maximum prefers a cluster.
_NOISE_VALUE = 1
_FIRST_CLUSTER_VALUE = 2

type _Raster = NDArray[np.uint8]


def render_thumbnail(assignment: ClusterAssignment, colors: IntArray) -> str:
    """Return an ``<img>`` element with an embedded PNG, or "" if no row has a location."""
    view = build_map_view(assignment)
    if len(view.x) == 0:
        return ""
    pixels = _rasterize_points(view, colors)
    pixels = (
        _dilate_points(pixels)
        if view.geometries is None
        else _draw_paths(pixels.shape, view, colors)
    )
    pixels = pixels[:: -1 if view.is_y_inverted else 1, :: -1 if view.is_x_inverted else 1]
    image = Image.fromarray(pixels)
    image.putpalette(bytes(3) + np.roll(RGB, 1, axis=0).tobytes())
    png = io.BytesIO()
    image.save(png, "png", transparency=bytes([0, 120]))
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    width, height = image.width // _PIXEL_RATIO, image.height // _PIXEL_RATIO
    return f'<img alt="Map" width="{width}" height="{height}" src="{source}">'


def _rasterize_points(view: MapView, colors: IntArray) -> _Raster:
    """Return an image with one pixel for each point, in which clusters cover noise."""
    west, south, east, north = view.bounds
    scale = _PIXEL_RATIO * _LONGER_SIDE / max(east - west, (north - south) * view.aspect)
    width = round((east - west) * scale)
    height = round((north - south) * view.aspect * scale)
    columns = (view.x - west) * scale
    rows = (north - view.y) * (view.aspect * scale)
    is_inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    indices = rows[is_inside].astype(np.int64) * width + columns[is_inside].astype(np.int64)
    values = (colors + _FIRST_CLUSTER_VALUE).astype(np.uint8)[view.codes[is_inside]]
    is_clustered = values > _NOISE_VALUE
    pixels = np.zeros(height * width, np.uint8)
    pixels[indices] = _NOISE_VALUE
    pixels[indices[is_clustered]] = values[is_clustered]
    return pixels.reshape(height, width)


def _draw_paths(shape: tuple[int, ...], view: MapView, colors: IntArray) -> _Raster:
    """Return an image of the geometries. Large rings are first, so a hole erases only its shell."""
    paths, codes, sizes = build_visible_paths(view)
    west, south, east, north = view.bounds
    height, width = shape
    xy = np.column_stack(
        [(paths.x - west) * width / (east - west), (north - paths.y) * height / (north - south)]
    )
    xy = xy.clip(-1e6, 1e6)
    values = np.where(paths.kinds == HOLE, 0, colors[codes] + _FIRST_CLUSTER_VALUE)
    image = Image.new("L", (width, height))
    canvas = ImageDraw.Draw(image)
    order = np.lexsort((paths.kinds != HOLE, -sizes))
    is_subpixel = (sizes * max(shape) < 1) & (paths.kinds != POINT)
    for path in order[~is_subpixel[order]].tolist():
        vertices, value = (
            xy[paths.starts[path] : paths.starts[path + 1]].ravel().tolist(),
            int(values[path]),
        )
        if paths.kinds[path] == POINT:
            canvas.circle(vertices, _PIXEL_RATIO, value)
        elif paths.kinds[path] == LINE:
            canvas.line(vertices, value, _PIXEL_RATIO if len(sizes) < 3000 else 1)
        else:
            canvas.polygon(vertices, value)
    pixels = np.array(image)
    columns, rows = np.floor(xy[paths.starts[:-1]]).astype(np.int64).T
    is_subpixel &= (values > 0) & (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    np.maximum.at(
        pixels, (rows[is_subpixel], columns[is_subpixel]), values[is_subpixel].astype(np.uint8)
    )
    return pixels if len(sizes) > np.count_nonzero(is_subpixel) * 2 else _dilate_points(pixels)


def _dilate_points(pixels: _Raster) -> _Raster:
    """Enlarge the points of a sparse image, without overwriting any cluster's pixels."""
    occupied_count = int(np.count_nonzero(pixels))
    for _ in range(sum(occupied_count < threshold for threshold in _DILATION_THRESHOLDS)):
        padded = np.pad(pixels, 1)
        neighbor_max = np.maximum.reduce(
            [padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]]
        )
        pixels = np.where(pixels > _NOISE_VALUE, pixels, np.maximum(pixels, neighbor_max))
    return pixels
