"""The public function that builds contiguous regions."""

from typing import Any

from geogroup.api.indexing import MethodRequirements, SharedOptions, build_indexed_rows
from geogroup.api.sweeps import register_sweep_method
from geogroup.clustering import Clustering
from geogroup.errors import InputError, format_value
from geogroup.inputs.columns import PerRow
from geogroup.inputs.constraints import ClusterConstraints, parse_constraints
from geogroup.inputs.frames import Layer
from geogroup.inputs.options import is_number, parse_seed, validate_count
from geogroup.models.regions import DEFAULT_COMPACTNESS, fit_regions
from geogroup.progress import with_call_options
lazy from geogroup.models.predict import find_nearest_codes

_NO_CONSTRAINTS = ClusterConstraints(False, None, None, None)


@register_sweep_method
@with_call_options
def build_regions(
    layer: Layer,
    n_clusters: int | None = None,
    *,
    columns: Any = None,
    weights: PerRow | None = None,
    balanced: bool = False,
    min_size: float | None = None,
    max_size: float | None = None,
    compactness: float | None = None,
    warm_start: Clustering | None = None,
    random_state: int | None = 0,
    scale: str | None = "auto",
    per: PerRow | None = None,
    planar: bool | None = None,
) -> Clustering:
    """Partition polygons or points into contiguous regions that are homogeneous or of equal size.

    Polygons are contiguous if they share a border, and points if their Voronoi cells do. An island
    is linked to its nearest neighbour. The search takes about O(n) time and memory. ``summary()``
    has each region's ``compactness``, its Polsby-Popper score, which is 1 for a disc.

    Parameters
    ----------
    n_clusters : int, optional
        The number of regions. By default it is the largest that ``min_size`` allows (max-p), or
        else the smallest that ``max_size`` allows, or else the best scoring from 2 to 20.
    columns : name, list of names or dict, optional
        The attribute columns whose explained variance is maximized, as in ``dbscan``. Without
        them, the regions are as compact as possible.
    weights : column name, array or Series, optional
        The weight of each row, such as its population. It defines the size of a region, and
        weights the variance of ``columns``.
    balanced : bool
        Whether to minimize the largest deviation from the mean size, down to 0.05%. A row whose
        weight exceeds that mean is a region by itself. Regions are numbered by location.
    min_size, max_size : float, optional
        The minimum and maximum number of rows in a region or, with ``weights``, the minimum and
        maximum total weight. They are satisfied, or an error explains why not.
    compactness : float, optional
        The importance of short boundaries. With 0, only homogeneity counts, and regions can be
        small or intricate. With 1, only their shape counts. The default is 0.5.
    warm_start : Clustering, optional
        An earlier result, of any layer in any CRS. Its labels are kept, and few rows change
        region. Its number of clusters is the default of ``n_clusters``. If a region is removed,
        the one with the highest label takes its label.
    random_state : int or None
        The seed of the search. If None, a random seed is used, and ``.params`` reports it.
    scale, per, planar
        These have the same meaning as in ``dbscan``.

    Returns
    -------
    Clustering

    Examples
    --------
    >>> deaths = geogroup.samples.load("cholera")
    >>> districts = deaths.group.build_regions(3, weights="deaths", balanced=True)
    >>> sorted(districts.summary()["weight"])
    [130.0, 131.0, 131.0]
    """
    n_clusters = None if n_clusters is None else validate_count("n_clusters", n_clusters)
    constraints = parse_constraints(balanced, min_size, max_size, None) or _NO_CONSTRAINTS
    compactness = DEFAULT_COMPACTNESS if compactness is None else compactness
    if not (is_number(compactness) and 0 <= compactness <= 1):
        raise InputError(
            f"compactness={format_value(compactness)} is invalid. Use a number from 0, for "
            "homogeneity alone, to 1, for short boundaries alone."
        )
    seed = parse_seed(random_state)
    if warm_start is not None:
        _check_warm_start(warm_start, per)
        n_clusters = n_clusters or warm_start.n_clusters
    options = SharedOptions(weights=weights, per=per, columns=columns, scale=scale, planar=planar)
    indexed = build_indexed_rows(layer, options, MethodRequirements(requires_point=True))
    previous_codes = None
    if warm_start is not None:
        previous_codes = find_nearest_codes(warm_start._assignment, indexed.dataset)
    return Clustering(
        fit_regions(indexed, n_clusters, constraints, float(compactness), previous_codes, seed)
    )


def _check_warm_start(warm_start: object, per: PerRow | None) -> None:
    if type(warm_start) is not Clustering or warm_start.n_clusters == 0:
        raise InputError(
            f"warm_start={format_value(warm_start)} is not an in-memory Clustering with clusters. "
            "Pass an earlier result or, for a column of labels, layer.group.by(column)."
        )
    if per is not None:
        raise InputError(
            "warm_start is not supported with per, since labels are numbered for each value. "
            "Build the regions of each value separately, or omit one of the options."
        )
