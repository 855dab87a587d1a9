"""Arithmetic on single numbers, written once and compiled for every back end."""
