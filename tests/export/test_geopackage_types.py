"""The field types, geometries and CRSs that a GeoPackage stores."""

import datetime
import uuid
from decimal import Decimal

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import shapely
from geopackage_helpers import run_query
from helpers import UTM, make_point_layer
from pyproj import CRS, Transformer

from geogroup import GeogroupWarning, to_geopackage

DATE = datetime.date(1900, 3, 4)
LARGE_INTEGER = 2**62 + 1


@pytest.fixture
def path(tmp_path):
    return tmp_path / "output.gpkg"


def make_arrow_array(value, arrow_type=None, encode=False):
    array = pa.array([value, None], arrow_type)
    return pd.arrays.ArrowExtensionArray(array.dictionary_encode() if encode else array)


def parse_times(*texts):
    return pd.Series(map(datetime.datetime.fromisoformat, texts), dtype=object)


CASES = {
    "bytes": ([b"", bytearray(b"\0")], "BLOB", [b"", b"\0"]),
    "fixed bytes": (make_arrow_array(b"\0a", pa.binary(2)), "BLOB", [b"\0a", None]),
    "binary view": (make_arrow_array(b"\xff", pa.binary_view()), "BLOB", [b"\xff", None]),
    "null bytes": (make_arrow_array(None, pa.binary()), "BLOB", [None, None]),
    "categorical bytes": (pd.Categorical([b"a", None]), "BLOB", [b"a", None]),
    "date": ([DATE, pd.NaT], "DATE", ["1900-03-04", None]),
    "date32": (make_arrow_array(DATE), "DATE", ["1900-03-04", None]),
    "date64": (make_arrow_array(DATE, pa.date64()), "DATE", ["1900-03-04", None]),
    "null dates": (make_arrow_array(None, pa.date32()), "DATE", [None, None]),
    "date dictionary": (make_arrow_array(DATE, encode=True), "DATE", ["1900-03-04", None]),
    "categorical dates": (pd.Categorical([DATE, None]), "DATE", ["1900-03-04", None]),
    "null categorical": (pd.Categorical([None, None], ["a"]), "TEXT", [None, None]),
    "date and time": ([DATE, pd.Timestamp(0)], "TEXT", ["1900-03-04", "1970-01-01T00:00:00"]),
    "time of day": (make_arrow_array(datetime.time(1, 2)), "TEXT", ["01:02:00", None]),
    "duration": (make_arrow_array(datetime.timedelta(1)), "TEXT", ["P1DT0H0M0S", None]),
    "mixed offsets": (
        parse_times("2024-01-01T00:30+01:00", "1500-07-01T12:00-03:10"),
        "DATETIME",
        ["2023-12-31T23:30:00.000Z", "1500-07-01T15:10:00.000Z"],
    ),
    "with and without zone": (
        parse_times("2024-01-01T00:30+01:00", "2024-01-01T00:30"),
        "DATETIME",
        ["2023-12-31T23:30:00.000Z", "2024-01-01T00:30:00.000"],
    ),
    "ends of minutes": (
        pd.to_datetime(["1969-12-31 23:59:59.9999", "2020-01-01 00:00:59.9999"]),
        "DATETIME",
        ["1969-12-31T23:59:59.999", "2020-01-01T00:00:59.999"],
    ),
    "zoned Arrow time": (
        make_arrow_array(-1, pa.timestamp("ns", "Asia/Tokyo")),
        "DATETIME",
        ["1969-12-31T23:59:59.999Z", None],
    ),
    "year 12000": (
        np.array(["12000-01-01", "NaT"], "M8[s]"),
        "TEXT",
        ["12000-01-01T00:00:00", None],
    ),
    "string view": (make_arrow_array("é", pa.string_view()), "TEXT", ["é", None]),
    "view dictionary": (make_arrow_array("é", pa.string_view(), encode=True), "TEXT", ["é", None]),
    "integer dictionary": (
        make_arrow_array(LARGE_INTEGER, encode=True),
        "INTEGER",
        [LARGE_INTEGER, None],
    ),
    "unsigned": (make_arrow_array(2**64 - 1, pa.uint64()), "TEXT", [str(2**64 - 1), None]),
    "uint32": (np.array([0, 2**32 - 1], np.uint32), "INTEGER", [0, 2**32 - 1]),
    "uint16": (np.array([0, 2**16 - 1], np.uint16), "MEDIUMINT", [0, 2**16 - 1]),
    "smallest integer": (np.array([-(2**63), 0]), "INTEGER", [-(2**63), 0]),
    "NumPy objects": (
        pd.Series([np.uint8(1), LARGE_INTEGER], dtype=object),
        "INTEGER",
        [1, LARGE_INTEGER],
    ),
    "integer and float": (pd.Series([1, np.float32(0.5)], dtype=object), "REAL", [1, 0.5]),
    "infinity": (np.array([np.inf, np.nan], np.float32), "FLOAT", [np.inf, None]),
    "decimal": (make_arrow_array(Decimal(0), pa.decimal128(30, 8)), "TEXT", ["0.00000000", None]),
    "long decimal": (
        [Decimal(f"{LARGE_INTEGER}.10"), Decimal("NaN")],
        "TEXT",
        [f"{LARGE_INTEGER}.10", None],
    ),
    "Arrow null": (make_arrow_array(None), "TEXT", [None, None]),
    "struct": (make_arrow_array({"a": [1]}), "TEXT", ['{"a": [1]}', None]),
    "uuid": ([uuid.UUID(int=0), None], "TEXT", [str(uuid.UUID(int=0)), None]),
    "period": (pd.PeriodIndex(["2020-01", None], freq="M"), "TEXT", ["2020-01", None]),
    "interval": (pd.cut([1, 5], [0, 2]), "TEXT", ["(0, 2]", None]),
    "sparse floats": (pd.arrays.SparseArray([np.nan, 0.5]), "REAL", [None, 0.5]),
}


@pytest.mark.parametrize("case", CASES)
def test_values_are_stored_in_expected_field_type(path, case):
    values, expected_type, expected = CASES[case]
    points = make_point_layer(np.eye(2), UTM, value=values)
    layers = {"as_column": points}
    if not case.endswith(" view"):  # pandas cannot make an index of these
        layers["as_index"] = points.set_index("value")
    to_geopackage(path, layers | {"no_rows": points[:0]})
    for name in layers:
        assert [value for (value,) in run_query(path, f"SELECT value FROM {name}")] == expected
        query = f"SELECT type FROM pragma_table_info('{name}') WHERE name = 'value'"
        assert run_query(path, query) == [(expected_type,)]


def test_times_of_all_years_are_stored_in_iso_format(path):
    first, last = np.array(["0001-01-01", "9999-12-31T23:59:59.999"], "M8[ms]").astype(int)
    times = np.r_[first, last, np.random.default_rng(0).integers(first, last, 2000)].astype(
        "M8[ms]"
    )
    to_geopackage(path, {"a": pd.DataFrame({"time": times})})
    expected = [(time.isoformat(timespec="milliseconds"),) for time in times.tolist()]
    assert run_query(path, "SELECT time FROM a") == expected


def test_multiindex_columns_and_index_are_flattened(path):
    points = make_point_layer(np.eye(2), UTM, price=[1, 2], day=[DATE, DATE])
    points = points.set_index("day", append=True)
    points.columns = pd.MultiIndex.from_tuples(
        [(name, "min" if name == "price" else "") for name in points]
    )
    to_geopackage(path, {"points": points})
    stored = gpd.read_file(path)
    assert list(stored) == ["level_0", "day", "price_min", "geometry"]
    assert stored.geometry.tolist() == points.geometry.tolist()
    assert stored.crs == UTM


def test_inactive_geometry_column_is_renamed(path):
    points = make_point_layer(np.eye(2), UTM)
    points = points.assign(home=points.translate(5, 0)).set_geometry("home")
    with pytest.warns(GeogroupWarning, match="'geometry' as 'geometry_2'"):
        to_geopackage(path, {"points": points})
    stored = gpd.read_file(path)
    assert stored["geometry_2"].tolist() == ["POINT (1 0)", "POINT (0 1)"]
    assert stored.geometry.x.tolist() == [6, 5]


@pytest.mark.parametrize(
    ("wkts", "expected_declaration"),
    [
        (["POINT Z (1 2 3)", "POINT (1 2)", None], ("POINT", 2, 0)),
        (["POINT ZM (1 2 3 4)", "POINT ZM EMPTY"], ("POINT", 1, 2)),
        (["POINT Z (1 2 3)", "LINESTRING (1 2, 3 4)"], ("GEOMETRY", 2, 0)),
        (
            ["POLYGON Z ((0 0 1, 1 0 1, 1 1 1, 0 0 1))", "MULTIPOLYGON EMPTY"],
            ("MULTIPOLYGON", 2, 0),
        ),
        (
            ["POLYGON M ((0 0 1, 1 0 1, 1 1 1, 0 0 1))", "MULTIPOLYGON EMPTY"],
            ("MULTIPOLYGON", 0, 2),
        ),
        (["POLYGON EMPTY", "MULTIPOLYGON (((0 0, 1 0, 1 1, 0 0)))", None], ("MULTIPOLYGON", 0, 0)),
    ],
)
def test_geometry_coordinates_and_dimensions_round_trip(path, wkts, expected_declaration):
    geometries = gpd.GeoSeries.from_wkt(wkts, crs=UTM)
    to_geopackage(path, {"a": geometries})
    query = "SELECT geometry_type_name, z, m FROM gpkg_geometry_columns"
    assert run_query(path, query) == [expected_declaration]
    header_sizes = [8, 40, 56, 56, 72]  # by the envelope's type
    blobs = [blob for (blob,) in run_query(path, "SELECT geom FROM a")]
    stored = shapely.from_wkb([blob and blob[header_sizes[blob[3] >> 1 & 7] :] for blob in blobs])
    actual = shapely.get_coordinates(stored, include_z=True, include_m=True)
    expected = shapely.get_coordinates(geometries, include_z=True, include_m=True)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    "definition",
    [
        "EPSG:25832+4937",
        "EPSG:25832+5783",
        "EPSG:9895",
        "IAU_2015:49901",
        "IAU_2015:49902",
        "IAU_2015:49911",
        "+proj=eqearth +lon_0=13",
        "+proj=utm +zone=32 +ellps=GRS80 +axis=wnu",
        "+proj=utm +zone=32 +ellps=GRS80 +axis=esu",
        "+proj=laea +lat_0=90 +lon_0=17 +ellps=GRS80 +axis=swu",
        "+proj=stere +lat_0=-90 +lon_0=17 +ellps=GRS80",
        "+proj=longlat +ellps=intl +axis=wnu",
        "+proj=krovak +lon_0=24 +ellps=bessel +czech",
        "+proj=utm +zone=32 +ellps=intl +towgs84=1,2,3",
        "+proj=utm +zone=32 +ellps=intl +vunits=ft",
    ],
)
def test_stored_crs_is_equivalent_to_layer_crs(path, definition):
    points = make_point_layer(np.eye(2), CRS(definition))
    to_geopackage(path, {"created": points})
    to_geopackage(
        path, {"other": make_point_layer(np.eye(2), "+proj=laea +lon_0=5"), "merged": points}
    )
    for name in ("created", "merged"):
        ((_, *definitions),) = run_query(
            path,
            "SELECT table_name, crs.* FROM gpkg_contents JOIN gpkg_spatial_ref_sys crs"
            f" USING (srs_id) WHERE table_name = '{name}'",
        )
        preferred = [text for text in definitions if "[" in str(text)][-1]  # WKT 2 if present
        transformer = Transformer.from_crs(points.crs, preferred, always_xy=True)
        assert transformer.transform(30, 40) == pytest.approx((30, 40), abs=1e-5)
        # pyogrio converts to WKT 1 on reading, which can change the definition but not the axes.
        actual = [axis.direction for axis in gpd.read_file(path, layer=name).crs.axis_info]
        expected = [axis.direction for axis in points.crs.axis_info]
        assert actual == expected
