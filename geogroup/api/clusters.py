"""The public functions that return a Clustering."""

from functools import partial
from typing import Any

from geogroup.api.indexing import MethodRequirements, SharedOptions, build_indexed_rows
from geogroup.api.sweeps import register_sweep_method
from geogroup.clustering import Clustering
from geogroup.inputs.columns import PerRow
from geogroup.inputs.constraints import parse_constraints
from geogroup.inputs.frames import Layer, to_geodataframe
from geogroup.inputs.hierarchy import parse_cut, parse_linkage, parse_minkowski_p
from geogroup.inputs.labels import parse_labels
from geogroup.inputs.lengths import Length, LengthLike, parse_length
from geogroup.inputs.options import (
    parse_seed,
    parse_size,
    validate_bool,
    validate_choice,
    validate_count,
)
from geogroup.models.by import assign_user_labels
from geogroup.models.dbscan import check_space_time_size, fit_dbscan
from geogroup.models.hdbscan import SELECTIONS, check_hdbscan_size, fit_hdbscan
from geogroup.models.hierarchical import check_hierarchy_size, fit_hierarchical
from geogroup.models.kmeans import fit_kmeans
from geogroup.progress import with_call_options


@register_sweep_method
@with_call_options
def dbscan(
    layer: Layer,
    eps: LengthLike | None = None,
    *,
    min_samples: float | None = None,
    weights: PerRow | None = None,
    border: bool = True,
    time: PerRow | None = None,
    time_eps: Any = None,
    columns: Any = None,
    scale: str | None = "auto",
    location_weight: float = 0,
    embed: Any = None,
    per: PerRow | None = None,
    z: PerRow | bool | None = None,
    z_unit: str | None = None,
    planar: bool | None = None,
) -> Clustering:
    """Find dense clusters of any shape with DBSCAN, and label the sparse points as noise.

    The result is exact. It takes about O(n log n) time and O(n) memory for any ``eps``.
    Lines and polygons are measured by the minimum distance between them.

    Parameters
    ----------
    eps : length, optional
        The maximum distance between two rows that are neighbours. It is a string with a unit,
        such as ``"400 m"``, or a number in the linear unit of the CRS. With 0, rows are neighbours
        if they intersect. By default it is selected automatically, and ``.params`` reports it.
    min_samples : int, optional
        The minimum number of neighbours of a core point, including the point itself, or with
        ``weights`` their minimum total weight. The default is 5. If neither ``eps`` nor ``time``
        is set, it is selected automatically instead.
    weights : column name, array or Series, optional
        The weight of each row. A row of weight w counts as w coincident rows.
    border : bool
        Whether a non-core point within ``eps`` of a core point joins the cluster of its nearest
        core point. If False, such points are noise (DBSCAN*).
    time : column name, array or Series, optional
        The date or time of each row, in any resolution and time zone. Neighbours must then also be
        within ``time_eps`` of each other.
    time_eps : Timedelta or str, optional
        The maximum time difference between neighbours, such as ``"7D"`` or ``"2 hours"``. If
        ``time`` is numeric, this is a number too.
    columns : name, list of names or dict, optional
        The attribute columns to cluster on, instead of location. A dict assigns each column a
        weight, which multiplies its variance. A text or categorical column counts as one variable.
        Lengths are then unitless numbers, measured in the scaled columns. With more than three
        columns, time and memory grow faster than the number of rows.
    scale : {"auto", "standard", "minmax", "robust", "rank", None}
        The scaling of each column. "auto" uses "standard", or "minmax" with ``embed``, and limits
        the influence of extreme outliers. "robust" and "rank" suit skewed columns.
    location_weight : float
        With ``columns``, the fraction of the total variance that comes from location, from 0 to 1.
    embed : "diffusion" or dict, optional
        Cluster the ``diffusion_map`` of the columns. A dict sets the options of that map. By
        default the map has ``n_clusters - 1`` coordinates, or two if there is no ``n_clusters``.
    per : column name, array or Series, optional
        Cluster the rows of each value separately. Cluster numbers are unique across the layer.
    z : True, column name, array or Series, optional
        The height of each row, which makes distance three-dimensional. True takes the Z of the
        points. Negate a depth.
    z_unit : str, optional
        The unit of ``z``, such as ``"km"`` or ``"ft"``. The default is the vertical unit of the
        CRS if it has one, and otherwise metres.
    planar : bool, optional
        If True, distances are measured in the plane of the layer's CRS. If False, they are
        measured on the ellipsoid. By default the plane is used if its scale is within 0.5% of
        true scale.

    Returns
    -------
    Clustering

    Examples
    --------
    >>> deaths = geogroup.samples.load("cholera")
    >>> spots = deaths.group.dbscan("30 m", min_samples=20, weights="deaths")
    >>> spots.params["planar"], spots.labels.dtype
    (True, Int64Dtype())
    """
    length = None if eps is None else parse_length("eps", eps, allow_zero=True)
    min_samples = parse_size("min_samples", min_samples, weights is not None)
    border = validate_bool("border", border)
    options = SharedOptions(
        weights=weights,
        per=per,
        time=time,
        time_eps=time_eps,
        columns=columns,
        scale=scale,
        location_weight=location_weight,
        embed=embed,
        z=z,
        z_unit=z_unit,
        planar=planar,
    )
    check_size = None if time is None else check_space_time_size
    requirements = MethodRequirements(
        length=length, check_size=check_size, uses_minimum_distance=True
    )
    indexed = build_indexed_rows(layer, options, requirements)
    return Clustering(fit_dbscan(indexed, length, min_samples, border))


@register_sweep_method
@with_call_options
def hdbscan(
    layer: Layer,
    min_cluster_size: float | None = None,
    *,
    min_samples: float | None = None,
    weights: PerRow | None = None,
    merge_distance: LengthLike | None = None,
    selection: str = "eom",
    columns: Any = None,
    scale: str | None = "auto",
    location_weight: float = 0,
    embed: Any = None,
    per: PerRow | None = None,
    z: PerRow | bool | None = None,
    z_unit: str | None = None,
    planar: bool | None = None,
) -> Clustering:
    """Find clusters of varying density with HDBSCAN, which needs no distance parameter.

    The result is exact. It takes about O(n log n) time and O(n) memory. ``.points`` has the
    additional column ``probability``, which is 0 for noise and up to 1 in the densest part of a
    cluster. If no split is found, a single dense area is one cluster.

    Parameters
    ----------
    min_cluster_size : int, optional
        The minimum number of rows in a cluster, which is at least 2, or with ``weights`` the
        minimum total weight. By default it is selected automatically, and ``.params`` reports it.
    min_samples : int, optional
        The density at a point is estimated from the distance that contains this many rows,
        including the point itself. A larger value gives smoother clusters and more noise. The
        default is ``min_cluster_size`` if that is set. Otherwise it is selected automatically.
    weights : column name, array or Series, optional
        The weight of each row. A row of weight w counts as w coincident rows.
    merge_distance : length, optional
        Clusters that are separated by less than this distance remain one cluster. It corresponds
        to ``cluster_selection_epsilon`` in scikit-learn.
    selection : {"eom", "leaf"}
        "eom" (excess of mass) selects the clusters that persist over the widest range of
        densities. "leaf" selects the smallest clusters, which suits hot spot analysis.
    columns, scale, location_weight, embed, per, z, z_unit, planar
        These have the same meaning as in ``dbscan``.

    Returns
    -------
    Clustering

    Examples
    --------
    >>> incidents = geogroup.samples.load("incidents")
    >>> points = incidents.group.hdbscan(50, min_samples=10).points
    >>> float(points.loc[points["cluster"] == -1, "probability"].max())
    0.0
    """
    is_weighted = weights is not None
    min_cluster_size = parse_size("min_cluster_size", min_cluster_size, is_weighted, minimum=2)
    min_samples = parse_size("min_samples", min_samples, is_weighted)
    selection = validate_choice("selection", selection, SELECTIONS)
    merge_length = None
    if merge_distance is not None:
        merge_length = parse_length("merge_distance", merge_distance, allow_zero=True)
    options = SharedOptions(
        weights=weights,
        per=per,
        columns=columns,
        scale=scale,
        location_weight=location_weight,
        embed=embed,
        z=z,
        z_unit=z_unit,
        planar=planar,
    )
    requirements = MethodRequirements(length=merge_length, check_size=check_hdbscan_size)
    indexed = build_indexed_rows(layer, options, requirements)
    return Clustering(fit_hdbscan(indexed, min_cluster_size, min_samples, selection, merge_length))


@register_sweep_method
@with_call_options
def kmeans(
    layer: Layer,
    n_clusters: int | None = None,
    *,
    weights: PerRow | None = None,
    balanced: bool = False,
    min_size: float | None = None,
    max_size: float | None = None,
    max_radius: LengthLike | None = None,
    random_state: int | None = 0,
    columns: Any = None,
    scale: str | None = "auto",
    location_weight: float = 0,
    embed: Any = None,
    per: PerRow | None = None,
    z: PerRow | bool | None = None,
    z_unit: str | None = None,
    planar: bool | None = None,
) -> Clustering:
    """Partition the points with k-means, which assigns each point to its nearest mean centre.

    The clusters are compact. The method includes a search that escapes local optima, so there is
    no need to try several starts. It takes about O(n log n) time and O(n) memory. Constraints are
    satisfied exactly, or an error explains why they cannot be.

    Parameters
    ----------
    n_clusters : int, optional
        The number of clusters. A layer with fewer distinct locations gets one cluster for each
        location, and a warning. The default is the number from 2 to 20 with the best score. With
        ``max_size`` or ``max_radius``, it is about the smallest number that satisfies them.
    weights : column name, array or Series, optional
        The weight of each row. A row of weight w counts as w coincident rows.
    balanced : bool
        Whether the clusters must have equal sizes. Row counts then differ by at most one. With
        ``weights``, the total weights are within 1% of their mean, or as close as is possible
        without splitting a row. A row whose weight exceeds that mean is a cluster by itself.
        Clusters are numbered by location, so a small edit to the layer keeps most labels.
    min_size, max_size : float, optional
        The minimum and maximum number of rows in a cluster or, with ``weights``, the minimum and
        maximum total weight.
    max_radius : length, optional
        The maximum distance from a row to the centre of its cluster. With it, ``n_clusters`` is a
        minimum, and clusters are added as the constraints require.
    random_state : int or None
        The seed of the search. If None, a random seed is used, and ``.params`` reports it.
    columns, scale, location_weight, embed, per, z, z_unit, planar
        These have the same meaning as in ``dbscan``.

    Returns
    -------
    Clustering

    Examples
    --------
    >>> cities = geogroup.samples.load("cities")
    >>> len(cities.group.kmeans(12, weights="population").centers())
    12
    """
    n_clusters = None if n_clusters is None else validate_count("n_clusters", n_clusters)
    constraints = parse_constraints(balanced, min_size, max_size, max_radius)
    seed = parse_seed(random_state)
    options = SharedOptions(
        weights=weights,
        per=per,
        columns=columns,
        scale=scale,
        location_weight=location_weight,
        embed=embed,
        z=z,
        z_unit=z_unit,
        planar=planar,
    )
    max_radius_length = constraints.max_radius if constraints else None
    requirements = MethodRequirements(n_clusters=n_clusters, length=max_radius_length)
    indexed = build_indexed_rows(layer, options, requirements)
    return Clustering(fit_kmeans(indexed, n_clusters, constraints, seed))


@register_sweep_method
@with_call_options
def hierarchical(
    layer: Layer,
    n_clusters: int | None = None,
    *,
    distance: LengthLike | None = None,
    linkage: str | None = None,
    p: float = 2,
    contiguous: bool = False,
    columns: Any = None,
    scale: str | None = "auto",
    location_weight: float = 0,
    embed: Any = None,
    per: PerRow | None = None,
    z: PerRow | bool | None = None,
    z_unit: str | None = None,
    planar: bool | None = None,
) -> Clustering:
    """Repeatedly merge the two closest clusters, and stop at a cluster count or a distance.

    The result is exact. It takes O(n) memory and about O(n log n) time. Average linkage takes
    O(n²) time, and accepts up to one million distinct locations. The result keeps the complete
    hierarchy, for ``.cut()`` and ``.linkage``.

    Parameters
    ----------
    n_clusters : int, optional
        The number of clusters, as in ``kmeans``. If neither this nor ``distance`` is set, it is
        selected automatically.
    distance : length, optional
        The maximum distance between two clusters that are merged. It is an alternative to
        ``n_clusters``. With the default linkage, it is also the maximum distance between two
        members of a cluster. With Ward's linkage, it is a unitless merge height.
    linkage : {"ward", "single", "complete", "average", "centroid"}, optional
        The definition of the distance between two clusters. "ward" uses the increase in their sum
        of squares, "single" their nearest members, "complete" their farthest members, "average"
        the mean over all pairs of members, and "centroid" their centres. The default is "complete"
        if ``distance`` is set, and "ward" otherwise. Single linkage measures lines and polygons by
        the minimum distance between them, and the others by their centroids.
    p : float
        The order of the Minkowski distance: 1 for Manhattan distance, 2 for Euclidean distance and
        ``math.inf`` for Chebyshev distance. A value other than 2 requires planar distances, and
        single, complete or average linkage.
    contiguous : bool
        Whether to merge only clusters that are adjacent on the map, so that the territory of each
        cluster is connected. Polygons are adjacent if they share a border.
    columns, scale, location_weight, embed, per, z, z_unit, planar
        These have the same meaning as in ``dbscan``.

    Returns
    -------
    Clustering

    Examples
    --------
    >>> deaths = geogroup.samples.load("cholera")
    >>> blocks = deaths.group.hierarchical(distance="200 m")
    >>> blocks.params["linkage"], blocks.cut(3).n_clusters
    ('complete', 3)
    """
    cut = parse_cut(n_clusters, distance)
    linkage = parse_linkage(linkage, cut)
    p = parse_minkowski_p(p, linkage)
    contiguous = validate_bool("contiguous", contiguous)
    options = SharedOptions(
        per=per,
        columns=columns,
        scale=scale,
        location_weight=location_weight,
        embed=embed,
        z=z,
        z_unit=z_unit,
        planar=planar,
    )
    requirements = MethodRequirements(
        n_clusters=cut if isinstance(cut, int) else None,
        length=cut if isinstance(cut, Length) else None,
        check_size=partial(check_hierarchy_size, linkage=linkage, contiguous=contiguous),
        requires_point=contiguous,
        uses_minimum_distance=linkage == "single" and not contiguous,
    )
    indexed = build_indexed_rows(layer, options, requirements)
    return Clustering(fit_hierarchical(indexed, linkage, p, contiguous, cut))


@with_call_options
def by(
    layer: Layer,
    labels: PerRow,
    *,
    weights: PerRow | None = None,
    columns: Any = None,
    scale: str | None = "auto",
    location_weight: float = 0,
    z: PerRow | bool | None = None,
    z_unit: str | None = None,
    planar: bool | None = None,
) -> Clustering:
    """Group the rows by existing labels, such as a column or the result of another library.

    Parameters
    ----------
    labels : column name, array or Series
        The label of each row. The labels keep their values, dtype and name. The number -1 is noise.
    weights : column name, array or Series, optional
        The weight of each row, which is used for the centres and for the ``weight`` columns.
    columns, scale, location_weight, z, z_unit, planar
        These define the distance that the scores use. They have the same meaning as in ``dbscan``.

    Returns
    -------
    Clustering

    Examples
    --------
    >>> houses = geogroup.samples.load("houses")
    >>> houses.group.by("in_county").centers()["in_county"].tolist()
    [False, True]
    """
    frame = to_geodataframe(layer)
    user_labels = parse_labels(frame, "labels", labels)
    options = SharedOptions(
        weights=weights,
        columns=columns,
        scale=scale,
        location_weight=location_weight,
        z=z,
        z_unit=z_unit,
        planar=planar,
    )
    requirements = MethodRequirements(is_unlabeled=user_labels.is_missing)
    dataset = build_indexed_rows(frame, options, requirements).dataset
    return Clustering(assign_user_labels(dataset, user_labels))
