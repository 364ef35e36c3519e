"""Distance and contiguity between points, lines and polygons."""
