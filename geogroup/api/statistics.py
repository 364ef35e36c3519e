"""The public functions that test for hot spots."""

from typing import Any

import geopandas as gpd

from geogroup.api.indexing import IndexCache
from geogroup.api.sweeps import register_sweep_method
from geogroup.clustering import Clustering
from geogroup.distance.dataset import Dataset
from geogroup.errors import InputError, format_value
from geogroup.inputs.aggregations import Agg, parse_agg
from geogroup.inputs.boundary import parse_boundary
from geogroup.inputs.columns import PerRow
from geogroup.inputs.frames import Layer, copy_frame, to_geodataframe
from geogroup.inputs.grids import parse_grid_options, parse_output_options
from geogroup.inputs.lengths import LengthLike, parse_length
from geogroup.inputs.options import parse_seed, validate_bool
from geogroup.inputs.rows import RowRequirements, parse_layer
from geogroup.inputs.statistics.cases import parse_cases
from geogroup.inputs.statistics.options import parse_fraction, parse_simulation_options
from geogroup.inputs.statistics.time_steps import parse_time_steps
from geogroup.models.scan import WindowOptions, fit_scan
from geogroup.progress import with_call_options
lazy from geogroup.inference.hotspots import HotspotOptions, build_grid_hotspots
lazy from geogroup.inference.value_hotspots import build_value_hotspots


@register_sweep_method
@with_call_options
def scan_clusters(
    layer: Layer,
    cases: PerRow | None = None,
    *,
    population: PerRow | None = None,
    controls: PerRow | None = None,
    time: PerRow | None = None,
    time_step: Any = None,
    max_radius: LengthLike | None = None,
    max_population_fraction: float = 0.5,
    max_duration: Any = None,
    prospective: bool = False,
    n_simulations: int = 999,
    alpha: float = 0.05,
    random_state: int | None = 0,
    planar: bool | None = None,
) -> Clustering:
    """Find circles with significantly high rates of cases, by Kulldorff's scan statistic.

    Every location is the centre of circles of every radius. The p-values account for that search.
    Clusters share no location, and are numbered by decreasing log-likelihood ratio. Memory is
    linear in the number of rows. Time is quadratic in the number of locations, unless
    ``max_radius`` is set.

    Parameters
    ----------
    cases : column name, array or Series, optional
        The number of cases in each row. By default each row is one case. A boolean column marks
        cases and controls, which selects the Bernoulli model. Rows with zero cases are centres too.
    population : column name, array or Series, optional
        The population at risk, or the expected cases, in each row. This selects the Poisson model.
        With ``time``, each location needs a row for each step.
    controls : column name, array or Series, optional
        The number of controls in each row. This selects the Bernoulli model.
    time : column name, array or Series, optional
        The date, time or number of each row. Clusters then have a period too. Without a population
        or controls, this selects the space-time permutation model.
    time_step : Timedelta, str or number, optional
        The length of the steps of which periods consist, such as ``"7D"`` or ``"1 month"``. The
        default is one day, or 1 for integer times.
    max_radius : length, optional
        The maximum radius of a circle, such as ``"3 km"``.
    max_population_fraction : float
        The maximum fraction of the population in a circle. In the permutation model, it is the
        maximum fraction of the cases.
    max_duration : Timedelta, str or number, optional
        The maximum length of a period. The default is half of the layer's time span.
    prospective : bool
        Whether to scan only the periods that last to the latest time, to detect current outbreaks.
    n_simulations : int
        The number of Monte Carlo simulations. The smallest p-value is ``1 / (n_simulations + 1)``.
    alpha : float
        The largest p-value of a reported cluster. With 1, all clusters are reported.
    random_state : int or None
        The seed of the simulations. None draws a new one, which ``.params`` reports.
    planar : bool, optional
        This has the same meaning as in ``dbscan``.

    Returns
    -------
    Clustering
        Its ``summary()``, ``hulls()`` and ``centers()`` have ``observed``, ``expected``,
        ``relative_risk``, ``llr``, ``p_value``, ``radius_m`` and, with ``time``, ``start`` and
        ``end``. ``centers()`` are the centres of the circles.

    Examples
    --------
    >>> houses = geogroup.samples.load("houses")
    >>> clusters = houses.group.scan_clusters(houses["price"] > 60_000, n_simulations=99)
    >>> clusters.params["model"], bool(clusters.summary()["relative_risk"][0] > 1)
    ('bernoulli', True)
    """
    frame = layer.frame if isinstance(layer, IndexCache) else to_geodataframe(layer)
    simulation = parse_simulation_options(alpha, n_simulations, random_state)
    prospective = validate_bool("prospective", prospective)
    if time is None:
        _reject_options(
            "requires time. Pass the column of dates as time, or omit",
            time_step=time_step,
            max_duration=max_duration,
            prospective=prospective or None,
        )
    counts = parse_cases(frame, cases, population, controls, time is not None)
    steps = None if time is None else parse_time_steps(frame, time, time_step, prospective)
    options = WindowOptions(
        None if max_radius is None else parse_length("max_radius", max_radius, allow_zero=True),
        parse_fraction("max_population_fraction", max_population_fraction, 0.1),
        steps,
        max_duration,
        prospective,
    )
    # A row without cases or population is only a centre, so it needs no time.
    lacks_time = None if steps is None else (steps.codes < 0) & counts.find_rows_at_risk()
    requirements = RowRequirements(lacks_time=lacks_time, accepts_geometries=True)
    point_layer = parse_layer(copy_frame(frame), None, requirements)
    return Clustering(
        fit_scan(Dataset.from_layer(point_layer, planar), counts, options, simulation)
    )


@with_call_options
def find_hotspots(
    layer: Layer,
    size: LengthLike | None = None,
    *,
    values: PerRow | None = None,
    distance_band: LengthLike | None = None,
    time: PerRow | None = None,
    time_step: Any = None,
    alpha: float = 0.05,
    random_state: int | None = 0,
    shape: str | None = None,
    resolution: int | None = None,
    origin: tuple[float, float] | None = None,
    crs: Any = None,
    like: gpd.GeoDataFrame | None = None,
    clip: Any = None,
    keep_empty: bool = True,
    weights: PerRow | None = None,
    agg: Agg | None = None,
    mean_center: bool = False,
    min_count: int | None = None,
) -> gpd.GeoDataFrame:
    """Find significant hot and cold spots with Getis and Ord's Gi*, in a grid or in a column.

    In a grid, a hot spot is a cell whose neighbourhood has more points than a uniform density over
    the study area would give it. The p-values are two-sided, and hold for sparse counts and skewed
    values too. Time and memory are linear in the numbers of rows and cells.

    Parameters
    ----------
    size, shape, resolution, origin, crs, like, agg, mean_center
        These have the same meaning as in ``grid``.
    values : column name, array or Series, optional
        The numbers to test, against their permutations among the rows. The layer's own points,
        lines or polygons are then the units, and the options of a grid do not apply.
    distance_band : length, optional
        The maximum distance between the centres of neighbours. By default, neighbours are the
        units that touch. Points get the median distance to the eighth nearest location.
    time : column name, array or Series, optional
        The date, time or number of each row. This adds the column ``trend``.
    time_step : Timedelta, str or number, optional
        The length of the steps in which hot spots are found for ``trend``, such as ``"1 month"``.
        It is required with ``time``.
    alpha : float
        The false discovery rate: the expected fraction of the hot and cold spots that are false.
    random_state : int or None
        It is recorded with the parameters. The p-values are computed and not simulated, so they
        are the same for every seed.
    clip : polygon layer, polygon or (west, south, east, north), optional
        The study area, in which points could occur. Cells are clipped to it, and the expected count
        of a cell is proportional to its area. The default is the concave hull without outliers.
    keep_empty : bool
        Whether to return the empty cells. They take part in the test either way.
    weights : column name, array or Series, optional
        The weight of each row. The test is then on total weights, and a row moves as one event.
    min_count : int, optional
        Suppress the values of each cell that has at least one row but fewer than this number. Then
        every ``gi_z`` and ``p_value`` is missing, as they can reveal those. It requires ``clip``.

    Returns
    -------
    GeoDataFrame
        The columns of ``grid`` or, with ``values``, of the layer. Then follow ``gi_z``, ``p_value``
        and ``spot_type``, which is "hot", "cold" or missing. ``trend`` is "new", "intensifying",
        "persistent", "diminishing", "sporadic", "historical" or missing.

    Examples
    --------
    >>> incidents = geogroup.samples.load("incidents")
    >>> cells = incidents.group.find_hotspots("250 m", clip=incidents.total_bounds)
    >>> sorted(cells["spot_type"].dropna().unique())
    ['cold', 'hot']
    """
    frame = to_geodataframe(layer)
    band = None if distance_band is None else parse_length("distance_band", distance_band)
    options = HotspotOptions(
        band, None, parse_fraction("alpha", alpha, 0.05), parse_seed(random_state)
    )
    output = parse_output_options(keep_empty, mean_center, min_count)
    if values is not None:
        _reject_options(
            "applies to a grid, but with values the rows are the units. Omit values or",
            size=size,
            time=time,
            time_step=time_step,
            shape=shape,
            resolution=resolution,
            origin=origin,
            crs=crs,
            like=like,
            clip=clip,
            keep_empty=None if output.keep_empty else False,
            weights=weights,
            agg=agg,
            mean_center=output.mean_center or None,
            min_count=min_count,
        )
        return build_value_hotspots(frame, values, options)
    if (time is None) != (time_step is None):
        raise InputError(
            f"time={format_value(time)} and time_step={format_value(time_step)} must be set "
            'together. Pass both, as in time="date", time_step="1 month", or neither.'
        )
    if clip is None:
        _reject_options(
            "requires clip, because the default study area's vertices reveal the locations of "
            "rows. Pass clip, or omit",
            min_count=min_count,
        )
    grid = parse_grid_options(size, shape, resolution, origin, crs, like)
    boundary, aggregations = parse_boundary(clip, frame.crs), parse_agg(frame, agg)
    steps = (
        None
        if time is None
        else parse_time_steps(frame, time, time_step, aligns_to_end=True, merges_late_rows=True)
    )
    lacks_time = None if steps is None else steps.codes < 0
    point_layer = parse_layer(frame, weights, RowRequirements(lacks_time=lacks_time))
    options = options._replace(steps=steps)
    return build_grid_hotspots(point_layer, grid, boundary, output, aggregations, options)


def _reject_options(reason: str, **options: Any) -> None:
    """Reject the first of ``options`` that is not None. The message ends with its name."""
    for name, value in options.items():
        if value is not None:
            raise InputError(f"{name}={format_value(value)} {reason} {name}.")
