"""Grids of experiments: their cells, where those run, and the folder that keeps them."""
