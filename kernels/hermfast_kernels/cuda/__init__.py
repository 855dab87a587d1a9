"""CUDA kernels, behind functions with the names and arguments of those in ``cpu``.

They take C-contiguous CuPy arrays and run on CuPy's current stream. Functions that end in
``_replicas`` take a leading replica axis, and serve all replicas with one launch.
"""
