"""Conversion of a layer and the options that all methods share to its indexed rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np

from geogroup.algorithms.arrays.types import BoolArray
from geogroup.algorithms.manifold.diffusion import DiffusionOptions
from geogroup.algorithms.runtime.background import start_background_process
from geogroup.distance.dataset import Dataset, IndexedRows
from geogroup.distance.features import convert_scaled_length, count_dimensions, fit_feature_metric
from geogroup.distance.heights import HeightMetric
from geogroup.distance.size_limits import InputSize
from geogroup.errors import InputError
from geogroup.inputs.columns import PerRow
from geogroup.inputs.features import FeatureMatrix, parse_embed, parse_features
from geogroup.inputs.frames import Layer, copy_frame, to_geodataframe
from geogroup.inputs.geometry import has_only_points
from geogroup.inputs.heights import parse_heights
from geogroup.inputs.labels import parse_classes
from geogroup.inputs.lengths import Length
from geogroup.inputs.rows import PointLayer, RowRequirements, parse_layer
from geogroup.inputs.times import parse_timeline


@dataclass(frozen=True, kw_only=True, eq=False)
class SharedOptions:
    """The options that select a call's rows and metric, before validation."""

    weights: PerRow | None = None
    per: PerRow | None = None
    time: PerRow | None = None
    time_eps: Any = None
    columns: Any = None
    scale: str | None = "auto"
    location_weight: float = 0
    embed: Any = None
    planar: bool | None = None
    z: Any = None
    z_unit: str | None = None

    def is_same_as(self, other: SharedOptions) -> bool:
        """Return whether each option is the same object, or an equal string or number."""
        return all(
            _is_same_value(value, getattr(other, name)) for name, value in vars(self).items()
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class MethodRequirements:
    """The requirements of one clustering call on its input."""

    n_clusters: int | None = None  # sets the default size of an embedding
    length: Length | None = None  # its unit is checked before any embedding is computed
    check_size: Callable[[InputSize], None] | None = None  # also runs before the embedding
    requires_point: bool = False  # even if only columns are measured
    is_unlabeled: BoolArray | None = None  # additional rows to exclude
    uses_minimum_distance: bool = False  # between lines and polygons, instead of their centroids
    keeps_frame: bool = True  # in a result, which needs its own copy


class _CacheEntry(NamedTuple):
    options: SharedOptions
    diffusion: DiffusionOptions | None
    requires_point: bool
    uses_minimum_distance: bool
    size: InputSize
    indexed: IndexedRows


@dataclass
class IndexCache:
    """The ``layer`` argument of a sweep's trials, which share one index if their options match."""

    frame: gpd.GeoDataFrame
    entries: list[_CacheEntry] = field(default_factory=list)


_NO_REQUIREMENTS = MethodRequirements()


def build_indexed_rows(
    layer: Layer | IndexCache,
    options: SharedOptions,
    requirements: MethodRequirements = _NO_REQUIREMENTS,
) -> IndexedRows:
    """Select the valid rows and the metric. Later edits to the layer do not affect the result."""
    diffusion, scale = parse_embed(options.embed, options.scale, requirements.n_clusters)
    if requirements.length is not None and options.columns is not None:
        convert_scaled_length(requirements.length)  # rejects a unit
    index_cache = layer if isinstance(layer, IndexCache) else IndexCache(to_geodataframe(layer))
    requires_point = requirements.requires_point
    uses_minimum_distance = requirements.uses_minimum_distance
    check_size = requirements.check_size or (lambda _: None)
    for entry in index_cache.entries:
        if (
            entry.diffusion == diffusion
            and entry.requires_point == requires_point
            and (
                entry.uses_minimum_distance == uses_minimum_distance
                or entry.indexed.dataset.points.geometries is None
            )
            and entry.options.is_same_as(options)
        ):
            check_size(entry.size)
            return entry.indexed

    frame = index_cache.frame
    features = parse_features(frame, options.columns, scale, options.location_weight, diffusion)
    heights = parse_heights(frame, options.z, options.z_unit)
    if heights is not None:
        _check_heights_supported(options, requirements, frame)
    row_requirements = RowRequirements(
        features=features,
        is_unlabeled=requirements.is_unlabeled,
        per=None if options.per is None else parse_classes(frame, "per", options.per),
        timeline=parse_timeline(frame, options.time, options.time_eps),
        requires_point=requires_point,
        heights=heights,
        accepts_geometries=True,
    )
    rows, points = parse_layer(frame, options.weights, row_requirements)
    if requirements.keeps_frame:
        rows = replace(rows, frame=copy_frame(frame))
    dataset = Dataset.from_layer(PointLayer(rows, points), options.planar)
    size = _measure_size(dataset, features)
    check_size(size)
    start_background_process(["precompile", "--background", dataset.spatial_metric.name])
    if features is not None:
        metric = fit_feature_metric(rows, dataset.spatial_metric, features)
        dataset = replace(dataset, metric=metric)
    elif heights is not None:
        heights = heights._replace(values=rows.select_valid(heights.values))
        dataset = replace(dataset, metric=HeightMetric(dataset.spatial_metric, heights))
    elif uses_minimum_distance and points.geometries is not None:
        dataset = dataset.to_minimum_distance()
    indexed = IndexedRows.from_dataset(dataset)
    index_cache.entries.append(
        _CacheEntry(options, diffusion, requires_point, uses_minimum_distance, size, indexed)
    )
    return indexed


def _check_heights_supported(
    options: SharedOptions, requirements: MethodRequirements, frame: gpd.GeoDataFrame
) -> None:
    if options.columns is not None:
        raise InputError(
            "z is part of the distance between locations, but columns replaces that distance. "
            "Omit z, and add the height to columns."
        )
    if requirements.requires_point:
        raise InputError(
            "z is not supported with contiguous=True, because adjacency is two-dimensional. Omit "
            "z, and pass the height as columns."
        )
    if requirements.uses_minimum_distance and not has_only_points(np.asarray(frame.geometry.array)):
        raise InputError(
            "z requires points for this call, because the minimum distance between lines and "
            "polygons is two-dimensional. Omit z, or use layer.set_geometry(layer.centroid)."
        )


def _is_same_value(first: object, second: object) -> bool:
    if first is second:
        return True
    return isinstance(first, str | float) and type(second) is type(first) and first == second


def _measure_size(dataset: Dataset, features: FeatureMatrix | None) -> InputSize:
    """Return the size of the largest subset that is clustered at once."""
    row_count = len(dataset.points.x)
    if (per_codes := dataset.rows.get_per_codes()) is not None:
        row_count = int(np.bincount(per_codes).max(initial=0))
    return InputSize(row_count, count_dimensions(dataset.spatial_metric, features))
