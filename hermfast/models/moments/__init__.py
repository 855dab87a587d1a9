"""The exact moments and cumulants of models."""
