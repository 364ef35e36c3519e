"""Open web maps and notebook cards in headless Chromium, offline, and save screenshots.

It needs playwright, chromium on the PATH, and Leaflet and jQuery from npm:

    npm install --prefix DIRECTORY leaflet jquery && python checks/web_map.py DIRECTORY
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import geogroup

SPECIAL_LABELS = ["<b>x</b>", "${x}", "a$b$", "O'Neil & Co", "</script>", "{{ 7*7 }} `\\n`"]


def serve_local_file(route, output_directory):
    """Answer a request with Leaflet or jQuery from ``node_modules``, or with an empty body."""
    name = route.request.url.rsplit("/", 1)[-1]
    if name.startswith("jquery"):
        route.fulfill(path=output_directory / "node_modules/jquery/dist/jquery.min.js")
    elif name in ("leaflet.js", "leaflet.css"):
        route.fulfill(path=output_directory / "node_modules/leaflet/dist" / name)
    else:
        route.fulfill(body="")


def open_page(browser, output_directory, name, html):
    """Load HTML, assert that it raises no JavaScript error, and save a screenshot."""
    page = browser.new_page(viewport={"width": 800, "height": 600})
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.route("**/*", lambda route: serve_local_file(route, output_directory))
    page.set_content(html)
    page.wait_for_timeout(500)
    assert not errors, errors
    page.screenshot(path=output_directory / f"{name}.png")
    return page


def check_pages(browser, output_directory):
    incidents = geogroup.samples.load("incidents")
    cities = geogroup.samples.load("cities")
    codes = incidents.group.kmeans(6).labels.to_numpy(int)
    incidents["<i>${name}"] = np.array(SPECIAL_LABELS)[codes]
    text_result = incidents.group.by("<i>${name}")
    web_map = text_result.explore(tiles=None)
    page = open_page(browser, output_directory, "text", web_map.get_root().render())
    for label, center in text_result.centers().set_index("<i>${name}").geometry.items():
        pixel = page.evaluate(
            f"{web_map.get_name()}.latLngToContainerPoint([{center.y}, {center.x}])"
        )
        page.mouse.move(pixel["x"], pixel["y"])
        page.wait_for_timeout(400)
        tooltip = page.locator(".leaflet-tooltip").last.inner_text()
        assert label in tooltip and "<i>${name}" in tooltip and "area_km2" in tooltip, tooltip
    page.screenshot(path=output_directory / "text.png")

    large = incidents.sample(100_000, replace=True, random_state=0)
    pacific = cities[(cities.geometry.x.abs() > 120) & (cities.geometry.y > 15)]
    spots = large.group.dbscan("200 m", min_samples=500)
    page = open_page(
        browser, output_directory, "large", spots.explore(tiles=None).get_root().render()
    )
    assert "showing 10,000 of 100,000 points" in page.inner_text("body")
    pacific_map = pacific.group.kmeans(3).explore(tiles=None)
    open_page(browser, output_directory, "pacific", pacific_map.get_root().render())
    result_without_crs = incidents.set_crs(None, allow_override=True).group.kmeans(5)
    open_page(browser, output_directory, "no_crs", result_without_crs.explore().get_root().render())

    cells = incidents.group.grid("700 m", shape="hex")
    for name, layer in (("polygons", cells), ("lines", cells.boundary)):
        html = layer.group.build_regions(5).explore(tiles=None).get_root().render()
        open_page(browser, output_directory, name, html)

    themes = (("#fff", "#111", spots), ("#16181d", "#eee", text_result))
    cards = [
        f'<div style="background:{background};color:{foreground};padding:16px">'
        f"{result._repr_html_()}</div>"
        for background, foreground, result in themes
    ]
    body = open_page(browser, output_directory, "cards", "".join(cards)).inner_text("body")
    assert all(label in body for label in SPECIAL_LABELS)


if __name__ == "__main__":
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        check_pages(chromium, Path(sys.argv[1]).resolve())
