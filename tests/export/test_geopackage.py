"""Creating and updating GeoPackages: contents, atomicity and invalid arguments."""

import datetime
import json
import os
import sqlite3
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import pytest
import shapely
from geopackage_helpers import run_query
from geopandas.testing import assert_geodataframe_equal
from helpers import OFFSET, UTM, make_hot_spots, make_point_layer
from pyproj import CRS

import geogroup
from geogroup import GeogroupWarning, InputError, to_geopackage
from geogroup.export import merge

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and file size limits")


@pytest.fixture
def points():
    return make_point_layer(make_hot_spots(300) + OFFSET, UTM, price=np.arange(300.0))


@pytest.fixture
def existing_path(tmp_path, points):
    """A GeoPackage that GDAL wrote without geogroup, with special characters in its name."""
    path = tmp_path / "it's a project?.gpkg"
    points[:5].to_file(path, layer="roads", layer_metadata={"by": "survey"})
    points[:7].to_file(path, layer="hulls", layer_metadata={"old": "yes"})
    return path


@pytest.fixture(params=["new", "existing"])
def path(request, tmp_path):
    if request.param == "new":
        return tmp_path / "a.gpkg"
    return request.getfixturevalue("existing_path")


def read_row_counts(path):
    names = set(pyogrio.list_layers(path)[:, 0]) - {"layer_styles"}
    return {name: len(gpd.read_file(path, layer=name)) for name in names}


def assert_intact(path):
    """Assert that the database is consistent, and that its directory has no other files."""
    assert run_query(path, "PRAGMA integrity_check") == [("ok",)]
    assert run_query(path, "PRAGMA foreign_key_check") == []
    assert [file for file in path.parent.iterdir() if file != path] == []


def test_clustering_writes_three_layers_with_parameters(path, points):
    spots = points.group.dbscan("60 m")
    spots.to_geopackage(path, prefix="a_")
    layers = {"points": spots.points, "hulls": spots.hulls("concave"), "centers": spots.centers()}
    for name, expected in layers.items():
        actual = gpd.read_file(path, layer=f"a_{name}")
        assert_geodataframe_equal(actual, expected, check_dtype=False, check_like=True)
        metadata = pyogrio.read_info(path, layer=f"a_{name}")["layer_metadata"]
        assert metadata["geogroup_format"] == "1"
        assert json.loads(metadata["geogroup_params"]).items() >= spots.params.items()
    assert run_query(path, "PRAGMA journal_mode") == [("delete",)]
    assert_intact(path)


def test_spatial_index_supports_bbox_queries_and_appends(path):
    points = make_point_layer(make_hot_spots(5000) + OFFSET, UTM)
    to_geopackage(path, {"many": points})
    west, south = OFFSET - 500
    east, north = OFFSET + 500
    actual = gpd.read_file(path, layer="many", bbox=(west, south, east, north))
    assert len(actual) == len(points.cx[west:east, south:north]) > 0
    assert run_query(path, "SELECT rtreecheck('rtree_many_geom')") == [("ok",)]
    points[:1].to_file(path, layer="many", mode="a")
    assert run_query(path, "SELECT count(*) FROM rtree_many_geom") == [(5001,)]


@pytest.mark.parametrize("name", ["hulls", "HULLS"])
def test_replacing_existing_layer_requires_overwrite(existing_path, points, name):
    before = existing_path.read_bytes()
    with pytest.raises(InputError, match="'hulls'.*overwrite=True"):
        to_geopackage(existing_path, {"added": points, name: points})
    assert existing_path.read_bytes() == before

    to_geopackage(existing_path, {name: points}, overwrite=True)
    assert read_row_counts(existing_path) == {"roads": 5, name: 300}
    assert pyogrio.read_info(existing_path, layer="roads")["layer_metadata"] == {"by": "survey"}
    metadata = pyogrio.read_info(existing_path, layer=name)["layer_metadata"]
    assert metadata == {"geogroup_format": "1"}
    assert run_query(existing_path, "SELECT count(*) FROM gpkg_metadata") == [(2,)]
    assert_intact(existing_path)


def test_views_and_rasters_are_never_replaced(existing_path, points):
    run_query(existing_path, "CREATE VIEW busy AS SELECT * FROM roads")
    run_query(
        existing_path, "UPDATE gpkg_contents SET data_type = 'tiles' WHERE table_name = 'hulls'"
    )
    for name, description in (("busy", "for a view"), ("hulls", "for a raster")):
        with pytest.raises(InputError, match=description):
            to_geopackage(existing_path, {name: points}, overwrite=True)


def test_layer_name_can_equal_identifier_of_another_layer(existing_path, points):
    run_query(existing_path, "UPDATE gpkg_contents SET identifier = 'a' WHERE table_name = 'roads'")
    to_geopackage(existing_path, {"a": points})
    assert read_row_counts(existing_path) == {"roads": 5, "hulls": 7, "a": 300}


def test_layers_with_different_crses_round_trip(tmp_path, points):
    path = tmp_path / "a.gpkg"
    custom_crses = ["+proj=laea +lon_0=-74 +lat_0=40", "+proj=laea +lon_0=-70 +lat_0=40"]
    crses = [*custom_crses, 4979, 8857, UTM]
    layers = {f"in_{index}": points.to_crs(crs) for index, crs in enumerate(crses * 2)}
    for name, frame in layers.items():
        to_geopackage(path, {name: frame})
    for name, frame in layers.items():
        assert gpd.read_file(path, layer=name).crs.equals(frame.crs, ignore_axis_order=True)
        ((blob, srs_id),) = run_query(
            path,
            f"SELECT geom, srs_id FROM {name}, gpkg_contents WHERE table_name = '{name}' LIMIT 1",
        )
        assert struct.unpack("<i", blob[4:8]) == (srs_id,)
    assert_intact(path)


@pytest.mark.parametrize("content", ["text", "sqlite", "truncated"])
def test_invalid_geopackage_is_rejected_and_unchanged(existing_path, points, content):
    valid_bytes = existing_path.read_bytes()
    existing_path.unlink()
    if content == "sqlite":
        run_query(existing_path, "CREATE TABLE notes (text)")
    else:
        existing_path.write_bytes(b"x,y\n1,2\n" if content == "text" else valid_bytes[:3000])
    before = existing_path.read_bytes()
    with pytest.raises(InputError, match="not a readable GeoPackage"):
        to_geopackage(existing_path, {"a": points}, overwrite=True)
    assert existing_path.read_bytes() == before


@pytest.mark.parametrize("journal_mode", ["DELETE", "WAL"])
@pytest.mark.parametrize("lock_type", ["IMMEDIATE", "EXCLUSIVE"])
def test_locked_file_raises_and_is_unchanged(
    existing_path, points, monkeypatch, journal_mode, lock_type
):
    monkeypatch.setattr(merge, "LOCK_TIMEOUT_SECONDS", 0.05)
    with closing(sqlite3.connect(existing_path, isolation_level=None)) as connection:
        connection.executescript(f"PRAGMA journal_mode = {journal_mode}; BEGIN {lock_type}")
        with pytest.raises(OSError, match="database is locked.*Nothing has changed"):
            points.group.dbscan(60).to_geopackage(existing_path, overwrite=True)
    assert read_row_counts(existing_path) == {"roads": 5, "hulls": 7}
    assert_intact(existing_path)


def test_write_succeeds_while_another_process_has_file_open(existing_path, points):
    """Like QGIS, the other process uses WAL mode and has edits that are still in the log."""
    script = (
        "import sqlite3, sys; db = sqlite3.connect(sys.argv[1], isolation_level=None)\n"
        "db.executescript('PRAGMA journal_mode = WAL; CREATE TABLE notes (n INTEGER)')\n"
        "print(flush=True); input()\n"
        "db.execute('INSERT INTO notes SELECT count(*) FROM hulls'); db.close()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, existing_path], **pipes) as process:
        process.stdout.readline()
        to_geopackage(existing_path, {"hulls": points}, overwrite=True)
        process.communicate(b"\n")
    assert run_query(existing_path, "SELECT * FROM notes") == [(300,)]
    assert_intact(existing_path)
    assert read_row_counts(existing_path).items() >= {"roads": 5, "hulls": 300}.items()


def test_stale_write_ahead_log_is_not_replayed(existing_path, points):
    with closing(sqlite3.connect(existing_path, isolation_level=None)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; DROP TABLE roads")
        log_path = existing_path.with_name(existing_path.name + "-wal")
        stale_log = log_path.read_bytes()
    existing_path.unlink()
    log_path.write_bytes(stale_log)
    to_geopackage(existing_path, {"a": points})
    assert read_row_counts(existing_path) == {"a": 300}
    assert_intact(existing_path)


def write_in_subprocess(path, setup):
    """Run the code ``setup`` and then write two layers. The exit status is 3 for an OSError."""
    script = (
        "import os, sys, geogroup, geopandas as gpd, numpy as np\n"
        "from geogroup.export import merge, staging\n"
        "layer = gpd.GeoSeries(gpd.points_from_xy(*np.ones((2, 40_000)).cumsum(1)), crs=32618)\n"
        f"{setup}\n"
        "try: geogroup.to_geopackage(sys.argv[1], {'a': layer, 'hulls': layer}, overwrite=True)\n"
        "except OSError as error: print(error); sys.exit(3)"
    )
    return subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)


@posix_only
@pytest.mark.parametrize("max_file_size", [200_000, 2_500_000, 5_000_000])
def test_full_disk_leaves_target_unchanged(path, max_file_size):
    before = read_row_counts(path) if path.exists() else None
    limits = (max_file_size, max_file_size)
    setup = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, {limits})"
    process = write_in_subprocess(path, setup)
    assert process.returncode == 3, process.stderr
    assert "Nothing has changed" in process.stdout
    assert (read_row_counts(path) if path.exists() else None) == before
    assert [file for file in path.parent.iterdir() if file != path] == []


@posix_only
@pytest.mark.parametrize("function_name", ["staging._fill_layer", "merge.copy_layer"])
def test_killed_writer_leaves_target_unchanged(existing_path, points, function_name):
    setup = (
        f"original = {function_name}\n"
        f"{function_name} = lambda *args: (original(*args), os.kill(os.getpid(), 9))"
    )
    assert write_in_subprocess(existing_path, setup).returncode == -9
    assert read_row_counts(existing_path) == {"roads": 5, "hulls": 7}
    to_geopackage(existing_path, {"a": points})
    assert read_row_counts(existing_path) == {"roads": 5, "hulls": 7, "a": 300}


def test_failure_in_last_layer_rolls_back_all_layers(existing_path, points):
    run_query(
        existing_path,
        "CREATE UNIQUE INDEX one_z ON gpkg_geometry_columns (z) WHERE table_name < 'r'",
    )
    with pytest.raises(OSError, match="UNIQUE.*Nothing has changed"):
        to_geopackage(existing_path, {"hulls": points, "b": points}, overwrite=True)
    assert read_row_counts(existing_path).items() >= {"roads": 5, "hulls": 7}.items()
    assert_intact(existing_path)


def test_concurrent_writers_store_all_layers(tmp_path, points):
    path = tmp_path / "a.gpkg"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: to_geopackage(path, {name: points}), "abcd"))
    assert read_row_counts(path) == dict.fromkeys("abcd", 300)


def test_reserved_and_conflicting_column_names_are_stored(path):
    names = ["fid", "geom", "FID_2", "Name", "name", "name_2", 7, ("a", "b"), 'say "hi"; --']
    frame = make_point_layer(np.eye(3, 2), UTM)
    for index, name in enumerate(names):
        frame[name] = np.array([30, 10, 20]) + index
    with pytest.warns(GeogroupWarning, match="'name' as 'name_3'"):
        to_geopackage(path, {"O'Neil & Co": frame})
    actual = gpd.read_file(path, layer="O'Neil & Co")
    fields = ["fid", "geom", "FID_2", "Name", "name_3", "name_2", "7", "a_b", 'say "hi"; --']
    assert list(actual) == [*fields, "geometry"]
    np.testing.assert_array_equal(actual[fields], frame[names])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.array([2**62 + 1, None]), [2**62 + 1, None]),
        (pd.array([2**62 + 1, None], "int64[pyarrow]"), [2**62 + 1, None]),
        (pd.Categorical([2**62 + 1, None]), [2**62 + 1, None]),
        (pd.Series([2**62 + 1, None], dtype=object), [2**62 + 1, None]),
        (np.array([1, 2**62 + 1], np.uint64), [1, 2**62 + 1]),
        (np.array([1, 2**64 - 1], np.uint64), ["1", "18446744073709551615"]),
        ([1, 2**70], ["1", str(2**70)]),
        (np.array([0.5, np.nan], np.float16), [0.5, None]),
        (pd.array([0.1, None], "double[pyarrow]"), [0.1, None]),
        ([True, None], [1, None]),
        (pd.Categorical(["é", None]), ["é", None]),
        (["a", 1], ["a", "1"]),
        ([None, None], [None, None]),
        (pd.array(["a", None], pd.ArrowDtype(pa.string())), ["a", None]),
        (pd.Series(["a", None], dtype="string").astype("category"), ["a", None]),
        (pd.Series(["a", pd.NaT], dtype=object), ["a", None]),
        (pd.Series([1.5, pd.NA], dtype=object), [1.5, None]),
        (pd.Series([2**62 + 1, 1.5], dtype=object), [str(2**62 + 1), "1.5"]),
        (["a\0b", "c\0"], ["a\N{SYMBOL FOR NULL}b", "c"]),
        (
            pd.array([[1, None], [2**62 + 1]], pd.ArrowDtype(pa.list_(pa.int64()))),
            ["[1, null]", f"[{2**62 + 1}]"],
        ),
        (pd.array([datetime.date(9999, 12, 31), None], "date32[pyarrow]"), ["9999-12-31", None]),
        (
            pd.array([0, None], pd.ArrowDtype(pa.timestamp("s", "UTC"))),
            ["1970-01-01T00:00:00.000Z", None],
        ),
        (pd.to_timedelta(["-5 s", None]), ["-P0DT0H0M5S", None]),
        (pd.to_timedelta(["90 min", None]), ["P0DT1H30M0S", None]),
        (pd.to_datetime(["2020-07-01 08:00", None]), ["2020-07-01T08:00:00.000", None]),
        (
            pd.DatetimeIndex(["2020-07-01 08:00", None], tz="America/New_York"),
            ["2020-07-01T12:00:00.000Z", None],
        ),
        ([datetime.date(2020, 7, 1), None], ["2020-07-01", None]),
        ([{"a": None}, [np.int64(1)]], ['{"a": null}', "[1]"]),
        ([b"\x00\xff", None], [b"\x00\xff", None]),
        ([1 + 2j, 3j], ["(1+2j)", "3j"]),
        (pd.arrays.SparseArray([0, 4]), [0, 4]),
        (
            gpd.GeoSeries([shapely.Point(0.123456789012, 1), None]),
            ["POINT (0.123456789012 1)", None],
        ),
    ],
)
def test_column_values_are_stored_for_every_dtype(tmp_path, values, expected):
    to_geopackage(tmp_path / "a.gpkg", {"a": make_point_layer(np.eye(2), value=values)})
    actual = [value for (value,) in run_query(tmp_path / "a.gpkg", "SELECT value FROM a")]
    assert actual == expected


def test_non_default_index_is_stored(tmp_path, points):
    layers = {
        "filtered": points[5:],
        "named": points.rename_axis("id"),
        "also_a_column": points.set_index("price", drop=False),
        "two_levels": points.set_index([points.index % 2, "price"]),
    }
    to_geopackage(tmp_path / "a.gpkg", layers)
    actual = {name: gpd.read_file(tmp_path / "a.gpkg", layer=name) for name in layers}
    assert actual["filtered"]["index"].tolist() == list(range(5, 300))
    assert [list(frame)[:-1] for frame in actual.values()] == [
        ["index", "price"],
        ["id", "price"],
        ["price"],
        ["level_0", "price"],
    ]


def test_layers_declare_their_geometry_type(path, points):
    points.group.dbscan(0.001).to_geopackage(path, prefix="no_")
    antimeridian_points = make_point_layer([(179, 0), (-179, 0), (179, 1), (0, 0)], 4326)
    split_hulls = antimeridian_points.group.hulls([0, 0, 0, 1])
    table = pd.DataFrame({"a": [1]})
    empty_grid = points[:0].group.grid(1)
    to_geopackage(path, {"no_cells": empty_grid, "split": split_hulls, "table": table})
    expected = {
        "no_points": "Point",
        "no_hulls": "Polygon",
        "no_centers": "Point",
        "no_cells": "Polygon",
        "split": "MultiPolygon",
        "table": None,
    }
    assert dict(pyogrio.list_layers(path)).items() >= expected.items()


def test_layer_without_crs_round_trips(path):
    to_geopackage(path, {"no_crs": make_point_layer(make_hot_spots(9))})
    assert "area" in gpd.read_file(path, layer="no_crs").group.hulls()


@posix_only
def test_symlink_to_empty_file_is_followed(tmp_path, points):
    (tmp_path / "target.gpkg").touch()
    (tmp_path / "link.gpkg").symlink_to("target.gpkg")
    to_geopackage(tmp_path / "link.gpkg", {"a": points})
    assert read_row_counts(tmp_path / "target.gpkg") == {"a": 300}


def test_crs_row_with_epoch_is_not_reused(tmp_path, points):
    path = tmp_path / "a.gpkg"
    to_geopackage(path, {"needs_wkt2": points.to_crs(8857), "old": points})
    run_query(path, "ALTER TABLE gpkg_spatial_ref_sys ADD COLUMN epoch DOUBLE")
    run_query(path, f"UPDATE gpkg_spatial_ref_sys SET epoch = 2020.5 WHERE srs_id = {UTM}")
    to_geopackage(path, {"new": points})
    sql = (
        "SELECT table_name FROM gpkg_contents JOIN gpkg_spatial_ref_sys USING (srs_id) WHERE epoch"
    )
    assert run_query(path, sql) == [("old",)]


@pytest.mark.parametrize("crses", [(27700, 8857, UTM, None), (8857, 27700)])
def test_every_crs_has_wkt2_if_any_requires_it(tmp_path, crses):
    for crs in crses:
        to_geopackage(tmp_path / "a.gpkg", {f"in_{crs}": make_point_layer([(1, 1)], crs)})
    sql = "SELECT srs_id, definition_12_063 FROM gpkg_spatial_ref_sys WHERE organization = 'EPSG'"
    actual = {srs_id: CRS(wkt).to_epsg() for srs_id, wkt in run_query(tmp_path / "a.gpkg", sql)}
    assert actual == {crs: crs for crs in {4326, *crses} - {None}}


def test_rings_and_m_values_are_written(tmp_path):
    square = gpd.GeoSeries([shapely.box(0, 0, 1, 1)], crs=UTM)
    measured = gpd.GeoSeries.from_wkt(["POINT M (1 2 3)"], crs=UTM)
    to_geopackage(tmp_path / "a.gpkg", {"rings": square.exterior, "measured": measured})
    assert gpd.read_file(tmp_path / "a.gpkg", layer="rings").geometry[0].equals(square.boundary[0])
    ((blob,),) = run_query(tmp_path / "a.gpkg", "SELECT geom FROM measured")
    assert shapely.from_wkb(blob[8:]).m == 3


def test_special_directory_name_and_null_column_labels_are_supported(tmp_path):
    (tmp_path / "!maps #1").mkdir()
    table = pd.DataFrame([[1, 2]], columns=pd.Index([None, pd.NA], dtype=object))
    to_geopackage(tmp_path / "!maps #1" / "a.gpkg", {"t": table})
    assert run_query(tmp_path / "!maps #1" / "a.gpkg", "SELECT * FROM t") == [(1, 1, 2)]


def test_invalid_arguments_are_rejected(tmp_path, points):
    path = tmp_path / "a.gpkg"
    for target, layers, message in [
        (tmp_path, {"a": points}, "directory"),
        (tmp_path / "a.shp", {"a": points}, r"\.gpkg"),
        (None, {"a": points}, "path=None"),
        (path, points, "Use a dict"),
        (path, {}, "at least one layer"),
        (path, {"a": geogroup.dbscan(points, 1)}, r"\.points"),
        (path, {"a": points, "A": points}, "only by case"),
        (path, {"gpkg_contents": points}, "reserves"),
        (path, {"a": pd.DataFrame()}, "no columns"),
        (path, {"a": pd.DataFrame({"a": pd.Series(["\udc80"], dtype=object)})}, "cannot store"),
        (path, {"": points}, "layer name '' is invalid"),
        (path, {"a": pd.DataFrame(np.ones((1, 2001)))}, "2,001 columns"),
    ]:
        with pytest.raises(InputError, match=message):
            to_geopackage(target, layers)
    with pytest.raises(FileNotFoundError, match="missing"):
        to_geopackage(tmp_path / "missing" / "a.gpkg", {"a": points})
    assert list(tmp_path.iterdir()) == []
