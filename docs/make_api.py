"""Write api.md from the docstrings."""

import inspect
import textwrap
from pathlib import Path

import geogroup
from geogroup.accessor import GroupAccessor
from geogroup.api.measures import KDistances
from geogroup.api.sweeps import Sweep
from geogroup.settings import Options

INTRO = """# API reference

`make_api.py` writes this page from the docstrings. Each `layer.group.NAME(...)` is also a function
`geogroup.NAME(layer, ...)`.
"""


def get_public_members(owner):
    return {name: member for name, member in vars(owner).items() if not name.startswith("_")}


def format_signature(name, function, is_bound):
    """Return the signature without annotations, and without the first parameter if ``is_bound``."""
    parameters = list(inspect.signature(function).parameters.values())
    if is_bound:
        parameters = parameters[1:]
    signature = inspect.Signature(
        [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    )
    return textwrap.fill(f"{name}{signature}", 100, subsequent_indent="    ")


def convert_docstring(docstring):
    """Return a numpydoc docstring as lines of Markdown, without its examples."""
    lines = docstring.split("\nExamples\n")[0].replace("``", "`").splitlines()
    markdown_lines = []
    is_in_section = False
    for line, next_line in zip(lines, [*lines[1:], ""], strict=True):
        if next_line.startswith("---"):
            is_in_section = True
            markdown_lines += [f"**{line}**", ""]
        elif is_in_section and line and not line.startswith((" ", "---")):
            term, _, type_name = line.partition(" : ")
            type_suffix = f" ({type_name})" if type_name else ""
            colon = ":" if next_line.startswith(" ") else ""
            markdown_lines.append(f"- `{term}`{type_suffix}{colon}")
        elif not line.startswith("---"):
            markdown_lines.append(line.replace("    ", "  ", 1))
    return markdown_lines


def format_entry(name, member, is_bound=True):
    """Return the heading, the signature and the docstring of ``member`` as Markdown."""
    lines = [f"## {name}", ""]
    if inspect.isfunction(member):
        lines += ["```text", format_signature(name, member, is_bound), "```", ""]
    lines += convert_docstring(inspect.getdoc(member))
    return "\n".join(lines).rstrip() + "\n"


def build_api_page():
    entries = [
        format_entry(f"layer.group.{name}", getattr(geogroup, name))
        for name in get_public_members(GroupAccessor)
    ]
    for owner in (geogroup.Clustering, Sweep, KDistances):
        for name, member in get_public_members(owner).items():
            entries.append(format_entry(f"{owner.__name__}.{name}", member))
    entries += [
        format_entry("geogroup.compare_grids", geogroup.compare_grids, is_bound=False),
        format_entry("geogroup.to_geopackage", geogroup.to_geopackage, is_bound=False),
        format_entry("geogroup.read_pickle", geogroup.read_pickle, is_bound=False),
        format_entry("geogroup.samples.load", geogroup.samples.load, is_bound=False),
        format_entry("geogroup.options", Options),
    ]
    return "\n".join([INTRO, *entries])


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(build_api_page(), "utf-8")
