"""The Monte Carlo test of DBSCAN's clusters against the largest in layers with no pattern."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from geogroup.algorithms.arrays.groups import sum_by_group
from geogroup.algorithms.arrays.types import Coords, FloatArray
from geogroup.algorithms.arrays.vectors import compute_bounds
from geogroup.algorithms.density.time_encoding import encode_times
from geogroup.algorithms.statistics.cluster_sizes import (
    DbscanOptions,
    SimulatedRows,
    simulate_max_sizes,
)
from geogroup.algorithms.statistics.monte_carlo import compute_p_values, get_max_rank
from geogroup.distance.dataset import Dataset, IndexedRows
from geogroup.errors import InputError, emit_warning, format_count
from geogroup.inference.null_models import (
    LocationSampler,
    create_area_sampler,
    create_background_sampler,
    create_null_model,
)
from geogroup.inference.study_area import estimate_study_area
from geogroup.inputs.boundary import parse_boundary
from geogroup.inputs.frames import Layer, to_geodataframe
from geogroup.inputs.rows import parse_layer
from geogroup.inputs.statistics.options import SimulationOptions
from geogroup.layers.clip_region import build_clip_region
from geogroup.layers.point_location import find_points_within
from geogroup.models.assignment import ClusterAssignment
from geogroup.models.base import get_subset_value
from geogroup.models.dbscan import DbscanModel
from geogroup.models.subsets import format_per_value, name_per_value_in_errors

# Rows times simulations: about a quarter of an hour on two cores.
MAX_SIMULATED_ROWS = 5e9
# With a larger fraction of the rows outside it, a study area cannot be that of the layer.
_MAX_OUTSIDE_FRACTION = 0.2
_EXTENT_MARGIN = 0.05
_MAX_NULL_CLUSTER_FRACTION = 0.2


def filter_significant_clusters(
    assignment: ClusterAssignment,
    study_area: Any,
    background: Layer | None,
    options: SimulationOptions,
) -> ClusterAssignment:
    """Return the clusters whose p-value is at most ``alpha``, with those p-values."""
    model, dataset = _require_spatial_dbscan(assignment), assignment.dataset
    _check_size(len(assignment.codes), options.n_simulations)
    sampler = None
    if study_area is not None and background is not None:
        raise InputError("study_area and background are different null models. Omit one of them.")
    if background is not None:
        null_model, sampler = "background", _sample_background(dataset, background)
    elif study_area is not None:
        null_model, sampler = "study area", _sample_study_area(dataset, study_area)
    else:
        null_model = "concave hull" if dataset.rows.timeline is None else "permuted times"

    sizes = sum_by_group(assignment.codes, len(assignment.names), dataset.rows.weights)
    p_values = np.ones(len(sizes))
    for subset in IndexedRows.from_dataset(dataset).split_by_per():
        codes = assignment.codes[subset.members]
        if len(clusters := np.unique(codes[codes >= 0])) == 0:
            continue
        if null_model == "concave hull":
            sampler = _sample_concave_hull(subset)
        elif sampler is not None and dataset.rows.per is not None:
            _warn_if_regional(subset, sampler, null_model)
        radius = subset.metric.to_chord(get_subset_value(model.eps, subset))
        max_sizes = simulate_max_sizes(
            create_null_model(_get_observed_rows(subset), sampler),
            subset.row_count,
            DbscanOptions(radius, get_subset_value(model.min_samples, subset), model.border),
            options.n_simulations,
            options.random_state,
        )
        p_values[clusters] = compute_p_values(sizes[clusters], max_sizes)
        if p_values[clusters].min() > options.alpha:
            _warn_if_merged(subset, max_sizes)

    max_rank = get_max_rank(options.alpha, options.n_simulations)
    tested = replace(assignment, cluster_values={"p_value": p_values})
    tested = tested.select_clusters(p_values <= max_rank / (options.n_simulations + 1))
    return replace(
        tested,
        model=replace(model, null_model=null_model, **options._asdict()),
        names=pd.RangeIndex(len(tested.names), name="cluster"),
        row_values={"is_core": tested.row_values["is_core"] & (tested.codes >= 0)},
    )


def _require_spatial_dbscan(assignment: ClusterAssignment) -> DbscanModel:
    if not isinstance(assignment.model, DbscanModel):
        raise InputError(
            f"test_significance() requires a result of dbscan(), not of {assignment.model.name}(). "
            "Only at a fixed density is a cluster's size evidence of a hot spot. Use "
            "layer.group.dbscan(eps, min_samples=...), or find_hotspots()."
        )
    if assignment.metric.get_features() is not None:
        raise InputError(
            "test_significance() simulates locations, but this result clusters columns. Cluster "
            "without columns, or test a column with find_hotspots(values=...)."
        )
    if assignment.metric is not assignment.dataset.spatial_metric:
        raise InputError(
            "test_significance() simulates points on the ground, but this result measures lines, "
            "polygons or z. Cluster layer.centroid, without z."
        )
    return assignment.model


def _check_size(row_count: int, n_simulations: int) -> None:
    if row_count * n_simulations > MAX_SIMULATED_ROWS:
        raise InputError(
            f"n_simulations={n_simulations:,} of {row_count:,} rows exceeds the limit of "
            f"{MAX_SIMULATED_ROWS:.0e} simulated rows. Use n_simulations="
            f"{int(MAX_SIMULATED_ROWS // row_count)} or fewer, or find_hotspots()."
        )


def _get_observed_rows(subset: IndexedRows) -> SimulatedRows:
    rows, times = subset.dataset.rows, None
    if rows.timeline is not None:
        ticks = rows.select_valid(rows.timeline.ticks)[subset.members]
        times = encode_times(ticks, rows.timeline.window)
    return SimulatedRows(subset.coords, subset.weights, times)


def _sample_concave_hull(subset: IndexedRows) -> LocationSampler:
    points = subset.dataset.points.select_points(subset.members)
    points = replace(points, bounds=compute_bounds(points.x, points.y))
    with name_per_value_in_errors(subset.dataset.rows, subset.per_code):
        region = estimate_study_area(points, "study_area", is_tight=True)
    return create_area_sampler(region, subset.dataset.spatial_metric)


def _sample_study_area(dataset: Dataset, study_area: Any) -> LocationSampler:
    points = dataset.points
    boundary = parse_boundary(study_area, dataset.rows.frame.crs, "study_area")
    assert boundary is not None
    region = build_clip_region(boundary, points, dataset.surface.georeference)
    outside_count = int((~find_points_within(region, points.x, points.y)).sum())
    description = f"study_area misses {format_count(outside_count, 'row')} of {len(points.x):,}."
    if outside_count > _MAX_OUTSIDE_FRACTION * len(points.x) or region.is_empty:
        raise InputError(
            f"{description} Check its CRS, use an area that contains the rows, or cluster only "
            "those within it with layer.clip(study_area)."
        )
    if outside_count:
        emit_warning(f"{description} They are simulated within it, which raises the p-values.")
    return create_area_sampler(region, dataset.spatial_metric)


def _sample_background(dataset: Dataset, background: Layer) -> LocationSampler:
    metric, frame = dataset.spatial_metric, to_geodataframe(background, "background")
    try:
        layer = parse_layer(frame)
    except InputError as error:
        raise InputError(f"In background: {error} For polygons, use study_area.") from None
    _, points = metric.reproject_layer(layer, "background")
    per_codes = dataset.rows.get_per_codes()
    row_count = (
        len(dataset.points.x) if per_codes is None else np.bincount(per_codes).max(initial=0)
    )
    if len(points.x) < row_count:
        raise InputError(
            f"background has {format_count(len(points.x), 'point')}, but each simulation samples "
            f"{row_count:,} of them without replacement. Use a larger layer, such as all events or "
            "all addresses, or use study_area."
        )
    coords = metric.surface.to_coords(points.x, points.y)
    if row_count and _measure_coverage(coords, metric.compute_coords()) < 1 - _MAX_OUTSIDE_FRACTION:
        raise InputError(
            f"Over {_MAX_OUTSIDE_FRACTION:.0%} of the clustered rows are outside the extent of "
            "background. Check its CRS, or use a layer of the same area."
        )
    return create_background_sampler(coords)


def _measure_coverage(first: Coords, second: Coords) -> float:
    """Return the fraction of the ``second`` points in or near the box of the ``first``."""
    lower, upper = np.min(first, axis=1), np.max(first, axis=1)
    margin = _EXTENT_MARGIN * (upper - lower).max()
    is_inside = (lower - margin <= np.array(second).T) & (upper + margin >= np.array(second).T)
    return float(is_inside.all(axis=1).mean())


def _warn_if_regional(subset: IndexedRows, sampler: LocationSampler, null_model: str) -> None:
    """Warn if a value of ``per`` is a region, whose rows are simulated in all regions."""
    coverage = _measure_coverage(
        subset.coords, sampler(np.random.default_rng(0), (1, subset.row_count))
    )
    if coverage < 0.5:
        value = format_per_value(subset.dataset.rows, subset.per_code)
        emit_warning(
            f"The rows of the value {value} of per extend over only {coverage:.0%} of the "
            f"{null_model}, but are simulated in all of it, so their clusters are easily "
            "significant. If the values are regions, test each one's rows with its own "
            f"{null_model}."
        )


def _warn_if_merged(subset: IndexedRows, max_sizes: FloatArray) -> None:
    total_size = subset.row_count if subset.weights is None else subset.weights.sum()
    if (fraction := np.median(max_sizes) / total_size) > _MAX_NULL_CLUSTER_FRACTION:
        emit_warning(
            "No cluster is significant, but the test has little power: with no pattern, one "
            f"cluster typically contains {fraction:.0%} of the rows. Use a smaller eps or a larger "
            "min_samples."
        )
