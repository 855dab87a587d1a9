"""Slow, plain float64 versions that share no code with the package."""
