"""Write GeoPackages, validate them with GDAL, and render them to PNG files with QGIS.

It needs a Python with QGIS and GDAL, such as Debian's with python3-qgis and python3-gdal:

    python checks/qgis_styles.py DIRECTORY [--python /usr/bin/python3]
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path


def write_geopackages(output_directory):
    """Write the GeoPackages, and return the expected colour of each feature by file and layer.

    For the grid, return the count of each cell instead.
    """
    # Imported here, because QGIS's Python also runs this file and lacks geogroup.
    import numpy as np

    import geogroup
    from geogroup.layers.colors import COLORS, get_attached_colors

    incidents = geogroup.samples.load("incidents")
    cities = geogroup.samples.load("cities")
    special_labels = np.array(["<b>", "${x}", "a$b$", "O'Neil & Co", '"]]>', "{{ 1 }}"])
    incidents['a "b" + c'] = special_labels[incidents.group.kmeans(6).labels.to_numpy(int)]
    grid = incidents.group.grid("500 m", shape="hex", keep_empty=True)
    results = {
        "regions": grid.group.build_regions(7, weights="count", balanced=True),
        "lines": grid.boundary.group.kmeans(7),
        "spots": incidents.group.dbscan("200 m", min_samples=20),
        "many": cities.group.kmeans(400),
        "text": incidents.group.by('a "b" + c'),
        "flags": incidents.group.by(incidents.geometry.x > incidents.geometry.x.median()),
        "decimals": incidents.group.by(incidents.group.kmeans(4).labels.astype(float) * 500_000.0),
        "times": incidents.group.by(incidents["time"].dt.floor("90D").dt.tz_convert("US/Eastern")),
    }
    expected = {}
    for name, result in results.items():
        path = output_directory / f"{name}.gpkg"
        for _ in range(2):  # the second write merges
            result.to_geopackage(path, overwrite=True)
        for layer_name, layer in (
            ("points", result.points),
            ("hulls", result.hulls()),
            ("centers", result.centers()),
        ):
            column, colors = get_attached_colors(layer)
            feature_colors = [
                COLORS[colors.get(str(label), -1)] for label in layer[column].tolist()
            ]
            expected.setdefault(str(path), {})[layer_name] = feature_colors
    expected |= write_themed_layers(output_directory, incidents)
    geogroup.to_geopackage(output_directory / "grid.gpkg", {"grid": grid}, overwrite=True)
    return expected | {str(output_directory / "grid.gpkg"): {"grid": grid["count"].tolist()}}


def write_themed_layers(output_directory, incidents):
    """Write the layers that are styled by a value, and return their expected colours by file."""
    import geogroup
    from geogroup.layers import themes

    early, late = incidents[:2000], incidents[2000:]
    options = {"size": "300 m", "clip": incidents.total_bounds}
    before = early.group.grid("400 m")
    layers = {
        "hotspots": incidents.group.find_hotspots(**options),
        "trends": incidents.group.find_hotspots(**options, time="time", time_step="2 months"),
        "prices": geogroup.samples.load("houses").group.find_hotspots(values="price"),
        "status": late.group.dbscan("150 m").compare_clusters(early.group.dbscan("150 m")),
        "density": incidents.group.estimate_density("150 m", isopleths=[0.25, 0.5, 0.95]),
        "change": geogroup.compare_grids(late.group.grid(like=before), before),
    }
    expected = {}
    for name, layer in layers.items():
        path = output_directory / f"{name}.gpkg"
        geogroup.to_geopackage(path, {name: layer}, overwrite=True)
        values = layer[json.loads(layer.attrs["geogroup_layer"])["style_column"]]
        if name == "change":
            ranges = themes.list_change_ranges(values.to_numpy(float))
            colors = {n: item.color for item in ranges for n in range(item.lower, item.upper + 1)}
        else:
            categories = themes.CATEGORIES.get(values.name)
            categories = categories or themes.list_isopleth_categories(values.tolist())
            colors = {item.value: item.color for item in categories}
        feature_colors = [colors.get(value) or colors[None] for value in values]
        expected[str(path)] = {name: [f"#{bytes(rgba[:3]).hex()}" for rgba in feature_colors]}
    return expected


def render_geopackages(expected_by_path):
    """Validate and render each file, and check its colours. This runs in QGIS's Python."""
    from osgeo_utils.samples import validate_gpkg
    from qgis import core
    from qgis.PyQt.QtCore import QSize

    application = core.QgsApplication([], False)
    application.initQgis()
    for path, expected_by_layer in expected_by_path.items():
        validate_gpkg.check(path)
        layers = [
            core.QgsVectorLayer(f"{path}|layername={layer_name}", layer_name)
            for layer_name in expected_by_layer
        ]
        for layer in layers:
            actual = get_feature_colors(layer, core)
            expected = expected_by_layer[layer.name()]
            if layer.name() == "grid":
                # Each colour must cover one contiguous range of counts.
                sorted_colors = [color for _, color in sorted(zip(expected, actual, strict=True))]
                class_colors = list(dict.fromkeys(sorted_colors))
                assert len(class_colors) > 4, path
                assert sorted_colors == sorted(sorted_colors, key=class_colors.index), path
            else:
                assert actual == expected, (path, layer.name())
        settings = core.QgsMapSettings()
        settings.setLayers(layers[::-1])
        settings.setExtent(layers[0].extent())
        settings.setOutputSize(QSize(900, 700))
        job = core.QgsMapRendererSequentialJob(settings)
        job.start()
        job.waitForFinished()
        job.renderedImage().save(path.replace(".gpkg", ".png"))
        legend_labels = [item.label() for item in layers[0].renderer().legendSymbolItems()]
        print(Path(path).name, legend_labels[:8], flush=True)
    os._exit(0)  # QGIS can crash during interpreter shutdown


def get_feature_colors(layer, core):
    """Return the colour in which QGIS draws each feature. ``core`` is ``qgis.core``."""
    renderer = layer.renderer().clone()
    context = core.QgsRenderContext()
    context.expressionContext().appendScope(core.QgsExpressionContextUtils.layerScope(layer))
    renderer.startRender(context, layer.fields())
    colors = []
    for feature in layer.getFeatures():
        context.expressionContext().setFeature(feature)
        colors.append(renderer.symbolForFeature(feature, context).color().name())
    renderer.stopRender(context)
    return colors


if __name__ == "__main__":
    if sys.argv[1:] == ["--render"]:
        render_geopackages(json.load(sys.stdin))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--python", default="/usr/bin/python3")
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    subprocess.run(
        [arguments.python, __file__, "--render"],
        input=json.dumps(write_geopackages(arguments.output_directory)).encode(),
        env=os.environ | {"QT_QPA_PLATFORM": "offscreen"},
        check=True,
    )
