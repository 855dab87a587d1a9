"""Moments, cumulants and Gaussian averages."""
