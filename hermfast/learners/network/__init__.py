"""The two-layer network, and an engine for each device that trains it."""
