"""Significance tests: the scan statistic, Gi* and trends."""
