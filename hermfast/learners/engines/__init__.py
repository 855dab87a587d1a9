"""The engines of ``train``."""
