"""The public functions that measure a layer's rows without clustering them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from geogroup.algorithms.arrays.types import BoolArray, FloatArray
from geogroup.algorithms.manifold.diffusion import compute_diffusion_map
from geogroup.api.indexing import MethodRequirements, SharedOptions, build_indexed_rows
from geogroup.distance.features import SCALED_UNIT
from geogroup.distance.metric import compute_minkowski_matrix
from geogroup.distance.scaling import scale_columns
from geogroup.distance.size_limits import check_matrix_size
from geogroup.errors import InputError, format_value
from geogroup.inputs.columns import PerRow
from geogroup.inputs.features import FeatureMatrix, parse_diffusion_options, parse_features
from geogroup.inputs.frames import Layer, to_geodataframe
from geogroup.inputs.hierarchy import parse_minkowski_p
from geogroup.inputs.lengths import Distance
from geogroup.inputs.options import parse_size
from geogroup.inputs.rows import find_complete_rows
from geogroup.models.dbscan import select_eps
from geogroup.models.density_parameters import DEFAULT_MIN_SAMPLES
from geogroup.progress import with_call_options
lazy from geogroup.plots.parameter_selection import plot_k_distances

_BY_MINIMUM_DISTANCE = MethodRequirements(uses_minimum_distance=True)


@dataclass(frozen=True, eq=False)
class KDistances:
    """The k-distance curve, which helps to select ``eps``. Lengths are in ``unit``."""

    values: FloatArray
    knee: float
    min_samples: float
    unit: str

    def plot(self, ax: Any = None) -> Any:
        """Plot the curve with its knee marked, and return the matplotlib Axes."""
        return plot_k_distances(self.values, self.knee, self.min_samples, self.unit, ax)

    def __repr__(self) -> str:
        return (
            f"<KDistances of {len(self.values):,} rows at min_samples={self.min_samples}: "
            f"knee={self.knee:.6g} {self.unit}>"
        )


@with_call_options
def k_distances(
    layer: Layer,
    min_samples: float = DEFAULT_MIN_SAMPLES,
    *,
    weights: PerRow | None = None,
    columns: Any = None,
    scale: str | None = "auto",
    z: PerRow | bool | None = None,
    z_unit: str | None = None,
    planar: bool | None = None,
) -> KDistances:
    """Return the smallest ``eps`` at which each row is a core point, to help select ``eps``.

    Parameters
    ----------
    min_samples, weights, columns, scale, z, z_unit, planar
        These have the same meaning as in ``dbscan``.

    Returns
    -------
    KDistances
        ``.values`` has the distance from each row to its ``min_samples``-th nearest neighbour,
        counting the row itself. The values are in ascending order, and rows of weight 0 are
        omitted. ``.knee`` is the ``eps`` that ``dbscan`` would select for this ``min_samples``.
        It keeps its unit, so it is a valid ``eps`` in any CRS.

    Examples
    --------
    >>> deaths = geogroup.samples.load("cholera")
    >>> curve = deaths.group.k_distances()
    >>> curve.unit, bool(curve.values[0] < curve.knee < curve.values[-1])
    ('metre', True)
    """
    min_samples = parse_size("min_samples", min_samples, weights is not None) or DEFAULT_MIN_SAMPLES
    if columns is not None and planar is not None:
        raise InputError(
            f"planar={format_value(planar)} applies to location, but the distance is measured in "
            f"columns={format_value(columns)}. Omit one of them."
        )
    options = SharedOptions(
        weights=weights, columns=columns, scale=scale, z=z, z_unit=z_unit, planar=planar
    )
    indexed = build_indexed_rows(layer, options, _BY_MINIMUM_DISTANCE)
    unit = indexed.metric.unit
    values = np.full(indexed.row_count, np.inf)
    if indexed.row_count and (points := indexed.merge_duplicates()).weights.sum() >= min_samples:
        inverse_indices = points.inverse_indices[points.inverse_indices >= 0]
        chords = np.sqrt(points.compute_squared_cores(min_samples))[inverse_indices]
        values = indexed.metric.from_chord(np.sort(chords))
    knee = Distance(select_eps(indexed, min_samples).eps, unit.meters)
    return KDistances(values, knee, min_samples, unit.name)


@with_call_options
def distances(
    layer: Layer,
    columns: Any = None,
    *,
    p: float = 2,
    scale: str | None = "auto",
    z: PerRow | bool | None = None,
    z_unit: str | None = None,
) -> pd.DataFrame:
    """Return the matrix of distances between all rows, for a layer of up to 20,000 rows.

    Parameters
    ----------
    columns : name, list of names or dict, optional
        The attribute columns in which to measure distance. By default the result has ground
        distances between the locations, or the minimum distances between lines and polygons.
    p : float
        The order of the Minkowski distance, as in ``hierarchical``.
    scale : {"auto", "standard", "minmax", "robust", "rank", None}
        The scaling of each column, as in ``dbscan``.
    z, z_unit
        These have the same meaning as in ``dbscan``.

    Returns
    -------
    DataFrame
        A square matrix whose rows and columns are labelled with the layer's index.
        ``attrs["unit"]`` is the name of the unit. A row that is excluded because of a missing
        point or value has NaN distances.

    Examples
    --------
    >>> cities = geogroup.samples.load("cities").set_index("name").loc[["Paris", "Berlin"]]
    >>> round(cities.group.distances().loc["Paris", "Berlin"] / 1000)
    881
    """
    frame = to_geodataframe(layer)
    p = parse_minkowski_p(p, linkage=None)
    check_matrix_size(len(frame))
    features = parse_features(frame, columns, scale)
    if features is None or z is not None or z_unit is not None:
        options = SharedOptions(columns=columns, scale=scale, z=z, z_unit=z_unit)
        dataset = build_indexed_rows(frame, options, _BY_MINIMUM_DISTANCE).dataset
        valid_mask = dataset.rows.valid_mask
        unit = dataset.metric.unit
        matrix = dataset.metric.compute_distance_matrix(p)
    else:
        valid_mask = find_complete_rows(features)
        unit = SCALED_UNIT
        matrix = compute_minkowski_matrix(_scale_valid_rows(features, valid_mask), p)
    if valid_mask is not None and not valid_mask.all():
        valid_matrix = matrix
        matrix = np.full((len(frame), len(frame)), np.nan)
        matrix[np.ix_(valid_mask, valid_mask)] = valid_matrix
    result = pd.DataFrame(matrix, index=frame.index.copy(), columns=frame.index.copy(), copy=False)
    result.attrs["unit"] = unit.name
    return result


@with_call_options
def diffusion_map(
    layer: Layer,
    columns: Any,
    *,
    n_components: int = 2,
    alpha: float = 0.5,
    t: float = 1,
    n_neighbors: int | None = 64,
    bandwidth: str | float = "local",
    scale: str | None = "auto",
) -> pd.DataFrame:
    """Embed attribute columns in a few coordinates with a diffusion map.

    Two rows are close in the embedding if many paths in the neighbour graph connect them.

    Parameters
    ----------
    columns : name, list of names or dict
        The columns to embed, as in ``dbscan``.
    n_components : int
        The number of coordinates in the embedding.
    alpha : float
        The density normalisation, from 0 to 1. At 0 the density of the rows affects the embedding
        most, and at 1 it has no effect.
    t : float
        The number of diffusion steps. More steps shrink the later coordinates.
    n_neighbors : int or None
        The number of distinct neighbours that each row is connected to. Neighbours at the same
        distance as the last one are connected too. None connects all pairs, for up to 8,000
        distinct rows.
    bandwidth : {"local", "median"} or float
        The width of the Gaussian kernel. "local" uses the distance from each row to its 7th
        nearest neighbour, and "median" uses the median of those distances. A number is a distance
        in the scaled columns.
    scale : {"auto", "standard", "minmax", "robust", "rank", None}
        The scaling of each column, as in ``dbscan``. Here "auto" limits any extreme outliers, and
        then uses "minmax".

    Returns
    -------
    DataFrame
        The coordinates ``dc1``, ``dc2``, ... on the layer's index. ``attrs["eigenvalues"]`` has
        their eigenvalues.

    Examples
    --------
    >>> houses = geogroup.samples.load("houses")
    >>> list(houses.group.diffusion_map(["price", "rooms", "age"]))
    ['dc1', 'dc2']
    """
    frame = to_geodataframe(layer)
    options = parse_diffusion_options(n_components, alpha, t, n_neighbors, bandwidth)
    features = None if columns is None else parse_features(frame, columns, scale, embed=options)
    if features is None:
        raise InputError("columns=None is invalid. Pass the names of the columns to embed.")
    valid_mask = find_complete_rows(features)
    coordinates = np.full((len(frame), options.n_components), np.nan)
    coordinates[valid_mask], eigenvalues = compute_diffusion_map(
        _scale_valid_rows(features, valid_mask), options
    )
    names = [f"dc{component + 1}" for component in range(options.n_components)]
    result = pd.DataFrame(coordinates, index=frame.index.copy(), columns=names)
    result.attrs["eigenvalues"] = eigenvalues.tolist()
    return result


def _scale_valid_rows(features: FeatureMatrix, valid_mask: BoolArray) -> FloatArray:
    return scale_columns(features._replace(values=features.values[valid_mask]))
