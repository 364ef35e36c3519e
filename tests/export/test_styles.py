"""QGIS styles in GeoPackages. checks/qgis_styles.py renders them in QGIS itself."""

from xml.etree import ElementTree

import pytest
from geopackage_helpers import run_query
from helpers import OFFSET, UTM, make_hot_spots, make_point_layer

from geogroup import InputError, compare_grids, to_geopackage


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.gpkg"


def read_renderers(path):
    """Return the renderer element of the default style of element layer."""
    rows = run_query(
        path,
        "SELECT f_table_name, styleQML FROM layer_styles"
        " WHERE useAsDefault AND f_table_schema = ''",
    )
    return {name: ElementTree.fromstring(qml).find("renderer-v2") for name, qml in rows}


def get_category_colors(renderer):
    """Return the RGB colour for element value that a category matches."""
    symbol_colors = {
        symbol.get("name"): symbol.find(".//Option[@name='color']").get("value").split(",")[:3]
        for symbol in renderer.iter("symbol")
    }
    return {
        value.get("value"): list(map(int, symbol_colors[category.get("symbol")]))
        for category in renderer.iter("category")
        for value in list(category) or [category]
        if value.get("value")
    }


@pytest.mark.parametrize("n_clusters", [7, 300])
def test_cluster_colors_match_result_in_every_layer(path, n_clusters):
    result = make_point_layer(make_hot_spots(2000) + OFFSET, UTM).group.kmeans(n_clusters)
    result.to_geopackage(path)
    to_geopackage(path, {"subset": result.hulls("territory").query("cluster > 3")})
    expected = {
        str(label): list(bytes.fromhex(color[1:])) for label, color in result.colors.items()
    }
    actual = {
        name: get_category_colors(renderer) for name, renderer in read_renderers(path).items()
    }
    assert actual["points"] == actual["hulls"] == actual["centers"] == expected
    assert actual["subset"] == {label: rgb for label, rgb in expected.items() if int(label) > 3}


@pytest.mark.parametrize("size", [5, 100, 1e5])
def test_every_cell_is_in_exactly_one_class(path, size):
    grid = make_point_layer(make_hot_spots(3000) + 5000).group.grid(size, keep_empty=size > 5)
    to_geopackage(path, {"grid": grid})
    ranges = [
        (float(element.get("lower")), float(element.get("upper")))
        for element in read_renderers(path)["grid"].iter("range")
    ]
    assert (sum(grid["count"].between(*bounds) for bounds in ranges) == 1).all()
    assert len(ranges) >= min(grid["count"].nunique(), 3)


def test_edited_labels_have_distinct_colors(path):
    hulls = make_point_layer(make_hot_spots(200)).group.kmeans(3).hulls()
    layers = {
        "original": hulls,
        "indexed": hulls.set_index("cluster"),
        "floats": hulls.assign(cluster=hulls["cluster"] * 1.0),
        "named": hulls.assign(cluster=["north", "south", "west"]),
        "lists": hulls.assign(cluster=[[1], [2], [3]]),
    }
    to_geopackage(path, layers)
    actual = {
        name: get_category_colors(renderer) for name, renderer in read_renderers(path).items()
    }
    assert actual["original"] == actual["indexed"]
    assert actual["original"].items() <= actual["floats"].items()
    assert all(len(set(map(tuple, actual[name].values()))) == 3 for name in layers)


def test_special_characters_in_names_and_labels_are_escaped(path):
    labels = ["<b>", "${x}", "O'Neil & Co", '"]]>']
    points = make_point_layer(make_hot_spots(40), **{'a "b"': labels * 10})
    points.group.by('a "b"').to_geopackage(path, prefix="it's ")
    renderer = read_renderers(path)["it's hulls"]
    assert renderer.get("attr") == '"a ""b"""'
    assert set(get_category_colors(renderer)) == set(labels)


def test_overwrite_replaces_geogroup_styles_and_keeps_user_styles(path):
    points = make_point_layer(make_hot_spots(100))
    points.group.kmeans(3).to_geopackage(path)
    run_query(
        path,
        "UPDATE layer_styles SET styleName = 'custom', styleQML = '<qgis/>'"
        " WHERE f_table_name = 'hulls'",
    )
    points.group.kmeans(4).to_geopackage(path, overwrite=True)
    to_geopackage(path, {"centers": points}, overwrite=True)
    actual = run_query(path, "SELECT f_table_name, styleName, useAsDefault FROM layer_styles")
    expected = [("hulls", "custom", 1), ("hulls", "geogroup", 0), ("points", "geogroup", 1)]
    assert sorted(actual) == expected
    assert len(get_category_colors(read_renderers(path)["points"])) == 4
    with pytest.raises(InputError, match="reserves"):
        to_geopackage(path, {"Layer_Styles": points}, overwrite=True)


def test_hot_is_red_and_cold_is_blue(path):
    layer = make_point_layer(make_hot_spots(2000) + OFFSET, UTM, day=[*range(4)] * 500)
    spots = layer.group.dbscan(30)
    layers = {
        "cells": layer.group.find_hotspots(200, clip=layer.total_bounds),
        "points": spots.points.group.find_hotspots(values="is_core"),
        "trends": layer.group.find_hotspots(200, clip=layer.total_bounds, time="day", time_step=1),
        "status": spots.compare_clusters(layer[:500].group.dbscan(30)),
        "density": layer.group.estimate_density(50),
    }
    to_geopackage(path, layers)
    renderers = read_renderers(path)
    colors = {name: get_category_colors(renderer) for name, renderer in renderers.items()}
    for name, symbol_type in (("cells", "fill"), ("points", "marker")):
        hot_red, _, hot_blue = colors[name]["hot"]
        cold_red, _, cold_blue = colors[name]["cold"]
        assert hot_red > 2 * hot_blue and cold_blue > 2 * cold_red
        assert renderers[name].find(".//symbol").get("type") == symbol_type
    assert set(layers["trends"]["trend"].dropna()) <= colors["trends"].keys()
    assert colors["status"].keys() == {"new", "persistent", "disappeared"}
    assert colors["density"].keys() >= {"0.5", "0.95"}
    inner, outer = (int(item.get("pass")) for item in renderers["density"].iter("layer"))
    assert inner > outer


def test_each_change_is_in_one_class_of_its_sign(path):
    grids = [make_point_layer(make_hot_spots(2000, seed)).group.grid(100) for seed in (0, 1)]
    change = compare_grids(*grids)
    to_geopackage(path, {"change": change})
    renderer = read_renderers(path)["change"]
    colors = [
        item.get("value").split(",") for item in renderer.iterfind(".//Option[@name='color']")
    ]
    for value in change["count_change"].unique():
        ((red, _, blue, _),) = (
            map(int, color)
            for item, color in zip(renderer.iter("range"), colors, strict=True)
            if float(item.get("lower")) < value < float(item.get("upper"))
        )
        assert (red > blue, red < blue) == (value > 0, value < 0)
