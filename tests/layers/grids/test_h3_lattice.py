"""H3 cells from the face lattices, compared with those of the h3 package."""

import h3
import numpy as np
import pandas as pd
import pytest
from helpers import make_point_layer
from scipy.spatial import KDTree

from geogroup.layers.grids import h3_cells


def to_unit_vectors(lat_lon):
    lat, lon = np.radians(lat_lon).T
    return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def to_lat_lon(points):
    x, y, z = points.T
    return np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]).T


def make_boundary_points(resolution, count=40):
    """Return points around the icosahedron's vertices, edges and face centres, and the poles."""
    rng = np.random.default_rng(resolution)
    vertices = to_unit_vectors([h3.cell_to_latlng(cell) for cell in h3.get_pentagons(0)])
    first, second = np.nonzero(np.triu(vertices @ vertices.T > 0, 1))
    on_edges = vertices[first] + rng.uniform(0, 1, (len(first), 1)) * vertices[second]
    face_centers = h3_cells._get_lattices(0).axes[0].T
    poles = [(0, 0, 1), (0, 0, -1)]
    centers = np.vstack([vertices, on_edges, face_centers, poles, rng.normal(size=(20, 3))])
    scale = 2 * h3.average_hexagon_edge_length(resolution) / 6371
    offsets = scale * rng.normal(size=(len(centers), count, 3))
    return to_lat_lon((centers[:, None] + offsets).reshape(-1, 3))


def index_points(lat_lon, resolution):
    return [h3.latlng_to_cell(lat, lon, resolution) for lat, lon in lat_lon.tolist()]


@pytest.mark.parametrize("resolution", [0, 1, 2, 5, 8, 14, 15])
def test_rows_get_the_cells_of_the_h3_package(resolution):
    lat_lon = make_boundary_points(resolution)
    cells = sorted(set(index_points(lat_lon[::20], resolution)))
    vertices = np.vstack([h3.cell_to_boundary(cell) for cell in cells])
    unit_vertices = to_unit_vectors(vertices)
    midpoints = to_lat_lon(unit_vertices[1:] + unit_vertices[:-1])
    lat_lon = np.vstack([lat_lon, vertices, midpoints])
    layer = make_point_layer(np.fliplr(lat_lon), 4326)
    actual = layer.group.cells(shape="h3", resolution=resolution)
    assert actual.tolist() == index_points(lat_lon, resolution)


@pytest.mark.parametrize("resolution", [0, 1, 4, 9, 14, 15])
def test_rings_match_the_h3_package_and_share_their_vertices(resolution):
    lat_lon = make_boundary_points(resolution, 20)
    cells, rows = np.unique(index_points(lat_lon, resolution), return_index=True)
    points = to_unit_vectors(lat_lon[rows])
    keys, is_ambiguous = h3_cells._get_lattices(resolution).locate_points(tuple(points.T), 1e-10)
    keys[is_ambiguous | (rows % 4 == 0)] = -1  # as for empty cells
    h3_indices = np.array([int(cell, 16) for cell in cells])
    rings = h3_cells._build_rings(h3_indices, keys, resolution)

    boundaries = [h3.cell_to_boundary(cell) for cell in cells]
    expected = 6_371_007 * to_unit_vectors(np.vstack([[*ring, ring[0]] for ring in boundaries]))
    # In metres. h3 takes an arc sine, whose error grows towards the poles.
    tolerances = 1e-7 + 0.05 / np.hypot(expected[:, 0], expected[:, 1])
    assert (np.linalg.norm(rings.points - expected, axis=1) < tolerances).all()
    assert np.bincount(rings.ring_indices).tolist() == [len(ring) + 1 for ring in boundaries]
    unique_vertices = pd.DataFrame(rings.points).drop_duplicates().to_numpy()
    assert KDTree(unique_vertices).query_pairs(0.01) == set()
