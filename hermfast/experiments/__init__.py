"""Experiments described by TOML files: settings, presets, runs and figures."""
