"""A layer's QGIS style as QML: by cluster colour, or by the classes of its theme."""

import base64
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import pandas as pd
from shapely import GeometryType

from geogroup.export.fields import Field
from geogroup.export.sql import quote_identifier
from geogroup.export.staging import ExportLayer
from geogroup.export.summary import find_style_column, split_frame
from geogroup.export.values import BINARY, DATETIME, NUMERIC_TYPES, convert_values
from geogroup.layers import themes
from geogroup.layers.colors import PALETTE, RGB, get_attached_colors
from geogroup.layers.metadata import get_layer_info

# With more clusters than this, the legend has one category per colour instead of per cluster.
_MAX_CATEGORY_COUNT = 200
# Grids with at least this many cells are drawn without outlines.
_OUTLINE_CELL_LIMIT = 3000
_NOISE_COLOR_INDEX = -1
_POLYGON_TYPES = {GeometryType.POLYGON, GeometryType.MULTIPOLYGON}
_LINE_TYPES = {GeometryType.LINESTRING, GeometryType.MULTILINESTRING}
_INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


class _Symbol(NamedTuple):
    """A QGIS symbol with one simple symbol layer."""

    type: str  # "fill", "line" or "marker"
    properties: dict[str, Any]


class _Category(NamedTuple):
    """A legend entry of a categorised renderer."""

    values: list[str]  # the field values that it matches, as text
    label: str
    color_index: int  # into RGB


class _Entry(NamedTuple):
    """A category with its symbol. QGIS draws higher levels over lower ones."""

    values: list[str]
    label: str
    symbol: _Symbol
    level: int


def build_qml(layer: ExportLayer) -> str | None:
    """Return the style of a layer that geogroup made, or None if no style applies."""
    meta = layer.source.meta
    summary = layer.summary
    schema = layer.schema
    columns, _ = split_frame(meta, meta)
    index = find_style_column(meta, columns)
    if index is None or index not in schema.fields or schema.geometry_type is None:
        return None
    field = schema.fields[index]
    values = list(summary.style_values.values())
    label_column, colors = get_attached_colors(meta)
    has_polygons = "Polygon" in schema.geometry_type or bool(
        summary.geometry_types & _POLYGON_TYPES
    )

    root = Element("qgis", version="3.22.0", styleCategories="Symbology")
    has_lines = bool(summary.geometry_types & _LINE_TYPES)
    symbol_type = "fill" if has_polygons else "line" if has_lines else "marker"
    if label_column is None:
        info = get_layer_info(meta)
        if info is None or not _add_theme(
            root, info.style, field, values, symbol_type, summary.row_count
        ):
            return None
    else:
        create_symbol: Callable[[int], _Symbol]
        has_row_per_cluster = "count" in meta and len(values) == summary.row_count
        if has_polygons and has_row_per_cluster:
            create_symbol = _create_fill_symbol
        elif has_polygons or has_lines:
            create_symbol = partial(_create_member_symbol, symbol_type, summary.row_count)
        elif has_row_per_cluster:
            create_symbol = _create_center_symbol
        else:
            create_symbol = partial(_create_point_symbol, summary.row_count)
        entries = [
            # Clusters are drawn over noise.
            _Entry(texts, label, create_symbol(color_index), level=int(color_index >= 0))
            for texts, label, color_index in _build_categories(
                summary.style_values, field.type, colors
            )
        ]
        _add_categorized_renderer(root, field, entries)
    return _INVALID_XML_CHARACTERS.sub("\ufffd", tostring(root, encoding="unicode"))


def _add_theme(
    root: Element,
    style: str,
    field: Field,
    values: list[Any],
    symbol_type: str,
    row_count: int,
) -> bool:
    """Add the renderer of ``style``, or return False if a user's edits have made it unsuitable."""
    create_symbol = partial(_create_themed_symbol, symbol_type, row_count)
    if style in themes.CATEGORIES:
        categories = themes.CATEGORIES[style]
    elif field.type not in NUMERIC_TYPES:
        return False
    elif style == "isopleth":
        categories = themes.list_isopleth_categories(values)
    else:
        numbers = np.array(values, float)
        list_ranges = (
            themes.list_change_ranges if style == "diverging" else themes.list_count_ranges
        )
        if symbol_type != "fill" or (style != "diverging" and numbers.min(initial=0) < 0):
            return False
        _add_graduated_renderer(root, field.name, list_ranges(numbers), create_symbol)
        return True
    entries = [
        _Entry(
            [""] if value is None else _format_category_values(value, field.type),
            label,
            create_symbol(color),
            level=len(categories) - index,
        )
        for index, (value, label, color) in enumerate(categories)
    ]
    _add_categorized_renderer(root, field, entries)
    return True


def _build_categories(
    labels: dict[str, Any], field_type: str, colors: dict[str, int]
) -> list[_Category]:
    """Return the categories in the order of the stored values, and last a category for noise.

    ``labels`` and ``colors`` are keyed by a label's text. Labels that are missing from ``colors``,
    because a user has edited them, cycle through the palette.
    """
    stored_values = convert_values(pd.Series(list(labels.values()), dtype=object), field_type)
    sorted_labels = sorted(zip(stored_values.to_pylist(), labels, strict=True))
    categories = []
    for index, (value, text) in enumerate(sorted_labels):
        if text in ("-1", "-1.0") and text not in colors:
            continue
        fallback_color = colors.get(text.removesuffix(".0"), index % len(PALETTE))
        values = _format_category_values(value, field_type)
        categories.append(_Category(values, text, colors.get(text, fallback_color)))
    if len(categories) > _MAX_CATEGORY_COUNT:
        groups = [
            [category for category in categories if category.color_index == color_index]
            for color_index in range(len(PALETTE))
        ]
        categories = [_merge_categories(group) for group in groups if group]
    # In QGIS, the empty value matches all values that no other category matches.
    return [*categories, _Category([""], "noise or other", _NOISE_COLOR_INDEX)]


def _merge_categories(categories: list[_Category]) -> _Category:
    """Return one category that matches the values of ``categories``, which have one colour."""
    values = [value for category in categories for value in category.values]
    label = f"{categories[0].label} and {len(categories) - 1:,} more"
    return _Category(values, label, categories[0].color_index)


def _format_category_values(value: Any, field_type: str) -> list[str]:
    """Return every text that QGIS may convert a stored value to, since it compares the text."""
    if isinstance(value, bool):
        return [str(value).lower()]
    if isinstance(value, float):
        scientific = np.format_float_scientific(value, trim="-", exp_digits=2)
        return [np.format_float_positional(value, trim="-"), scientific]
    if field_type == DATETIME:
        return [value.removesuffix("Z"), f"{value.removesuffix('Z')}Z"]
    if field_type == BINARY:
        return [base64.b64encode(value).decode()]
    return [str(value)]


def _add_categorized_renderer(root: Element, field: Field, entries: list[_Entry]) -> None:
    quoted_name = quote_identifier(field.name)  # QGIS could parse a plain name as an expression
    expression = f"to_base64({quoted_name})" if field.type == BINARY else quoted_name
    renderer = SubElement(
        root, "renderer-v2", type="categorizedSymbol", attr=expression, symbollevels="1"
    )
    categories_element = SubElement(renderer, "categories")
    symbols_element = SubElement(renderer, "symbols")
    for index, (values, label, symbol, level) in enumerate(entries):
        element = SubElement(
            categories_element, "category", symbol=str(index), label=label, render="true"
        )
        if len(values) == 1:
            element.set("value", values[0])
        else:
            element.extend([Element("val", value=value) for value in values])
        _add_symbol(symbols_element, index, symbol, level)


def _create_fill_symbol(color_index: int) -> _Symbol:
    properties = {
        "color": _format_rgba(RGB[color_index], alpha=90),
        "outline_color": _format_rgba(RGB[color_index]),
        "outline_width": 0.4,
    }
    return _Symbol("fill", properties)


def _create_member_symbol(symbol_type: str, row_count: int, color_index: int) -> _Symbol:
    """Return the symbol of a clustered line or polygon."""
    red, green, blue = RGB[color_index].tolist()
    return _create_themed_symbol(symbol_type, row_count, (red, green, blue, 200))


def _create_point_symbol(row_count: int, color_index: int) -> _Symbol:
    """Return a marker whose size decreases with ``row_count``, and is smaller for noise."""
    size = np.clip(6 * max(row_count, 1) ** -0.2, 0.5, 2) * (0.7 if color_index < 0 else 1)
    properties = {
        "color": _format_rgba(RGB[color_index]),
        "size": f"{size:.2f}",
        "outline_style": "no",
    }
    return _Symbol("marker", properties)


def _create_center_symbol(color_index: int) -> _Symbol:
    properties = {
        "color": _format_rgba(RGB[color_index]),
        "name": "diamond",
        "size": 4,
        "outline_width": 0.3,
    }
    return _Symbol("marker", properties)


def _create_themed_symbol(symbol_type: str, row_count: int, color: themes.Rgba) -> _Symbol:
    *rgb, alpha = color
    if symbol_type == "fill":
        outline = {
            "outline_color": "150,150,150,110",
            "outline_width": 0.1,
            "outline_style": "solid" if row_count < _OUTLINE_CELL_LIMIT else "no",
        }
        return _Symbol("fill", {"color": _format_rgba(rgb, alpha), **outline})
    if symbol_type == "line":
        return _Symbol("line", {"line_color": _format_rgba(rgb), "line_width": 0.6})
    return _Symbol(
        "marker", _create_point_symbol(row_count, 0).properties | {"color": _format_rgba(rgb)}
    )


def _add_graduated_renderer(
    root: Element,
    field_name: str,
    ranges: list[themes.Range],
    create_symbol: Callable[[themes.Rgba], _Symbol],
) -> None:
    renderer = SubElement(root, "renderer-v2", type="graduatedSymbol", attr=field_name)
    ranges_element = SubElement(renderer, "ranges")
    symbols_element = SubElement(renderer, "symbols")
    for index, (lower, upper, label, color) in enumerate(ranges):
        bounds = {"lower": str(lower - 0.5), "upper": str(upper + 0.5)}
        SubElement(ranges_element, "range", bounds, symbol=str(index), label=label, render="true")
        _add_symbol(symbols_element, index, create_symbol(color))


def _add_symbol(parent: Element, index: int, symbol: _Symbol, level: int = 0) -> None:
    """Add ``symbol`` under the name ``index``."""
    element = SubElement(parent, "symbol", name=str(index), type=symbol.type, alpha="1")
    attributes = {"class": f"Simple{symbol.type.title()}", "pass": str(level), "enabled": "1"}
    options = SubElement(SubElement(element, "layer", attributes), "Option", type="Map")
    for name, value in symbol.properties.items():
        SubElement(options, "Option", name=name, type="QString", value=str(value))


def _format_rgba(rgb: Any, alpha: int = 255) -> str:
    return ",".join(str(int(channel)) for channel in (*rgb, alpha))
