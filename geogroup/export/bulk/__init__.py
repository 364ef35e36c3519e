"""Bulk loading of empty tables in a temporary GeoPackage, by writing SQLite's pages directly.

An INSERT binds each value separately, which takes most of the time of an export through GDAL or
``sqlite3``. These modules encode whole columns instead, in the format that
https://www.sqlite.org/fileformat2.html specifies. They never modify a user's existing file.
"""
