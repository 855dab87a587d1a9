"""Compiled kernels behind hermfast.

Arrays and scalars go in and results land in an output argument. Nothing here checks shapes or
bounds, and nothing imports hermfast.
"""
