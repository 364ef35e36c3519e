"""The diffusion map, its neighbour graph, its eigensolver and the eigensolver's preconditioner."""
