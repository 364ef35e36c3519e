"""The input of the significance tests: cases, time steps and the options of simulations."""
