"""GeoPackages from Dask results, compared with those from the same calls in memory."""

import datetime
import sqlite3
from contextlib import closing

import dask_geopandas
import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from dask_helpers import make_dask_layer
from geopandas.testing import assert_geodataframe_equal
from helpers import OFFSET, UTM, make_hot_spots, make_point_layer

from geogroup import InputError, to_geopackage
from geogroup.export import staging

pytestmark = pytest.mark.usefixtures("synchronous_scheduler")
POINTS = make_point_layer(make_hot_spots(600) + OFFSET, UTM)


def run_query(path, sql):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


def assert_equal_normalized(actual, expected):
    """Compare two layers whose rings can start at different vertices."""
    actual, expected = (layer.set_geometry(layer.normalize()) for layer in (actual, expected))
    assert_geodataframe_equal(actual, expected, check_less_precise=True)


def assert_same_files(actual_path, expected_path):
    for query in (
        "SELECT name, sql FROM sqlite_master ORDER BY name",
        "SELECT * FROM gpkg_geometry_columns",
        "SELECT metadata FROM gpkg_metadata",
        "SELECT f_table_name, styleQML FROM layer_styles",
        "SELECT * FROM points",
    ):
        assert run_query(actual_path, query) == run_query(expected_path, query)
    for name in ("hulls", "centers"):
        actual, expected = (
            gpd.read_file(path, layer=name) for path in (actual_path, expected_path)
        )
        assert_equal_normalized(actual, expected)


@pytest.fixture
def paths(tmp_path):
    return tmp_path / "dask.gpkg", tmp_path / "memory.gpkg"


def make_object_column(last_value, fill_value=None):
    return pd.Series([fill_value] * (len(POINTS) - 1) + [last_value], dtype=object)


@pytest.mark.parametrize("eps", [0.001, 25])
def test_the_file_equals_that_from_memory(paths, eps, key_range_size):
    """Only the last partition shows which field type each column needs."""
    points = POINTS.assign(
        day=make_object_column(datetime.date(2020, 1, 2)),
        content=make_object_column(b"\0"),
        text=make_object_column("unknown", 1),
        number=make_object_column(0.5, 1),
        inexact=make_object_column(0.5, 2**60 + 1),
        large=make_object_column(2**64 - 1, 1).astype("uint64"),
        geometry=POINTS.geometry.where(POINTS.index < 599, POINTS.force_3d(1)),
    ).set_axis(np.arange(600) * 2)
    for source, path in zip((make_dask_layer(points), points), paths, strict=True):
        source.group.dbscan(eps, min_samples=2).to_geopackage(path)
    assert_same_files(*paths)


@pytest.mark.parametrize("has_index", [False, True])
def test_a_default_index_is_not_stored(paths, tmp_path, has_index):
    points = make_point_layer(make_hot_spots(600), zone=list("abc") * 200)
    dask_geopandas.from_geopandas(points, 3).to_parquet(tmp_path / "in", write_index=has_index)
    dask_geopandas.read_parquet(tmp_path / "in").group.by("zone").to_geopackage(paths[0])
    points.group.by("zone").to_geopackage(paths[1])
    assert_same_files(*paths)


@pytest.mark.parametrize("crs", [UTM, 4326])
def test_computed_layers_keep_their_styles(paths, crs):
    points = POINTS.assign(row_weight=np.arange(600) % 4).to_crs(crs)
    for source, path in zip((make_dask_layer(points), points), paths, strict=True):
        result = source.group.dbscan("25 m", min_samples=3, weights="row_weight")
        layers = [result.points, result.hulls(), result.centers(), source.group.grid("100 m")]
        if source is not points:
            layers = [layer.compute() for layer in layers]
        to_geopackage(path, dict(zip("abcd", layers, strict=True)))
    actual, expected = (run_query(path, "SELECT styleQML FROM layer_styles") for path in paths)
    assert len(actual) == 4
    assert actual == expected


@pytest.mark.parametrize("crs", [UTM, 4326])
@pytest.mark.parametrize("options", [{}, {"max_edge": "900 m", "holes": True, "buffer": "2 m"}])
def test_concave_hulls_equal_those_from_memory(crs, options, key_range_size):
    xy = make_hot_spots(600).round(-1) + OFFSET
    points = make_point_layer(xy, UTM, zone=np.arange(600) % 5 - 1).to_crs(crs)
    points["row_weight"] = np.arange(600) % 4
    partitioned = make_dask_layer(points)
    actual = partitioned.group.hulls("zone", "concave", weights="row_weight", **options).compute()
    expected = points.group.hulls("zone", "concave", weights="row_weight", **options)
    assert_equal_normalized(actual.reset_index(drop=True), expected)


def test_an_oversized_concave_hull_is_rejected_and_the_default_is_convex(paths, monkeypatch):
    monkeypatch.setattr("geogroup.dask.layers.clusters.MAX_CONCAVE_LOCATIONS", 10)
    result = make_dask_layer(POINTS).group.dbscan(25)
    with pytest.raises(InputError, match="supports at most 10"):
        result.to_geopackage(paths[0], hulls="concave")
    result.to_geopackage(paths[0])
    POINTS.group.dbscan(25).to_geopackage(paths[1], hulls="convex")
    assert_same_files(*paths)


def test_options_are_applied(paths):
    result = make_dask_layer(POINTS).group.kmeans(3)
    path = paths[0]
    buffered = result.hulls(buffer=50)
    result.to_geopackage(path, prefix="a_")
    with pytest.raises(InputError, match="overwrite=True"):
        result.to_geopackage(path, prefix="a_")
    for hulls in (buffered, buffered.compute()):
        result.to_geopackage(path, prefix="a_", hulls=hulls, overwrite=True)
        assert_geodataframe_equal(gpd.read_file(path, layer="a_hulls"), buffered.compute())


def test_invalid_options_are_rejected(paths):
    result = make_dask_layer(POINTS).group.kmeans(3)
    for options, message in [
        ({"hulls": "circle"}, "'circle' is not supported on Dask"),
        ({"hulls": 3}, "hulls=3"),
        ({"hulls": POINTS}, "hulls"),
        ({"prefix": 3}, "prefix=3"),
        ({"overwrite": "no"}, "overwrite"),
    ]:
        with pytest.raises(InputError, match=message):
            result.to_geopackage(paths[0], **options)
    with pytest.raises(InputError, match=r"\.compute\(\)"):
        to_geopackage(paths[0], {"hulls": result.hulls()})
    assert not paths[0].exists()


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, ZeroDivisionError])
def test_a_failure_in_the_last_partition_leaves_the_file_unchanged(paths, monkeypatch, error_type):
    result = make_dask_layer(POINTS).group.kmeans(3)
    path = paths[0]
    result.to_geopackage(path)
    expected = path.read_bytes()
    convert_partition = staging.convert_partition

    def fail_on_last_row(meta, schema, srs_id, partition):
        if 599 in partition.index:
            raise error_type
        return convert_partition(meta, schema, srs_id, partition)

    monkeypatch.setattr(staging, "convert_partition", fail_on_last_row)
    with pytest.raises(error_type):
        result.to_geopackage(path, overwrite=True)
    assert path.read_bytes() == expected
