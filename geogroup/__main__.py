"""The command ``python -m geogroup precompile``, which fills the cache of compiled kernels."""

import argparse
import sys

from geogroup.algorithms.runtime.background import exit_with_parent, mark_cache_complete
from geogroup.precompile import precompile_kernels


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m geogroup")
    commands = parser.add_subparsers(required=True, dest="command")
    description = "Compile the kernels into the disk cache, for example while building an image."
    command = commands.add_parser("precompile", help=description, description=description)
    # A notebook's background process starts with the notebook's metric.
    command.add_argument("--background", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.background:
        exit_with_parent()
    precompile_kernels(is_planar_first=arguments.background == "planar")
    directory = mark_cache_complete()
    if directory is None:
        sys.exit("No cache directory is writable. Set NUMBA_CACHE_DIR to a writable directory.")
    print(f"The compiled kernels are in {directory}.")


if __name__ == "__main__":
    main()
