"""The GeoPackage geometry format: a header, an envelope unless it is a point, and ISO WKB."""

import struct
from typing import Any, NamedTuple

import numpy as np
import shapely
from shapely import GeometryType
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from geogroup.algorithms.arrays.types import FloatArray, ObjectArray
from geogroup.export.bulk.byte_columns import (
    ByteColumn,
    compute_offsets,
    join_columns,
    scatter_rows,
)

_LITTLE_ENDIAN_FLAG = 0x01
_XY_ENVELOPE_FLAG = 0x02
_XYZ_ENVELOPE_FLAG = 0x04
_EMPTY_FLAG = 0x10
_POINT_WKB_HEADER = struct.pack("<BI", 1, 1)


class GeometryBlobs(NamedTuple):
    """Encoded geometries."""

    blobs: pa.Array
    boxes: FloatArray  # the rows min_x, max_x, min_y and max_y, with NaN if missing or empty


def encode_geometries(geometries: ObjectArray, srs_id: int, are_xy_points: bool) -> GeometryBlobs:
    """Encode geometries. With ``are_xy_points``, each is missing or a point without Z and M."""
    boxes = np.full((4, len(geometries)), np.nan)
    is_simple = np.zeros(len(geometries), np.bool_)
    if are_xy_points:  # GEOS takes many times longer than NumPy to write a point's WKB
        boxes[:] = shapely.bounds(geometries).T[[0, 2, 1, 3]]
        is_simple = ~np.isnan(boxes).any(axis=0)
    is_other = ~is_simple
    is_other[is_other] = ~shapely.is_missing(geometries[is_other])
    parts = []
    if is_simple.any():
        x, y = boxes[::2] if is_simple.all() else boxes[::2].compress(is_simple, axis=1)
        parts.append(scatter_rows(_encode_points(x, y, srs_id), is_simple))
    if is_other.any():
        encoded, boxes[:, is_other] = _encode_with_geos(geometries[is_other], srs_id)
        parts.append(scatter_rows(encoded, is_other))
    if not parts:
        return GeometryBlobs(pa.nulls(len(geometries), pa.large_binary()), boxes)
    blobs = join_columns(parts)
    is_present = is_simple | is_other
    return GeometryBlobs(blobs if is_present.all() else pc.if_else(is_present, blobs, None), boxes)


def _create_headers(flags: Any, srs_id: int) -> list[ByteColumn]:
    return [
        np.broadcast_to(np.void(b"GP\0"), len(flags)),
        flags.astype(np.uint8) | _LITTLE_ENDIAN_FLAG,
        np.broadcast_to(np.array(srs_id, "<i4"), len(flags)),
    ]


def _encode_points(x: FloatArray, y: FloatArray, srs_id: int) -> pa.Array:
    headers = _create_headers(np.zeros(len(x), np.uint8), srs_id)
    wkb_headers = np.broadcast_to(np.void(_POINT_WKB_HEADER), len(x))
    return join_columns([*headers, wkb_headers, np.asarray(x, "<f8"), np.asarray(y, "<f8")])


def _encode_with_geos(geometries: ObjectArray, srs_id: int) -> GeometryBlobs:
    ranges = _find_coordinate_ranges(geometries)
    is_point = shapely.get_type_id(geometries) == GeometryType.POINT
    # In WKB, a point of NaNs is the empty point. The index's triggers fail without that flag.
    is_empty = shapely.is_empty(geometries) | (is_point & np.isnan(ranges[:4]).all(axis=0))
    has_envelope = ~is_empty & ~is_point
    has_z_range = has_envelope & shapely.has_z(geometries)
    flags = np.select(
        [is_empty, has_z_range, has_envelope], [_EMPTY_FLAG, _XYZ_ENVELOPE_FLAG, _XY_ENVELOPE_FLAG]
    )
    parts = _create_headers(flags, srs_id)
    for values, mask in ((ranges[:4], has_envelope), (ranges[4:], has_z_range)):
        envelopes = np.ascontiguousarray(values.T[mask], "<f8").view(f"V{8 * len(values)}")
        parts.append(scatter_rows(envelopes[:, 0], mask))
    wkb = pa.array(shapely.to_wkb(geometries, byte_order=1, flavor="iso"), pa.large_binary())
    return GeometryBlobs(join_columns([*parts, wkb]), ranges[:4])


def _find_coordinate_ranges(geometries: ObjectArray) -> FloatArray:
    """Return the minimum and maximum of x, y and z, as six rows.

    Unlike ``shapely.bounds``, this includes an invalid polygon's holes outside its shell.
    """
    coordinates = shapely.get_coordinates(geometries, include_z=True)
    counts = shapely.get_num_coordinates(geometries)
    starts = compute_offsets(counts)[:-1][counts > 0]
    ranges = np.full((6, len(geometries)), np.nan)
    ranges[::2, counts > 0] = np.fmin.reduceat(coordinates, starts).T
    ranges[1::2, counts > 0] = np.fmax.reduceat(coordinates, starts).T
    return ranges
