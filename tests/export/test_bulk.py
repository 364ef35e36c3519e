"""Tables and R-trees that are written as pages, read and edited by SQLite and GDAL."""

import struct

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import pytest
from geopackage_helpers import run_query, run_script
from helpers import UTM, make_point_layer

from geogroup import InputError, to_geopackage
from geogroup.export.bulk import btree, loader, rtree
from geogroup.export.bulk.btree import TableWriter
from geogroup.export.bulk.pages import PageFile
from geogroup.export.geopackage import write_geopackage
from geogroup.export.summary import PartitionedLayer


@pytest.fixture
def path(tmp_path):
    return tmp_path / "output.gpkg"


def create_database(path, page_size, reserved_size=0):
    """Create a database with the empty table ``t``, whose root is page 2."""
    run_script(path, f"PRAGMA page_size = {page_size}; VACUUM")
    if reserved_size:  # sqlite3 has no option for this, but it is Apple's default
        content = bytearray(path.read_bytes())
        content[20] = reserved_size
        struct.pack_into(">H", content, 105, page_size - reserved_size)
        path.write_bytes(content)
    run_script(path, "CREATE TABLE t (id INTEGER PRIMARY KEY, value)")


def write_table(path, rowids, values, batch_count=1):
    with path.open("r+b") as stream:
        file = PageFile(stream)
        table = TableWriter(file, 2)
        for rows in np.array_split(np.arange(len(rowids)), batch_count)[::-1]:
            table.write_rows(rowids[rows], [pa.array(values, pa.large_binary()).take(rows)])
        table.write_interior_pages()
        file.write_page_count()


@pytest.mark.parametrize(("page_size", "reserved_size"), [(512, 0), (1024, 12), (65_536, 0)])
def test_records_of_every_size_round_trip(path, page_size, reserved_size):
    rng = np.random.default_rng(0)
    values = [rng.bytes(size) for size in (*range(2200), *range(65_490, 65_510), 300_000)]
    rowids = np.cumsum(rng.integers(1, 2 ** np.linspace(1, 40, len(values)).astype(int)))
    create_database(path, page_size, reserved_size)
    write_table(path, rowids, values, batch_count=30)
    assert run_query(path, "PRAGMA integrity_check") == [("ok",)]
    assert run_query(path, "SELECT * FROM t") == list(zip(rowids.tolist(), values, strict=True))
    run_script(path, "DELETE FROM t WHERE id % 3; INSERT INTO t SELECT id + 2e15, value FROM t")
    assert run_query(path, "PRAGMA integrity_check") == [("ok",)]


def test_lock_byte_page_is_skipped(path):
    create_database(path, 4096)
    with path.open("r+b") as stream:
        stream.truncate(2**30 - 3 * 4096)  # a sparse file
    values = [bytes([index]) * 3000 for index in range(8)]
    write_table(path, np.arange(1, 9), values)
    assert run_query(path, "SELECT * FROM t") == list(enumerate(values, 1))
    path.unlink()


@pytest.mark.parametrize("batch_rows", [1, 1000])
def test_numbers_at_the_limits_of_each_size_round_trip(path, monkeypatch, batch_rows):
    monkeypatch.setattr(loader, "_MAX_BATCH_ROWS", batch_rows)
    limits = [sign * 2**bits for bits in (0, 7, 15, 31, 53) for sign in (1, -1)]
    integers = [None, *(limit + step for limit in limits for step in (-1, 0))]
    table = pd.DataFrame({"integer": pd.array(integers, "Int64")})
    table["real"] = table["integer"].astype(float)
    to_geopackage(path, {"a": table})
    expected = [(value, None if value is None else float(value)) for value in integers]
    assert repr(run_query(path, "SELECT integer, real FROM a")) == repr(expected)


@pytest.mark.parametrize("column_count", [125, 126, 127])
def test_record_headers_around_128_bytes_round_trip(path, column_count):
    values = np.random.default_rng(0).random((3, column_count))
    to_geopackage(path, {"a": pd.DataFrame(values)})
    np.testing.assert_array_equal(np.array(run_query(path, "SELECT * FROM a"))[:, 1:], values)


def test_oversized_row_is_rejected(path, monkeypatch):
    monkeypatch.setattr(btree, "_MAX_RECORD_SIZE", 100)
    with pytest.raises(InputError, match="at most 100"):
        to_geopackage(path, {"a": pd.DataFrame({"text": ["a" * 100]})})
    assert list(path.parent.iterdir()) == []


@pytest.mark.parametrize("row_count", [1, 51, 52, 51**2 + 1])
def test_rtree_has_a_tight_box_around_each_point(path, row_count):
    xy = np.random.default_rng(0).normal(0, 1e6, (row_count, 2))
    to_geopackage(path, {"a": make_point_layer(xy, UTM)})
    rows = np.array(run_query(path, "SELECT * FROM rtree_a_geom ORDER BY id"))
    assert rows[:, 0].tolist() == list(range(1, row_count + 1))
    assert (rows[:, 1::2] <= xy).all() and (xy <= rows[:, 2::2]).all()
    np.testing.assert_allclose(rows[:, 1:], xy.repeat(2, axis=1), rtol=2**-22)
    assert run_query(path, "PRAGMA integrity_check") == [("ok",)]
    run_query(path, "DELETE FROM rtree_a_geom WHERE id % 3")
    assert run_query(path, "SELECT rtreecheck('rtree_a_geom')") == [("ok",)]


def test_partitions_share_one_rtree(path, monkeypatch):
    monkeypatch.setattr(rtree, "_MAX_PENDING_ROWS", 150)
    points = make_point_layer(np.random.default_rng(0).random((701, 2)), UTM)
    points.loc[100:230, "geometry"] = None
    partitions = [points[start : start + 100] for start in range(0, 900, 100)]
    layer = PartitionedLayer(points[:0], lambda function: map(function, partitions))
    write_geopackage(path, {"a": layer}, overwrite=False)
    assert run_query(path, "SELECT rtreecheck('rtree_a_geom')") == [("ok",)]
    actual = gpd.read_file(path, bbox=(0.2, 0.1, 0.7, 0.9), fid_as_index=True)
    assert sorted(actual.index - 1) == points.cx[0.2:0.7, 0.1:0.9].index.tolist()
    assert pyogrio.read_info(path)["total_bounds"] == tuple(points.total_bounds)


@pytest.mark.parametrize(
    "wkts",
    [
        ["POINT (1 2)", None, "POINT EMPTY", "POINT (-3 0.5)"],
        [
            "POINT Z (1 2 3)",
            "LINESTRING Z (0 0 5, 1 1 -2)",
            "POLYGON EMPTY",
            None,
            "POLYGON ((0 0, 1 0, 1 1, 0 0), (5 5, 6 5, 6 6, 5 5))",
            "MULTIPOINT (EMPTY, (1 2))",
        ],
    ],
)
def test_geometries_and_their_records_equal_those_of_gdal(path, wkts):
    layer = gpd.GeoDataFrame(geometry=gpd.GeoSeries.from_wkt(wkts, crs=UTM))
    expected_path = path.with_name("expected.gpkg")
    layer.to_file(expected_path, layer="a", geometry_type="Unknown")
    to_geopackage(path, {"a": layer})
    for query in (
        "SELECT * FROM a",
        "SELECT * FROM rtree_a_geom ORDER BY id",
        "SELECT min_x, min_y, max_x, max_y FROM gpkg_contents",
        "SELECT z, m FROM gpkg_geometry_columns",
        "SELECT * FROM gpkg_ogr_contents",
        "SELECT * FROM sqlite_sequence WHERE name = 'a'",
    ):
        assert run_query(path, query) == run_query(expected_path, query)


def test_sqlite_options_of_gdal_are_supported(path, monkeypatch):
    monkeypatch.setenv("OGR_SQLITE_PRAGMA", "page_size=1024,auto_vacuum=1,journal_mode=WAL")
    to_geopackage(path, {"a": make_point_layer(np.random.default_rng(0).random((500, 2)), UTM)})
    assert run_query(path, "PRAGMA page_size") == [(1024,)]
    assert run_query(path, "PRAGMA integrity_check") == [("ok",)]
    assert len(gpd.read_file(path)) == 500


def test_point_of_nans_has_the_empty_flag_as_in_gdal(tmp_path):
    layer = gpd.GeoDataFrame(geometry=gpd.points_from_xy([1, np.nan], [1, np.nan]), crs=4326)
    to_geopackage(tmp_path / "actual.gpkg", {"points": layer})
    layer.to_file(tmp_path / "expected.gpkg", layer="points")
    query = "SELECT ST_IsEmpty(geom) AS is_empty FROM points"
    actual, expected = (
        gpd.read_file(tmp_path / f"{name}.gpkg", sql=query)["is_empty"].tolist()
        for name in ("actual", "expected")
    )
    assert actual == expected == [0, 1]
