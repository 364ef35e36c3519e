"""Regionalization: partitions of a graph into contiguous regions."""
