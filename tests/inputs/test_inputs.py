"""Layer representations, excluded rows, weights and invalid arguments."""

from decimal import Decimal

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from geopandas.testing import assert_geodataframe_equal
from helpers import OFFSET, UTM, make_hot_spots, make_point_layer

import geogroup
from geogroup import GeogroupWarning, InputError

CALLS = {
    "points": lambda points: geogroup.dbscan(points, 60).points[["cluster", "is_core"]],
    "hdbscan": lambda points: geogroup.hdbscan(points).points[["cluster", "probability"]],
    "kmeans": lambda points: geogroup.kmeans(points, 7).centers(),
    "hierarchical": lambda points: geogroup.hierarchical(points, 7).hulls(),
    "centers": lambda points: geogroup.dbscan(points, 60).centers(),
    "hulls": lambda points: geogroup.dbscan(points, 60).hulls(),
    "single hull": geogroup.hulls,
    "hexagons": lambda points: geogroup.grid(points, shape="hex", keep_empty=True),
    "h3": lambda points: geogroup.grid(points, shape="h3"),
    "territories": lambda points: geogroup.dbscan(points, 60).hulls("territory"),
    "grid": lambda points: geogroup.grid(points, 300),
}
REPRESENTATIONS = {
    "series": lambda points: points.geometry,
    "z": lambda points: points.set_geometry(points.force_3d(np.arange(len(points)) * 1e3)),
    "multipoints": lambda points: points.set_geometry(
        shapely.multipoints(points.geometry.to_numpy()[:, None]), crs=UTM
    ),
    "renamed": lambda points: points.rename_geometry("site"),
    "second geometry": lambda points: points.assign(zone=points.buffer(5)),
    "duplicate index": lambda points: points.set_axis(np.arange(len(points)) % 3),
    "multi-index": lambda points: points.set_index([points.index % 2, points.index % 5]),
    "group column": lambda points: points.assign(group="a"),
    "numbered columns": lambda points: points.assign(a=1, b=2).rename(columns={"a": 0, "b": 0}),
}
INVALID_POINTS = [
    None,
    shapely.Point(),
    shapely.MultiPoint(),
    shapely.Polygon(),
    shapely.Point(np.nan, 1),
    shapely.Point(1, np.nan),
    shapely.Point(np.inf, np.inf),
    shapely.Point(-3.4028235e38, -3.4028235e38),
]


@pytest.fixture
def points():
    return make_point_layer(make_hot_spots(300) + OFFSET, UTM)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("representation", REPRESENTATIONS)
def test_equivalent_layer_gives_equal_result_and_is_not_modified(points, call, representation):
    layer = REPRESENTATIONS[representation](points)
    original = layer.copy()
    actual = CALLS[call](layer)
    assert actual.reset_index(drop=True).equals(CALLS[call](points))
    assert layer.equals(original)
    if call == "points":
        assert actual.index.equals(layer.index)


@pytest.mark.parametrize("call", CALLS)
def test_invalid_points_are_excluded_with_one_warning(points, call):
    layer = pd.concat([gpd.GeoDataFrame(geometry=INVALID_POINTS, crs=UTM), points])
    with pytest.warns(GeogroupWarning, match="8 rows of 308") as recorded_warnings:
        actual = CALLS[call](layer)
    assert [warning.filename for warning in recorded_warnings] == [__file__]
    if call in ("points", "hdbscan"):
        assert actual["cluster"][:8].isna().all()
        actual = actual[8:]
    assert actual.equals(CALLS[call](points))


@pytest.mark.parametrize("crs", [None, UTM, 4326, 3857])
@pytest.mark.parametrize("missing_count", [0, 2])
@pytest.mark.filterwarnings("ignore:2 rows of 2")
def test_empty_layer_gives_same_schema(crs, missing_count):
    nonempty = make_point_layer([(1, 1)] * 5, crs, w=[1.0] * 5)
    empty = nonempty[:missing_count].set_geometry([None] * missing_count, crs=crs)
    size = 5 if crs is None else "5 m"
    agg = {"w": ["mean", "mode"]}
    for call in (
        lambda points: points.group.dbscan(size, weights="w").hulls(agg=agg),
        lambda points: points.group.dbscan(size).centers(agg),
        lambda points: points.group.hulls("w"),
        lambda points: points.group.grid(size, weights="w", agg=agg),
    ):
        assert_geodataframe_equal(call(empty), call(nonempty)[:0], check_index_type=False)
    assert empty.group.dbscan(size).labels.tolist() == [pd.NA] * missing_count


@pytest.mark.parametrize(
    "geometry",
    [shapely.box(0, 0, 1, 1), shapely.LineString([(1, 1)] * 2), shapely.MultiPoint([(0, 0)] * 2)],
)
def test_grid_rejects_non_point_geometry(geometry):
    message = f"1 row of {geometry.geom_type}.*centroid.*representative_point.*explode"
    with pytest.raises(InputError, match=message):
        gpd.GeoSeries([shapely.Point(0, 0), geometry]).group.grid(1)


def test_frame_without_geometry_is_rejected():
    with pytest.raises(InputError, match="DataFrame.*points_from_xy"):
        geogroup.dbscan(pd.DataFrame({"x": [1]}), 1)
    with pytest.raises(InputError, match="set_geometry"):
        gpd.GeoDataFrame({"x": [1]}).group.dbscan(1)


@pytest.mark.parametrize(
    "weights",
    [
        "w",
        [1, 2, 3],
        (1, 2, 3),
        np.array([3, 2, 1], np.uint8)[::-1],
        pd.Series([1, 2, 3], list("abc"), "int64[pyarrow]"),
        pd.Series([3, 9, 1, 2], list("czab"), "Int64"),
        pd.Categorical([1, 2, 3]),
        [Decimal(1), Decimal(2), Decimal(3)],
    ],
)
def test_weights_by_name_position_or_index(weights):
    points = make_point_layer(np.eye(3, 2), w=[1, 2, 3]).set_axis(list("abc"))
    assert points.group.by([0, 1, 2], weights=weights).centers()["weight"].tolist() == [1, 2, 3]


def test_series_with_equal_duplicate_index_is_matched_by_position():
    points = make_point_layer(np.eye(3, 2), w=[1, 2, 3]).set_axis([0, 0, 1])
    assert points.group.by([0, 1, 2], weights=points["w"]).centers()["weight"].tolist() == [1, 2, 3]
    aligned = points.group.by([0, 1, 2], weights=pd.Series({1: 5, 0: 4}))
    assert aligned.centers()["weight"].tolist() == [4, 4, 5]


def test_missing_weights_and_points_share_one_warning():
    points = make_point_layer([(0, 0), (0, 0), (np.nan, 0), (0, 0)], w=pd.array([1, None, 1, 1]))
    with pytest.warns(GeogroupWarning, match="2 rows of 4.*point or a weight") as recorded_warnings:
        labels = points.group.dbscan(1, min_samples=2, weights="w").labels
    assert len(recorded_warnings) == 1
    assert labels.tolist() == [0, pd.NA, pd.NA, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "Deaths"}, "no column 'Deaths'. Did you mean 'deaths'"),
        ({"weights": "zzz"}, "Use one of: 'deaths', 'name'"),
        ({"weights": "name"}, "weights='name' contains string.*to_numeric"),
        ({"weights": pd.to_datetime(["2020", "2021"])}, "datetime"),
        ({"weights": [1]}, "1 value, but the layer has 2 rows"),
        ({"weights": np.ones((2, 2))}, "one-dimensional"),
        ({"weights": [1, -1]}, "negative or infinite in 1 row, such as -1"),
        ({"weights": [1, np.inf]}, "negative or infinite"),
        ({"weights": pd.Series([1, 2], [0, 0])}, "duplicates.*to_numpy"),
        ({"weights": pd.Series([1, 2], [7, 8])}, "matches no row"),
        *[({"min_samples": value}, "min_samples=.*at least 1") for value in (0, 2.5, "5", True)],
        ({"border": "no"}, "border='no'.*True or False"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        make_point_layer(np.eye(2), deaths=[1, 2], name=["a", "b"]).group.dbscan(1, **options)
