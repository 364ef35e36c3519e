"""Significance tests whose null model needs a study area or a grid."""
