"""Territories, overlap=False, and clip on hulls."""

import warnings

import geopandas as gpd
import numpy as np
import pytest
import shapely
from helpers import (
    GEOD,
    LOCATIONS,
    OFFSET,
    UTM,
    WORLD_CRS_CODES,
    assert_covers,
    assert_valid_polygons,
    is_crs_suitable,
    make_degenerate_point_sets,
    make_hot_spots,
    make_point_layer,
    measure_map_areas_km2,
    offset_to_lonlat,
)
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

import geogroup
from geogroup import GeogroupWarning, InputError

POINT_SETS = {name: np.unique(xy, axis=0) for name, xy in make_degenerate_point_sets(225).items()}
OVERLAPPING_KINDS = ["convex", "concave", "envelope", "rectangle", "circle", "ellipse"]


def assert_valid_coverage(hulls):
    assert shapely.coverage_is_valid(hulls.geometry.to_numpy())
    assert hulls.union_all().area == pytest.approx(shapely.area(hulls.geometry).sum(), rel=1e-9)


def find_covering_clusters(hulls, query_points):
    """Return the cluster of the first hull that covers each point, or NaN."""
    return query_points.sjoin(hulls)["cluster"].groupby(level=0).first().reindex(query_points.index)


def find_nearest_labels(query_points, lonlat, labels):
    """Return the nearest member's label by Geod, and whether other labels are 0.5% farther."""
    pairs = (
        np.repeat(query_points, len(lonlat), axis=0).T,
        np.tile(lonlat, (len(query_points), 1)).T,
    )
    distances = GEOD.inv(*pairs[0], *pairs[1])[2].reshape(len(query_points), -1)
    nearest = labels[distances.argmin(axis=1)]
    other_label_distances = np.where(labels == nearest[:, None], np.inf, distances).min(axis=1)
    return nearest, other_label_distances > 1.005 * distances.min(axis=1)


@pytest.mark.parametrize("point_set_name", POINT_SETS)
@pytest.mark.parametrize("crs", [None, UTM, 4326])
@pytest.mark.parametrize("label_count", [2, 7, 1000])
def test_territories_tile_convex_hull(point_set_name, crs, label_count):
    xy = POINT_SETS[point_set_name]
    if crs == 4326:
        xy = offset_to_lonlat("new york", xy)
    elif crs == UTM:
        xy = xy + OFFSET
    points = make_point_layer(xy, crs)
    labels = np.random.default_rng(0).permutation(len(xy)) % label_count
    hulls = points.group.hulls(labels, "territory")
    assert_covers(hulls, points, labels)
    assert_valid_coverage(hulls)
    expected = points.group.hulls().geometry[0]
    assert hulls.union_all().symmetric_difference(expected).area < 1e-4 * expected.area


def test_territories_tile_multipart_boundary_with_holes():
    land = shapely.Point(OFFSET).buffer(1500) - shapely.Point(OFFSET + 300).buffer(200)
    land |= shapely.box(*(OFFSET + 1500), *(OFFSET + 1900))
    points = make_point_layer(make_hot_spots(3000) + OFFSET, UTM, w=np.full(3000, 2.0))
    result = points.group.kmeans(12, weights="w")
    is_inside = points.intersects(land)
    with pytest.warns(GeogroupWarning, match=f"excludes {(~is_inside).sum()} rows of 3,000"):
        hulls = result.hulls("territory", clip=land, agg={"w": "sum"})
    assert_valid_coverage(hulls)
    assert hulls.union_all().symmetric_difference(land).area < 1e-9 * land.area
    labels = result.labels.to_numpy(int)
    assert_covers(hulls, points[is_inside], labels[is_inside])
    assert hulls["count"].tolist() == np.bincount(labels[is_inside])[hulls["cluster"]].tolist()
    assert hulls["weight"].tolist() == hulls["w_sum"].tolist() == (2 * hulls["count"]).tolist()
    np.testing.assert_allclose(hulls["area_km2"], measure_map_areas_km2(hulls), rtol=1e-5)
    query_points = make_point_layer(
        np.random.default_rng(0).uniform(-1900, 1900, (3000, 2)) + OFFSET, UTM
    ).clip(land)
    nearest = KDTree(points.get_coordinates()).query(query_points.get_coordinates())[1]
    assert find_covering_clusters(hulls, query_points).tolist() == labels[nearest].tolist()


@pytest.mark.parametrize("scale", [1, 500])
@pytest.mark.parametrize(
    ("location", "crs"),
    [
        (location, crs)
        for location in LOCATIONS
        for crs in WORLD_CRS_CODES
        if is_crs_suitable(crs, location)
    ],
)
def test_territories_follow_geodesic_distance(location, crs, scale):
    lonlat = offset_to_lonlat(location, make_hot_spots(60) * scale)
    labels = np.arange(60) % 9
    points = make_point_layer(lonlat, 4326).to_crs(crs)
    hulls = points.group.hulls(labels, "territory", planar=False)
    assert_covers(hulls, points, labels)
    assert_valid_coverage(hulls)
    expected_area = points.group.hulls(planar=False)["area_km2"][0]
    assert hulls["area_km2"].sum() == pytest.approx(expected_area, rel=5e-3)
    query_points = offset_to_lonlat(
        location, np.random.default_rng(0).uniform(-900, 900, (400, 2)) * scale
    )
    actual = find_covering_clusters(hulls, make_point_layer(query_points, 4326).to_crs(crs))
    expected, is_unambiguous = find_nearest_labels(query_points, lonlat, labels)
    is_unambiguous &= actual.notna()
    assert is_unambiguous.sum() > 100 and (actual[is_unambiguous] == expected[is_unambiguous]).all()


@pytest.mark.parametrize(
    "lonlat",
    [
        [(0, 0), (180, 0)],
        [(0, 90), (0, -90)],
        [(-90, 10), (90, 10)],
        [(lon, 0) for lon in range(-180, 180, 45)],
        [(10, 50), (10.00001, 50), (10, 50.00001)],
        np.random.default_rng(0).uniform((-180, -90), (180, 90), (80, 2)),
    ],
)
def test_territories_tile_entire_globe(lonlat):
    lonlat = np.array(lonlat, float)
    points = make_point_layer(lonlat, 4326)
    labels = np.arange(len(lonlat)) % 11
    hulls = points.group.hulls(labels, "territory", clip=(-180, -90, 180, 90))
    assert_covers(hulls, points, labels)
    assert_valid_coverage(hulls)
    assert hulls["area_km2"].sum() == pytest.approx(510_065_622, rel=1e-4)
    query_points = np.random.default_rng(1).uniform((-180, -90), (180, 90), (500, 2))
    expected, is_unambiguous = find_nearest_labels(query_points, lonlat, labels)
    assert (find_covering_clusters(hulls, make_point_layer(query_points, 4326)) == expected)[
        is_unambiguous
    ].all()


def test_distant_outlier_does_not_change_other_territories():
    xy = make_hot_spots(200) + OFFSET
    labels = np.arange(200) % 5
    box = (*(OFFSET - 4000), *(OFFSET + 4000))
    expected = make_point_layer(xy).group.hulls(labels, "territory", clip=box)
    with pytest.warns(GeogroupWarning, match="excludes 1 row"):
        hulls = make_point_layer([*xy, (1e12, 3e11)]).group.hulls(
            [*labels, 5], "territory", clip=box
        )
    np.testing.assert_allclose(hulls["area"], expected["area"], rtol=1e-6)


def test_noise_gets_no_territory_and_coincident_points_go_to_first_cluster():
    points = make_point_layer([(0, 0), (10, 0), (10, 0), (4, 9), (500, 500)])
    with pytest.warns(GeogroupWarning, match="No area remains for 1 cluster"):
        hulls = points.group.hulls([0, 2, 1, 0, -1], "territory")
    assert hulls["cluster"].tolist() == [0, 1]
    assert hulls["area"].sum() == pytest.approx(45)


@pytest.mark.parametrize("kind", OVERLAPPING_KINDS)
@pytest.mark.parametrize("buffer", [None, "40 m"])
@pytest.mark.parametrize("location", [None, "new york", "fiji", "north pole"])
def test_overlap_false_gives_disjoint_hulls_with_same_union(kind, buffer, location):
    xy = np.vstack(
        [make_hot_spots(300) / 3, POINT_SETS["lattice"] - 70, make_hot_spots(20) / 20 + 5000]
    )
    labels = np.concatenate(
        [(xy[:300] @ (1, 0.4) // 90).astype(int) % 4, np.arange(225) % 2, [4] * 20]
    )
    points = (
        make_point_layer(offset_to_lonlat(location, xy), 4326)
        if location
        else make_point_layer(xy + OFFSET, UTM)
    )
    overlapping = points.group.hulls(labels, kind, buffer=buffer)
    disjoint = points.group.hulls(labels, kind, buffer=buffer, overlap=False)
    assert_valid_polygons(disjoint)
    assert_valid_coverage(disjoint)
    difference = disjoint.union_all().symmetric_difference(overlapping.union_all())
    assert difference.area < 1e-6 * overlapping.union_all().area
    assert disjoint.geometry[4].equals(overlapping.geometry[4])
    np.testing.assert_allclose(disjoint["area_km2"], measure_map_areas_km2(disjoint), rtol=0.005)
    if kind != "ellipse":
        assert points.sjoin(disjoint)["cluster"].sort_index().tolist() == labels.tolist()


@pytest.mark.parametrize("kind", ["convex", "envelope", "ellipse"])
@pytest.mark.parametrize("crs", [UTM, 4326])
def test_overlap_false_with_wide_buffer_selects_nearest_covering_hull(kind, crs):
    rng = np.random.default_rng(0)
    labels = np.arange(160) % 40
    xy = rng.uniform(-1000, 1000, (40, 2))[labels] + rng.normal(0, 60, (160, 2)) + OFFSET
    points = make_point_layer(xy, UTM).to_crs(crs)
    overlapping = points.group.hulls(labels, kind, buffer="1500 m")
    disjoint = points.group.hulls(labels, kind, buffer="1500 m", overlap=False)
    assert_covers(disjoint, points, labels)
    assert_valid_coverage(disjoint)
    union = overlapping.union_all()
    assert disjoint.union_all().symmetric_difference(union).area < 1e-6 * union.area

    query_xy = rng.uniform(-2700, 2700, (3000, 2)) + OFFSET
    query_points = make_point_layer(query_xy, UTM).to_crs(crs)
    is_covered = shapely.intersects(
        overlapping.geometry.to_numpy(), query_points.geometry.to_numpy()[:, None]
    )
    distances = np.where(is_covered[:, labels], cdist(query_xy, xy), np.inf)
    is_in_union = is_covered.any(axis=1)
    actual = find_covering_clusters(disjoint, query_points)
    assert actual.notna().tolist() == is_in_union.tolist()
    # Slivers go to a neighbour, and borders on the ellipsoid are approximate.
    assert (actual == labels[distances.argmin(axis=1)])[is_in_union].mean() > 0.995


def test_wide_buffer_leaves_distant_hull_unchanged():
    points = make_point_layer([*make_hot_spots(30), (1e6, 1e6)])
    overlapping = points.group.hulls(np.arange(31), buffer=5000)
    disjoint = points.group.hulls(np.arange(31), buffer=5000, overlap=False)
    assert_valid_coverage(disjoint)
    assert disjoint.geometry[30].equals_exact(overlapping.geometry[30], 0)


def test_territories_of_concentric_rings_are_annuli():
    labels = np.arange(4500) % 3
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 4500)
    points = make_point_layer(
        np.column_stack([np.cos(angles), np.sin(angles)]) * (1 + labels)[:, None]
    )
    hulls = points.group.hulls(labels, "territory")
    assert_valid_coverage(hulls)
    expected = np.pi * np.diff(np.square([0, 1.5, 2.5, 3]))
    np.testing.assert_allclose(hulls["area"], expected, rtol=1e-3)


def test_overlap_false_reassigns_only_area_in_several_hulls():
    points = make_point_layer([(0, 0), (100, 0), (0, 100), (60, 60), (45, 45), (70, 40)])
    hulls = points.group.hulls([0, 0, 0, 1, 1, 1], overlap=False)
    assert find_covering_clusters(hulls, make_point_layer([(35, 35), (47, 46)])).tolist() == [0, 1]


@pytest.mark.parametrize("kind", OVERLAPPING_KINDS)
@pytest.mark.parametrize("crs", [UTM, 4326])
def test_clip_restricts_polygons_and_counts(kind, crs):
    points = make_point_layer(make_hot_spots(900) + OFFSET, UTM, price=np.arange(900)).to_crs(crs)
    result = points.group.kmeans(9)
    boundary = make_point_layer([OFFSET - 500], UTM).buffer(700).to_crs(2263)
    region = boundary.to_crs(crs)[0]
    unclipped = result.hulls(kind)
    with pytest.warns(GeogroupWarning, match="excludes"):
        hulls = result.hulls(kind, clip=boundary, agg={"price": "count"})
    assert_valid_polygons(hulls)
    expected = unclipped.set_index("cluster").intersection(region)
    expected = expected[~expected.is_empty]
    assert len(expected) < 9 and hulls["cluster"].tolist() == expected.index.tolist()
    np.testing.assert_allclose(hulls["area_km2"], measure_map_areas_km2(expected), rtol=1e-4)
    counts = result.labels[points.intersects(region)].value_counts()
    expected_counts = counts.reindex(hulls["cluster"], fill_value=0).tolist()
    assert hulls["count"].tolist() == hulls["price_count"].tolist() == expected_counts


def test_clip_accepts_bounds_sequences_and_invalid_polygons():
    points = make_point_layer([(1, 1), (9, 1), (9, 4)], 3857)
    halves = [shapely.box(0, 0, 6, 5), shapely.box(4, 0, 10, 5)]
    mixed_geometries = [shapely.force_3d(halves[0]), None, halves[1], shapely.Point(50, 50)]
    for clip in (
        (0, 0, 10, 5),
        np.array([0, 0, 10, 5]),
        halves,
        gpd.GeoSeries(mixed_geometries, crs=3857),
    ):
        assert points.group.hulls(kind="territory", clip=clip).area[0] == pytest.approx(50)
    self_intersecting = shapely.Polygon([(0, 0), (10, 5), (10, 0), (0, 5)])
    assert points.group.hulls(kind="territory", clip=self_intersecting).area[0] == pytest.approx(25)


@pytest.mark.parametrize("longitude_shift", [0, 360])
def test_clip_across_antimeridian(longitude_shift):
    points = make_point_layer([(179.9, -17), (-179.9 + longitude_shift, -17)], 4326)
    square = (
        gpd.GeoSeries([shapely.Point(180, -17)], crs=4326).to_crs(3460).buffer(5e4, cap_style=3)
    )
    hulls = points.group.hulls([0, 1], "territory", clip=square)
    assert_covers(hulls, points, [0, 1])
    np.testing.assert_allclose(hulls["area_km2"], 5000, rtol=0.01)
    in_degrees = points.group.hulls([0, 1], "territory", clip=(179, -18, 181, -16))
    np.testing.assert_allclose(shapely.area(in_degrees.geometry), 2, rtol=1e-3)


def test_long_clip_edges_are_densified_for_reprojection():
    cities = geogroup.samples.load("cities").query("country == 'US'").cx[-120:-70, 30:45]
    box = gpd.GeoSeries([shapely.box(-120, 30, -70, 45)], crs=4326)
    hull = cities.to_crs(5070).group.hulls(kind="territory", clip=box)
    assert hull["area_km2"][0] == pytest.approx(measure_map_areas_km2(box)[0], rel=2e-3)


@pytest.mark.parametrize("crs", [UTM, 2263, 5070, 3413, 3857, 8857])
@pytest.mark.parametrize("clip_crs", [4326, 6933])
@pytest.mark.parametrize(
    ("box", "count"),
    [
        ((-179.9, -89, 179.9, 89), 2),
        ((-179.9, -89, 179.9, -65), 0),  # around the pole that a conic projection omits
        ((0, -10, 150, 50), 0),  # contains the singularity of the UTM zone
        ((-109, 30, -66, 40.70002), 1),  # a long edge that passes between the two points
    ],
)
def test_clip_far_larger_than_projection_domain_keeps_correct_counts(crs, clip_crs, box, count):
    points = make_point_layer([(-74, 40.7), (-74, 40.70004)], 4326).to_crs(crs)
    clip = gpd.GeoSeries([shapely.box(*box)], crs=4326).to_crs(clip_crs)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "clip excludes")
        assert points.group.hulls(clip=clip)["count"].sum() == count
        assert points.group.grid("1 km", clip=clip)["count"].sum() == count


def test_clip_split_at_antimeridian_is_merged_into_one_polygon():
    halves = gpd.GeoSeries(
        [shapely.box(179, -18, 180, -16), shapely.box(-180, -18, -179, -16)], crs=4326
    )
    hull = (
        make_point_layer([(180, -17)], 4326).to_crs(3460).group.hulls(kind="territory", clip=halves)
    )
    assert (hull.geom_type[0], hull["count"][0]) == ("Polygon", 1)


def test_clip_bounds_with_west_above_east_cross_antimeridian():
    with pytest.warns(GeogroupWarning, match="excludes 1 row"):
        hulls = make_point_layer([(179, 0), (-179, 1), (0, 0)], 4326).group.hulls(
            [0, 0, 1], clip=(170, -9, -170, 9)
        )
    assert hulls["count"].tolist() == [2]


@pytest.mark.parametrize("step", [0.01, 0.1, 0.25])
def test_territories_cover_points_on_lonlat_lattice(step):
    rng = np.random.default_rng(0)
    for _ in range(25):
        lonlat = np.unique(rng.integers(0, 6, (14, 2)), axis=0) * step + (10, 50)
        points = make_point_layer(lonlat, 4326)
        labels = rng.integers(0, 3, len(lonlat))
        assert_covers(points.group.hulls(labels, "territory"), points, labels)


@pytest.mark.parametrize(
    ("clip", "message"),
    [
        ((0, 5, 1, 1), "out of order"),
        ("boroughs.gpkg", "not a boundary"),
        ((0, 0, 1), "west, south, east, north"),
        (shapely.LineString([(0, 0), (1, 1)]), "no polygon"),
        (gpd.GeoSeries([], crs=4326), "no polygon"),
        (gpd.GeoSeries([shapely.box(0, 0, 1, 1)]), "clip has no CRS"),
        (shapely.box(*OFFSET, *(OFFSET + 9)), "not a valid latitude"),
    ],
)
def test_invalid_clip_is_rejected(clip, message):
    with pytest.raises(InputError, match=message):
        make_point_layer([(0, 0)], 4326).group.hulls(clip=clip)
