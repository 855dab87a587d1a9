"""Vectors, pointers and other instructions that Numba does not offer."""
