"""Output layers: points, centres, hulls and grids, with their columns."""
