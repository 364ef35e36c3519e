"""Layers of lines and polygons, and independent references for them."""

import geopandas as gpd
import numpy as np
import shapely
from helpers import LOCATIONS, OFFSET, UTM
from scipy.sparse.csgraph import connected_components


def make_mixed_geometries(count, seed=0, extent=1000):
    """Return every type of geometry, with holes, nesting, many vertices and invalid rings."""
    rng = np.random.default_rng(seed)

    def make_geometry(kind):
        center, size = rng.uniform(-extent / 2, extent / 2, 2), rng.uniform(5, 40)
        point = shapely.Point(center)
        vertices = center + rng.normal(0, size / 2, (5, 2))
        return [
            lambda: point,
            lambda: shapely.LineString(vertices),
            lambda: shapely.LineString(center + rng.normal(0, 6, (40, 2)).cumsum(axis=0)),
            lambda: shapely.box(*center, *center + size),
            lambda: point.buffer(2 * size),
            lambda: point.buffer(3 * size) - point.buffer(2.5 * size, 2),
            lambda: shapely.Polygon(vertices),
            lambda: shapely.MultiPoint(vertices),
            lambda: shapely.MultiPolygon([make_geometry(3), make_geometry(3)]),
            lambda: shapely.GeometryCollection(
                [make_geometry(1), make_geometry(8), shapely.Polygon()]
            ),
        ][kind]()

    return np.array([make_geometry(index % 10) for index in range(count)])


def make_geometry_layer(geometries, **columns):
    """Return geometries that are around the origin as a layer in UTM."""
    shifted = shapely.transform(geometries, lambda xy: xy + OFFSET)
    return gpd.GeoDataFrame(columns, geometry=shifted, crs=UTM)


def move_to_location(geometries, location, crs):
    """Return geometries that are in metres around the origin as a layer around a location."""
    lon, lat = LOCATIONS[location]
    local_crs = f"+proj=aeqd +lon_0={lon} +lat_0={lat} +datum=WGS84"
    return gpd.GeoDataFrame(geometry=geometries, crs=local_crs).to_crs(crs)


def make_squares(width, height, size=100):
    """Return a lattice of squares, column by column."""
    x, y = np.indices((width, height)).reshape(2, -1) * size
    return shapely.box(x, y, x + size, y + size)


def make_tracts(count, seed=0):
    """Return Voronoi cells in 10 km square, with a population and columns that vary smoothly."""
    rng = np.random.default_rng(seed)
    xy = rng.uniform(0, 10_000, (count, 2))
    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(xy), ordered=True))
    x, y = xy.T / 2000
    return make_geometry_layer(
        shapely.intersection(cells, shapely.box(0, 0, 10_000, 10_000), grid_size=1 / 1024),
        people=rng.lognormal(7, 0.7, count).round(),
        income=np.sin(x) + rng.normal(0, 0.4, count),
        age=np.cos(y) * x + rng.normal(0, 1, count),
    )


def measure_all_pairs(geometries):
    geometries = np.asarray(geometries)
    return shapely.distance(geometries[:, None], geometries)


def find_rook_neighbors(polygons):
    """Return the matrix of the valid polygons whose boundaries share a line."""
    polygons = np.asarray(polygons)
    first, second = shapely.STRtree(polygons).query(polygons)
    is_neighbor = np.zeros((len(polygons),) * 2, bool)
    is_neighbor[first, second] = shapely.relate_pattern(
        polygons[first], polygons[second], "F***1****"
    )
    return is_neighbor


def count_parts(is_neighbor, labels):
    """Return the number of connected parts of all clusters."""
    labels = np.asarray(labels, int)
    return connected_components(is_neighbor & (labels[:, None] == labels))[0]
