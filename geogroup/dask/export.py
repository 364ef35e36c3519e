"""Adapts a Dask layer to the GeoPackage writer, which fetches partitions in batches."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import geopandas as gpd
from dask.dataframe.io.parquet.core import NONE_LABEL
from dask.dataframe.utils import make_meta

from geogroup.dask.inputs.source import restore_geometry
from geogroup.dask.runtime.partitions import Partition, list_partitions
from geogroup.dask.runtime.tasks import broadcast_value, compute_blocks
from geogroup.export.summary import PartitionedLayer

# The client holds this many converted partitions, and encodes their pages itself.
_PARTITIONS_PER_FETCH = 2

type Transform = Callable[[gpd.GeoDataFrame], Any]


def to_partitioned_layer(layer: Any, prepare: Transform | None = None) -> PartitionedLayer:
    """Wrap a Dask GeoDataFrame without computing it. ``prepare`` is applied to each partition."""
    meta = make_meta(layer).copy()
    if meta.index.names == [NONE_LABEL]:  # how Dask stores an unnamed index in Parquet
        meta = meta.rename_axis(None)
    map_partitions = partial(_map_partitions, list_partitions(layer.optimize()), meta, prepare)
    return PartitionedLayer(meta if prepare is None else prepare(meta), map_partitions)


def _map_partitions(
    partitions: list[Partition],
    meta: gpd.GeoDataFrame,
    prepare: Transform | None,
    function: Transform,
) -> Iterator[Any]:
    arguments = [broadcast_value(value) for value in (meta, prepare, function)]
    for group in itertools.batched(partitions, _PARTITIONS_PER_FETCH, strict=False):
        tasks = [partition.create_task(_transform_partition, *arguments) for partition in group]
        yield from compute_blocks(tasks)


def _transform_partition(
    partition: Any, meta: gpd.GeoDataFrame, prepare: Transform | None, function: Transform
) -> Any:
    partition = restore_geometry(partition, meta)
    return function(partition if prepare is None else prepare(partition))
