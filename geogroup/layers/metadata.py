"""The metadata in an output layer's ``attrs``, which is all that export knows of its origin."""

import json
from typing import Any, Literal, NamedTuple

import pandas as pd

COLORS_KEY = "geogroup_colors"
_INFO_KEY = "geogroup_layer"


class LayerInfo(NamedTuple):
    """The declaration of one type of output layer. Cluster colours are in ``colors.py``."""

    geometry_type: str  # cannot be inferred from a layer without rows
    style_column: str | None = None  # for a layer that is styled by a value, and not by cluster
    style: str = "graduated"  # or "diverging", "isopleth", or a key of ``themes.CATEGORIES``
    # Whether a cluster's ``count`` includes all its rows, or possibly only a subset.
    counts: Literal["complete", "partial"] | None = None


def attach_metadata(layer: pd.DataFrame, params: dict[str, Any], info: LayerInfo) -> None:
    """Store ``params``, and ``info`` as JSON, since pandas deep-copies attrs very often."""
    layer.attrs["geogroup"] = params
    layer.attrs.pop(COLORS_KEY, None)  # the layer can be a copy of an earlier result
    layer.attrs[_INFO_KEY] = json.dumps(info._asdict())


def get_layer_info(layer: pd.DataFrame) -> LayerInfo | None:
    """Return the attached ``LayerInfo``, or None for a layer that geogroup did not create."""
    if (text := layer.attrs.get(_INFO_KEY)) is not None:
        return LayerInfo(**json.loads(text))
    params = layer.attrs.get("geogroup")
    return None if params is None else _migrate_layer_info(params)


def _migrate_layer_info(params: dict[str, Any]) -> LayerInfo:
    """Release 4913b84 stored only ``params``, which survive in Parquet files and pickles."""
    if params.get("method") == "grid":
        return LayerInfo("Polygon", style_column="count")
    if "kind" not in params:
        return LayerInfo("Point")
    is_partial = params.get("clip") or params.get("method") == "by"
    return LayerInfo("Polygon", counts="partial" if is_partial else "complete")
