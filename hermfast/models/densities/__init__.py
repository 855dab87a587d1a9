"""The log densities of models."""
