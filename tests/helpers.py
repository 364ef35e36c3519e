"""Test layers, independent reference implementations and shared assertions."""

import os
import subprocess
import sys
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from pyproj import Geod
from scipy.sparse.csgraph import connected_components

GEOD = Geod(ellps="WGS84")
UTM = 32618
OFFSET = np.array([500_000.0, 4_500_000.0])

# (longitude, latitude) of an ordinary location, and of those where projections are problematic.
LOCATIONS = {
    "new york": (-74.0, 40.7),
    "null island": (0.0, 0.0),
    "fiji": (180.0, -17.0),
    "bering": (-179.98, 65.0),
    "north pole": (30.0, 90.0),
    "near south pole": (-100.0, -89.97),
}
# Lon/lat, Web Mercator, Pacific-centred Mercator, Mollweide, Equal Earth, north and south polar.
WORLD_CRS_CODES = [4326, 3857, 3832, "ESRI:54009", 8857, 3413, 3031]
# Feet, a distorted CRS, both sides of the antimeridian, and a pole.
LOCATION_CRS_PAIRS = [
    ("new york", 4326),
    ("new york", 2263),
    ("new york", 3857),
    ("fiji", 4326),
    ("bering", 3857),
    ("north pole", 4326),
    ("north pole", 3413),
]


def make_point_layer(xy, crs=None, **columns):
    xy = np.asarray(xy, float).reshape(-1, 2)
    return gpd.GeoDataFrame(columns, geometry=gpd.points_from_xy(*xy.T), crs=crs)


def make_hot_spots(point_count, seed=0):
    """Return eight Gaussian hot spots and a diffuse background, centred within +-1,000 units."""
    rng = np.random.default_rng(seed)
    components = rng.integers(0, 9, point_count)
    deviations = np.append(rng.uniform(10, 80, 8), 700)
    centers = rng.uniform(-1000, 1000, (9, 2))
    return centers[components] + rng.normal(size=(point_count, 2)) * deviations[components, None]


def offset_to_lonlat(location, offsets):
    """Convert offsets in metres from a key of LOCATIONS, or from a (lon, lat), to lon/lat."""
    east, north = np.asarray(offsets, float).T
    origin = [np.full(len(east), degrees) for degrees in LOCATIONS.get(location, location)]
    azimuths = np.degrees(np.arctan2(east, north))
    lon, lat, _ = GEOD.fwd(*origin, azimuths, np.hypot(east, north))
    return np.column_stack([lon, lat])


def make_degenerate_point_sets(point_count=300):
    """Return point sets with duplicates, tied distances and collinear points, by name."""
    rng = np.random.default_rng(1)
    side_count = int(point_count**0.5)
    lattice = np.indices((side_count, side_count)).reshape(2, -1).T * 10.0
    rotation = np.array([[0.8, 0.6], [-0.6, 0.8]])
    angles = rng.uniform(0, 2 * np.pi, point_count)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    positions = rng.uniform(0, 2000, point_count)
    return {
        "one point": np.array([[3.0, 4.0]]),
        "two points": np.array([[0.0, 0.0], [6.0, 8.0]]),
        "coincident points": np.full((point_count, 2), 7.0),
        "two duplicate groups": np.repeat([[0.0, 0.0], [10.000001, 0.0]], point_count // 2, axis=0),
        "duplicate addresses": make_hot_spots(20)[rng.zipf(1.5, point_count) % 20] / 20,
        "blobs": make_hot_spots(point_count) / 5,
        "lattice": lattice,
        "rotated lattice": lattice @ rotation * 0.999,
        "line": np.outer(positions, [1, 0]),
        "nearly collinear": np.outer(positions, [0.6, 0.8]) + rng.normal(0, 1e-9, (point_count, 2)),
        "exponential spacing": np.outer(1.03 ** np.arange(point_count) % 1e4, [1, 1]),
        "rings": circle * rng.choice([20, 30.5, 41], point_count)[:, None],
    }


def compute_geodesic_matrix(lonlat, geod=GEOD):
    """Return the geodesic distances in metres between all pairs of points."""
    first, second = np.indices((len(lonlat),) * 2).reshape(2, -1)
    return geod.inv(*lonlat[first].T, *lonlat[second].T)[2].reshape(len(lonlat), -1)


def run_reference_dbscan(xy, distance_matrix, eps, min_samples, weights=None, border=True):
    """Run DBSCAN from its definition, with geogroup's rules for border points and numbering."""
    weights = np.ones(len(xy)) if weights is None else weights
    is_neighbor = distance_matrix <= eps
    is_core = is_neighbor @ weights >= min_samples
    cores = np.flatnonzero(is_core)
    cores = cores[np.lexsort(xy[cores].T[::-1])]
    labels = np.full(len(xy), -1)
    if len(cores):
        labels[cores] = connected_components(is_neighbor[np.ix_(cores, cores)])[1]
        nearest = cores[distance_matrix[:, cores].argmin(axis=1)]
        is_border = is_neighbor[np.arange(len(xy)), nearest] & ~is_core & border
        labels[is_border] = labels[nearest[is_border]]

    def get_sort_key(label):
        is_counted = (labels == label) & (weights > 0)
        return -round(weights[is_counted].sum(), 9), min(map(tuple, xy[is_counted]))

    order = sorted(set(labels) - {-1}, key=get_sort_key)
    return np.array([order.index(label) if label >= 0 else -1 for label in labels]), is_core


def is_same_partition(first, second):
    """Return whether two label arrays are equal up to a renaming of the labels."""
    return np.array_equal(pd.factorize(np.asarray(first))[0], pd.factorize(np.asarray(second))[0])


def measure_map_areas_km2(layer):
    """Return the ellipsoidal areas of polygons whose edges are straight in the layer's CRS."""
    densified = shapely.segmentize(layer.geometry.to_numpy(), shapely.length(layer.geometry) / 2000)
    geometries = gpd.GeoSeries(np.asarray(densified), crs=layer.crs).to_crs(4326)
    areas = [
        sum(abs(GEOD.geometry_area_perimeter(part)[0]) for part in shapely.get_parts(geometry))
        for geometry in geometries
    ]
    return np.array(areas) / 1e6


def assert_valid_polygons(polygons):
    assert polygons.geom_type.isin(["Polygon", "MultiPolygon"]).all()
    assert polygons.is_valid.all()
    assert (shapely.area(polygons.geometry.to_numpy()) > 0).all()


def assert_covers(hulls, points, labels):
    """Assert that each point is covered by the valid hull that has its label."""
    assert_valid_polygons(hulls)
    point_hulls = hulls.geometry.to_numpy()[hulls.iloc[:, 0].searchsorted(labels)]
    assert shapely.covers(point_hulls, points.geometry.to_numpy()).all()


def make_degenerate_clusters(location, scale=1):
    """Return all degenerate point sets at ``location``, with their names in column ``shape``."""
    point_sets = make_degenerate_point_sets(100)
    lonlat = np.vstack([offset_to_lonlat(location, xy * scale) for xy in point_sets.values()])
    names = np.repeat(list(point_sets), [len(xy) for xy in point_sets.values()])
    return make_point_layer(lonlat, 4326, shape=names)


def is_crs_suitable(crs, location):
    """Return whether one of WORLD_CRS_CODES can represent the area around ``location``."""
    latitude = LOCATIONS[location][1]
    return {3413: latitude > 60, 3031: latitude < -60}.get(crs, crs == 4326 or abs(latitude) < 85)


def assert_cells_cover_points(grid, points):
    """Assert that each cell counts the points in its interior, and none that it does not cover."""
    assert_valid_polygons(grid)
    assert grid.crs == points.crs
    assert grid["count"].sum() == len(points)
    tree = shapely.STRtree(points.geometry.to_numpy())
    containing_cells, _ = tree.query(grid.geometry.to_numpy(), "contains_properly")
    covering_cells, covered_points = tree.query(grid.geometry.to_numpy(), "covers")
    assert len(set(covered_points)) == len(points)
    assert (np.bincount(containing_cells, minlength=len(grid)) <= grid["count"]).all()
    assert (np.bincount(covering_cells, minlength=len(grid)) >= grid["count"]).all()


def run_python(script, **environment):
    """Return the standard output of a script in a subprocess that can import these helpers."""
    paths = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    environment = os.environ | {"PYTHONPATH": paths} | environment
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, env=environment, text=True).strip()
