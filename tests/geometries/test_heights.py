"""Three-dimensional distance, against Euclidean distance and PROJ's geocentric coordinates."""

import pickle

import geopandas as gpd
import numpy as np
import pytest
from helpers import OFFSET, UTM, is_same_partition, make_hot_spots, run_reference_dbscan
from pyproj import Transformer
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist

import geogroup

RNG = np.random.default_rng(0)
XYZ = np.column_stack(
    [make_hot_spots(300) + OFFSET, RNG.choice([0, 300], 300) + RNG.normal(0, 20, 300)]
)
LAYER = gpd.GeoDataFrame({"height": XYZ[:, 2]}, geometry=gpd.points_from_xy(*XYZ.T), crs=UTM)
MATRIX = cdist(XYZ, XYZ)


@pytest.mark.parametrize(
    "options", [{"z": True}, {"z": "height"}, {"z": XYZ[:, 2] / 1000, "z_unit": "km"}]
)
def test_dbscan_and_distances_equal_brute_force(options):
    np.testing.assert_allclose(LAYER.group.distances(**options), MATRIX, atol=1e-6)
    expected, _ = run_reference_dbscan(XYZ[:, :2], MATRIX, 70, 5)
    assert LAYER.group.dbscan("70 m", **options).labels.tolist() == expected.tolist()


@pytest.mark.parametrize("crs", [UTM, 4326])
def test_time_combines_with_height(crs):
    days = RNG.integers(0, 5, 300)
    layer = LAYER.to_crs(crs)
    matrix = np.where(np.abs(days[:, None] - days) <= 1, layer.group.distances(z=True), np.inf)
    result = layer.group.dbscan("90 m", z=True, time=days, time_eps=1)
    assert is_same_partition(result.labels, run_reference_dbscan(XYZ[:, :2], matrix, 90, 5)[0])


def test_distance_on_the_ellipsoid_is_the_geocentric_chord():
    lon, lat, depth = RNG.uniform([-180, -90, 0], [180, 90, 700], (40, 3)).T
    layer = gpd.GeoSeries(gpd.points_from_xy(lon, lat), crs=4326)
    xyz = np.column_stack(
        Transformer.from_crs(4979, 4978, always_xy=True).transform(lon, lat, -1000 * depth)
    )
    np.testing.assert_allclose(
        layer.group.distances(z=-depth, z_unit="km"), cdist(xyz, xyz), atol=1e-6
    )


@pytest.mark.parametrize(
    ("crs", "expected"),
    [("EPSG:2263", 3937 / 12), ("EPSG:2263+6360", 100), ("EPSG:32618+6360", 30.48006), (None, 100)],
)
def test_default_unit_is_that_of_the_vertical_axis_or_else_metres(crs, expected):
    layer = gpd.GeoSeries(gpd.points_from_xy([9e5, 9e5], [2e5, 2e5], [0, 100]), crs=crs)
    assert layer.group.distances(z=True).iloc[0, 1] == pytest.approx(expected)


def test_other_methods_measure_height():
    ward = LAYER.group.hierarchical(6, z=True)
    assert is_same_partition(ward.labels, hierarchy.fcluster(hierarchy.ward(XYZ), 6, "maxclust"))
    flat = LAYER.set_geometry(gpd.points_from_xy(*(XYZ[:, :2] / 100 + OFFSET).T, crs=UTM))
    for result in (
        flat.group.kmeans(2, z="height"),
        flat.group.hdbscan(100, min_samples=20, z="height"),
    ):
        assert is_same_partition(result.labels, XYZ[:, 2] > 150)
        np.testing.assert_allclose(
            result.centers().geometry.z, flat["height"].groupby(result.labels).mean()
        )
        assert not result.hulls().has_z.any()
    sizes = LAYER.to_crs(4326).group.kmeans(4, z=True, balanced=True).summary()["count"]
    assert set(sizes) == {75}


@pytest.mark.parametrize("z", [True, "height"])
def test_pickled_result_predicts_with_height(z):
    result = pickle.loads(pickle.dumps(LAYER.group.dbscan("70 m", z=z)))
    assert (result.params["z"], result.params["z_unit"]) == (z, "metre")
    assert result.predict(LAYER.to_crs(4326)).equals(result.labels)


def test_missing_height_excludes_the_row():
    with pytest.warns(geogroup.GeogroupWarning, match="1 row of 300 .* a value of z"):
        labels = LAYER.group.kmeans(3, z=LAYER["height"].drop(7)).labels
    assert labels.index[labels.isna()].tolist() == [7]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LAYER.force_2d().group.dbscan(z=True), "no point has a Z"),
        (lambda: LAYER.group.dbscan(z_unit="km"), "requires z"),
        (lambda: LAYER.group.dbscan(z=True, z_unit="furlong"), "not a unit of length"),
        (
            lambda: LAYER.set_crs(None, allow_override=True).group.dbscan(z=True, z_unit="m"),
            "no CRS",
        ),
        (lambda: LAYER.group.kmeans(z=True, columns="height"), "add the height to columns"),
        (lambda: LAYER.group.distances("height", z=True), "add the height to columns"),
        (lambda: LAYER.group.hierarchical(z=True, contiguous=True), "two-dimensional"),
        (lambda: LAYER.buffer(1).group.dbscan(z=XYZ[:, 2]), "z requires points"),
        (lambda: LAYER.buffer(1).group.kmeans(z=True), "no single height"),
        (lambda: LAYER.to_crs(4326).group.dbscan(1, z=True, planar=True), "Omit planar"),
        (lambda: LAYER.group.dbscan(70, z=True).test_significance(), "simulates points"),
        (lambda: LAYER.group.dbscan(70, z=-LAYER["height"]).predict(LAYER), "was an array"),
    ],
)
def test_unsupported_uses_of_z_are_rejected(call, message):
    with pytest.raises(geogroup.InputError, match=message):
        call()


def test_centre_is_on_the_vertical_axis_of_the_crs():
    depths = gpd.GeoSeries(
        gpd.points_from_xy([1e6, 1e6], [2e5, 2e5], [100, 110]), crs="EPSG:2263+5715"
    )
    assert depths.group.kmeans(1, z=True).centers().geometry.z.tolist() == [105]
    assert depths.group.kmeans(1, z=[-1, -3], z_unit="km").centers().geometry.z.tolist() == [2000]
